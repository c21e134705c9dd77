"""Somebody's Celery app. It runs in a process of its own.

An order's `trouble` says what goes wrong with its mail, until a file named `mended` exists.
"""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from celery import Celery, current_task
from kombu import Exchange, Queue
from nixie_client.celery import astep, carry, step, watcher

from tests.docs.blocks import blocks

HERE = Path(os.environ["SHOP_FOLDER"])
app = Celery("shop", broker=os.environ["SHOP_BROKER"], fixups=[])
app.conf.update(
    accept_content=["json", "pickle"],
    result_backend=os.environ.get("SHOP_BACKEND"),
    task_default_queue="orders",
    task_queues=[
        Queue("orders", Exchange("orders"), "orders"),
        Queue("europe", Exchange("regions", type="topic"), "eu.#"),
    ],
    worker_enable_remote_control=False,
    worker_lost_wait=0.1,
)
watcher.EVERY = 0.2
watcher.LOST_AFTER = float(os.environ.get("SHOP_LOST_AFTER", watcher.LOST_AFTER))


class Declined(Exception):
    pass


def effect(*words):
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(" ".join(map(str, words)) + "\n")


def wait_for(name):
    while not (HERE / name).exists():
        time.sleep(0.05)


def meet(trouble):
    if not trouble or (HERE / "mended").exists():
        return
    if trouble == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif trouble == "hangs":
        wait_for("mended")
    elif trouble == "no reply":
        raise TimeoutError("No reply")
    else:
        raise Declined("Mailbox full")


def charge(order):
    effect("charge", repr(order["id"]))
    if order.get("slow"):
        wait_for("mended")
    return {"id": f"ch_{order['id']}", "fee": Decimal("0.30"), "client_secret": "hunter22-x"}


def send_receipt(order, charge_id):
    meet(order.pop("trouble", None))
    effect("mail", charge_id)


def refund(charge_id):
    effect("refund", charge_id)


# The hook, shop.renew and shop.undo
for example in blocks("docs/guides/existing-systems/celery.md", "python"):
    exec(example)
renew = app.tasks["shop.renew"].run


@app.task(name="shop.patient", autoretry_for=[Exception], max_retries=9, default_retry_delay=0)
def patient(order):
    renew(dict(order))


@app.task(name="shop.late", acks_late=True, reject_on_worker_lost=True)
def late(order):
    renew(order)


@app.task(name="shop.pauses", acks_late=True)
def pauses(order):
    paid = step("charge", charge, order)
    effect("pauses", order["id"])
    wait_for("mended")
    step("mail", send_receipt, order, paid["id"])


@app.task(name="shop.resent", retry_on_worker_lost=True, default_retry_delay=0)
def resent(order):
    renew(order)


@app.task(name="shop.swallows")
def swallows(order):
    for _ in range(2):
        try:
            step("mail", send_receipt, dict(order), "none")
        except Exception:
            effect("swallowed", order["id"])


@app.task(name="shop.loop")
def loop(order):
    for _ in range(2):
        step("charge", charge, order)


@app.task(name="shop.threads")
def threads(order):
    with ThreadPoolExecutor() as pool:
        pool.submit(carry(renew) if order.get("carried") else renew, order).result()


async def charge_async(order):
    return charge(order)


@app.task(name="shop.forgets_await")
def forgets_await(order):
    step("charge", charge_async, order)


@app.task(name="shop.awaits")
def awaits(order):
    paid = asyncio.run(astep("charge", charge_async, order))
    step("mail", send_receipt, order, paid["id"])


@app.task(name="shop.calls")
def calls(*orders):
    for order in orders:
        app.tasks["shop.renew"](order)


@dataclass
class Seat:
    row: int


def book() -> Seat:
    return Seat(7)


@app.task(name="shop.results")
def results(order):
    seat = step("seat", book)
    page = step("page", str.zfill, "", 100_000)
    socket = step("socket", object)
    step("mail", meet, order["trouble"])
    effect("results", seat, len(page), repr(step("charge", charge, order)["fee"]))
    if order.get("needs_socket"):
        socket.send()


@app.task(name="shop.tenant")
def tenant(order):
    meet(order["trouble"])
    request = current_task.request
    priority = request.delivery_info["priority"]
    effect("tenant", request.headers["tenant"], request.timelimit, priority, bool(request.expires))


@app.task(name="shop.add")
def add(number, label, trouble=None):
    step("check", meet, trouble)
    effect(label, number)
    return sum(number) if isinstance(number, list) else number + 1


@app.task(name="shop.alarm")
def alarm(task_id):
    effect("alarm", task_id)


@app.task(name="shop.plain")
def plain(order):
    effect("plain", order["id"])
    meet(order["trouble"])

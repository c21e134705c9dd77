"""Somebody's Celery app. It runs in a process of its own."""

import os
import signal
import time
from pathlib import Path

from celery import Celery

from tests.docs.blocks import blocks

HERE = Path(os.environ["SHOP_FOLDER"])
app = Celery("shop", broker=os.environ["SHOP_BROKER"], fixups=[])
app.conf.accept_content = ["json", "pickle"]


class Declined(Exception):
    pass


def effect(what, order):
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(f"{what} {order['id']!r}\n")


def charge(order):
    effect("charge", order)


def send_receipt(order):
    trouble = order.pop("trouble") if not (HERE / "mended").exists() else None
    if trouble == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif trouble == "hangs":
        time.sleep(60)
    elif trouble:
        raise Declined("Mailbox full")
    effect("mail", order)


exec(
    blocks("docs/guides/existing-systems/celery.md", "python")[0]
)  # the hook, and the task shop.renew


@app.task(name="shop.patient", autoretry_for=[Declined], max_retries=2, default_retry_delay=0)
def patient(order):
    app.tasks["shop.renew"].run(dict(order))


@app.task(name="shop.loop")
def loop(order):
    for _ in range(2):
        step("charge", charge, order)  # noqa: F821

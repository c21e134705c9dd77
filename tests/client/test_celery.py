import subprocess
import sys
from decimal import Decimal

import pytest
from celery import Celery

from deadletters.models import Letter
from evidence.models import Run
from tests.docs.blocks import ROOT, blocks
from tests.servers import closed_port
from tests.stack import clean_environment
from tests.support import act, blocked, drain, letter_of, resolve, until


@pytest.fixture
def shop(redis_server, stack, api, configure, tmp_path, monkeypatch):
    """The app's worker, running; and a producer for it."""
    monkeypatch.setenv("SHOP_BROKER", redis_server.url)
    configure(blocks("docs/guides/existing-systems/celery.md", "toml")[0])
    env = clean_environment() | {
        "NIXIE_URL": stack.url,
        "NIXIE_TOKEN": api("agent").token,
        "NIXIE_SPOOL": str(tmp_path / "spool"),
        "SHOP_FOLDER": str(tmp_path),
        "PYTHONPATH": f"{ROOT}:{ROOT / 'client'}",
        "C_FORCE_ROOT": "1",
    }
    options = "-A tests.client.shop worker -c 2 -Q orders --without-mingle --without-gossip"
    worker = subprocess.Popen([sys.executable, "-m", "celery", *options.split()], env=env)
    with Celery(broker=redis_server.url, set_as_current=False, fixups=[]) as producer:
        yield producer
    worker.terminate()
    worker.wait()


def test_each_final_failure_is_reported_once_and_replayed_to_its_queue(shop, stack, tmp_path):
    def send(name, id, trouble, task="shop.renew", **options):
        order = {"id": id, "trouble": trouble}
        shop.send_task(task, [order], task_id=name, queue="orders", **options)

    send("raises", Decimal("1.50"), "full")
    send("retries", 9007199254740993, "full", "shop.patient")
    send("killed", 3, "killed")
    send("hangs", 4, "hangs", time_limit=2)
    send("pickled", {5}, "full", serializer="pickle")
    send("fine", 6, None)
    send("loops", 7, None, "shop.loop")
    until(lambda: len(list((tmp_path / "spool/shop").glob("*.json"))) == 6)  # Nixie is down
    stack.start(env={"SHOP_BROKER": shop.conf.broker_url}, parts=["web"])
    until(lambda: not list((tmp_path / "spool/shop").iterdir()))

    letters = {letter.run.name: letter for letter in Letter.objects.all()}
    facts = {
        n: (x.error_code, x.retry_count, x.completed_steps, x.doubt) for n, x in letters.items()
    }
    assert facts == {
        "raises": ("Declined", 0, ["charge"], False),
        "retries": ("Declined", 2, ["charge"], False),
        "pickled": ("Declined", 0, ["charge"], False),
        "loops": ("ValueError", 0, ["charge"], False),
        "killed": ("WorkerLostError", 0, ["charge"], True),
        "hangs": ("TimeLimitExceeded", 0, ["charge"], True),
    }
    assert not any(letter.notes.exists() for letter in letters.values())
    assert letters["raises"].error_message == "Mailbox full"
    assert "in send_receipt" in letters["raises"].traceback
    assert letters["raises"].run.input["args"][0]["trouble"] == "full"  # which the task took out
    assert "cut short" in blocked("pickled")

    act("replay", "raises"), drain()
    until(lambda: letter_of("raises").previous == letters["raises"])
    (tmp_path / "mended").touch()
    resolve("killed", "rejected"), resolve("hangs", "rejected")
    for name in ("raises", "retries", "killed", "hangs"):
        act("replay", name)
    drain()
    until(lambda: Run.objects.filter(status="succeeded").count() == 4)
    ids = ["Decimal('1.50')", 9007199254740993, 3, 4, 6]
    expected = [f"{what} {id}" for id in ids for what in ("charge", "mail")]
    expected += ["charge {5}", "charge 7"]
    assert sorted((tmp_path / "ledger").read_text().splitlines()) == sorted(expected)


@pytest.mark.parametrize(
    ("payload", "bar"),
    [
        ({"task": "admin.wipe"}, "not among the tasks"),
        ({"task": "shop.renew", "broker": "redis://127.0.0.1:1"}, "broker: Extra inputs"),
        ({"task": "shop.renew", "args": "(1, 2, ..."}, "args: Input should be a valid list"),
    ],
)
def test_a_record_chooses_no_broker_and_no_other_code(api, configure, payload, bar):
    configure(blocks("docs/guides/existing-systems/celery.md", "toml")[0])
    api().post("/dead-letters", taskId="t", source="shop", originalPayload=payload)
    assert bar in blocked("t")


def test_a_broker_that_is_down_leaves_no_doubt(api, configure, monkeypatch):
    monkeypatch.setenv("SHOP_BROKER", f"redis://{closed_port()}")
    configure(blocks("docs/guides/existing-systems/celery.md", "toml")[0] + "safe_to_repeat = true")
    api().post("/dead-letters", taskId="t", source="shop", originalPayload={"task": "shop.renew"})
    act("replay", "t"), drain()
    assert (letter_of("t").reason, letter_of("t").doubt) == ("exhausted", False)

"""The Celery hook in a real worker, against a stand-in for Nixie."""

import asyncio
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path

import nixie_client
import pytest
from celery import Celery
from nixie_client.celery import ResultNotKept, astep, carry, report_failures, results, step

CONTEXT = {
    "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01",
    # Nixie would refuse the whole report for one of the last three.
    "nixie_metadata": {"tenant": "acme", "order": 7, "a b": "c", "long": "x" * 257, "list": [1]},
}


@pytest.fixture
def start_worker(nixie, tmp_path):
    workers = []
    env = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(Path(nixie_client.__file__).parents[1]),
        "NIXIE_URL": nixie.url,
        "NIXIE_TOKEN": "token",
        "NIXIE_SPOOL": str(tmp_path / "spool"),
    }

    def start(*tasks):
        command = [sys.executable, Path(__file__).with_name("worker.py"), json.dumps(tasks)]
        workers.append(subprocess.Popen(command, env=env))

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def renew(task_id, *, charge=(None, None), mail=(None, None), **options):
    return {"name": "renew", "task_id": task_id, "args": [charge, mail], **options}


def test_a_report_tells_what_was_done_and_what_is_in_doubt(nixie, start_worker):
    tasks = [
        renew("refused", mail=["refused", "refused"]),
        renew("lost", mail=["refused", "lost"]),
        renew("lost, then refused", mail=["lost", "refused"]),
        renew("charged once", charge=[None, "lost"], mail=["refused", "refused"]),
        renew("nothing done", charge=["refused", "refused"]),
        {"name": "plain", "task_id": "no steps"},
        renew("traced", charge=["refused", "refused"], headers=CONTEXT),
    ]
    start_worker(*tasks)
    steps = {}
    metadata = {}
    for _ in tasks:
        _, record = nixie.next_request()
        trace = record["executionTrace"]
        steps[record["taskId"]] = (trace["completedSteps"], trace["unknownSteps"])
        if "metadata" in record:
            metadata[record["taskId"]] = record["metadata"]
    assert metadata == {"traced": {"trace_id": "ab" * 16, "tenant": "acme", "order": "7"}}
    assert steps == {
        "traced": ([], []),
        "refused": (["charge"], []),
        "lost": (["charge"], ["mail"]),
        "lost, then refused": (["charge"], ["mail"]),
        "charged once": (["charge"], []),
        "nothing done": ([], []),
        "no steps": (None, []),
    }


def test_a_replay_skips_what_was_done_and_reports_its_success(nixie, start_worker):
    header = json.dumps({"key": "1-abc", "done": ["charge"]})
    start_worker(renew("t", charge=["lost", "lost"], headers={"nixie": header}))
    assert nixie.next_request() == ("/api/v1/replays/1-abc/succeeded", None)


def test_steps_that_the_first_release_noted_on_disk_count(nixie, start_worker, tmp_path):
    left = tmp_path / "spool" / "shop" / f"{hashlib.sha256(b't None').hexdigest()}.steps"
    left.parent.mkdir(parents=True)
    left.write_text(json.dumps({"key": None, "done": ["charge"], "begun": ["mail"]}))
    start_worker(renew("t", charge=["lost", "lost"]))
    trace = nixie.next_request()[1]["executionTrace"]
    assert (trace["completedSteps"], trace["unknownSteps"]) == (["charge"], ["mail"])
    assert not left.exists()


def test_outside_a_worker_a_step_is_a_plain_call(tmp_path):
    app = Celery(set_as_current=False, fixups=[])
    app.conf.task_always_eager = True
    report_failures(app, "shop", spool=tmp_path / "spool")

    @app.task
    def twice(number):
        with ThreadPoolExecutor() as pool:
            plain = pool.submit(step, "add", sum, [number, number]).result()
            return plain + pool.submit(carry(step), "add", sum, [0]).result()

    assert twice(2) == twice.delay(2).get() == 4
    assert asyncio.run(astep("wait", asyncio.sleep, 0, "slept")) == "slept"
    assert not (tmp_path / "spool").exists()


def test_a_step_that_would_do_nothing_raises():
    def lazy():
        yield

    for function in (asyncio.sleep, lambda: asyncio.sleep(0), lazy, "its result"):
        with pytest.raises(TypeError, match="The step 'charge'"):
            step("charge", function)


def test_a_result_comes_back_equal_or_not_at_all():
    def pair() -> tuple[int, date]: ...

    def plain(): ...

    day = date(2026, 10, 30)
    for function, result in [(pair, (1, day)), (plain, {"fee": Decimal("0.30")}), (plain, None)]:
        assert results.read(results.store(result, function), function) == result
    for result in (object(), (1, 2), {1: 2}, float("nan")):
        with pytest.raises(ValueError, match="JSON"):
            results.store(result, plain)

    missing = results.NotKept("charge")
    for use in (bool, str, "{}".format, lambda x: x["id"], lambda x: step("mail", print, x)):
        with pytest.raises(ResultNotKept, match="charge"):
            use(missing)

"""Runs that hang, are huge or break the engine, beside others in one worker."""

import threading
import tracemalloc
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from evidence import Retryable, Unknown, calls, leftovers, start_run, workflow
from evidence.catalog import catalog
from evidence.engine import run_threads
from evidence.engine.worker import Worker
from evidence.errors import Conflict
from evidence.models import Run, Step
from evidence.transitions import attempts
from tests.faults.mishaps import claim, crash, lapse, pass_deadlines, working
from tests.support import act, drain, letter_of, resolve, status_of, step_of, until


@pytest.fixture
def gate(monkeypatch):
    """Calls that wait for it pass their time limit."""
    monkeypatch.setattr(calls, "GRACE", 0.05)
    gate = threading.Event()
    yield gate
    gate.set()
    until(lambda: not leftovers.older_than(0))


def ends_unclearly(gate):
    def call():
        gate.wait(60)
        raise Unknown

    return call


def test_no_verdict_of_not_applied_while_the_call_can_act_the_second_time_too(world, gate):
    world.setup("[engine]\nlease = 2", charge={"timeout": 0.1})
    world.script("charge", ends_unclearly(gate), ends_unclearly(gate))
    world.start("r", "charge")
    for _ in range(2):
        gate.clear()
        drain()
        with pytest.raises(Conflict, match="could still send"):
            resolve("r", "rejected")
        with working(1):
            pass_deadlines()
            until(lambda: step_of("r", "charge").live_until > timezone.now())
            gate.set()
            until(lambda: not leftovers.older_than(0))
        until(lambda: (step_of("r", "charge").live_until or timezone.now()) <= timezone.now())
        resolve("r", "rejected")
        act("replay", "r")
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge"])


def test_the_verdict_is_open_as_soon_as_the_only_call_has_ended(world, gate):
    world.setup(charge={"timeout": 0.1})
    world.fail("r", "charge", how=ends_unclearly(gate))
    gate.set()
    until(lambda: not leftovers.older_than(0))
    resolve("r", "rejected")


def test_a_later_call_that_ends_does_not_hide_one_that_has_not(world, gate):
    world.setup(pay={"timeout": 0.1})
    second = threading.Event()
    world.script("pay", ends_unclearly(gate), ends_unclearly(second), Retryable())
    world.start("r", "pay")
    drain()
    second.set()
    until(lambda: len(leftovers.older_than(0)) == 1)
    with pytest.raises(Conflict, match="could still send"):
        resolve("r", "rejected")


def test_calls_that_are_left_behind_keep_their_slots_and_other_providers_go_on(world, gate):
    world.setup(charge={"timeout": 0.1})
    world.down["charge"] = ends_unclearly(gate)
    for number in range(8):
        world.start(f"r{number}", "charge")
    with working(4):
        until(lambda: Run.objects.filter(status="dead").count() == 3)
        world.start("healthy", "mail")
        until(lambda: status_of("healthy") == "succeeded")
        assert len(world.calls) == 4
        gate.set()
        until(lambda: len(world.calls) == 9)


def test_a_provider_that_answers_no_look_up_is_asked_no_more(world, gate, monkeypatch):
    monkeypatch.setattr(calls, "MOST_UNANSWERED", 2)
    asked = []
    world.setup(charge={"timeout": 0.1, "lookup": lambda _: asked.append(1) or gate.wait(60)})
    step = world.fail("r", "charge", how=Unknown()).step
    for _ in range(5):
        assert calls.look_up(catalog().tools["charge"], step).outcome == "unknown"
    assert len(asked) == 2


def test_a_worker_that_must_be_replaced_does_not_wait_for_workflow_code(world, gate, monkeypatch):
    monkeypatch.setattr(run_threads, "HURRY", 0)
    workflow("flow")(lambda run, _: (gate.wait(60), run.step("mail", "mail", {})))
    world.setup("[engine]\nlease = 2\nlinger = 0.1", charge={"timeout": 0.1})
    world.script("charge", ends_unclearly(gate))
    start_run("thinks", "flow")
    world.start("hangs", "charge")
    replaced = threading.Event()
    worker = Worker(4, replace_process=replaced.set)
    worker.start()
    until(replaced.is_set)
    worker.stop()
    assert Run.objects.values_list("lease", "crashes").get(run_id="thinks") == (None, 0)
    gate.set()
    drain()
    assert (status_of("thinks"), world.effects()) == ("succeeded", ["mail"])


@pytest.mark.parametrize("coded", [True, False], ids=["python", "list"])
def test_a_runs_results_are_never_all_in_memory(world, coded):
    size, count = 200_000, 40
    names = [f"s{number}" for number in range(count)]

    def flow(run, _):
        for name in names:
            assert len(run.step(name, "draft", {})["text"]) == size
        run.step("mail", "mail", {})

    workflow("flow")(flow)
    world.setup()
    world.down["draft"] = lambda: {"text": "." * size}
    world.script("mail", Retryable())
    if coded:
        start_run("r", "flow")
    else:
        start_run(
            "r", "shop", steps=[{"step_id": n, "tool": "draft", "payload": {}} for n in names]
        )
    tracemalloc.start()
    try:
        drain()
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (status_of("r"), len(world.effects("draft"))) == ("succeeded", count)
    assert most < size * count / 2


def test_a_large_payload_is_read_when_its_turn_comes_and_after_a_crash(world):
    payload = {"text": "." * 100_000}
    start_run("r", "shop", steps=[{"step_id": "pay", "tool": "pay", "payload": payload}])
    (executor,) = claim()
    assert executor.steps[0].get_deferred_fields() == {"payload"}
    Run.objects.update(lease=None, due_at=timezone.now() - timedelta(seconds=1))
    crash(sent=False)
    drain()
    assert (world.effects("pay"), step_of("r", "pay").payload) == ([payload], payload)


def test_a_run_whose_steps_cannot_be_read_gets_a_letter_and_holds_up_no_other(world):
    world.start("bad", "charge")
    world.start("good", "mail")
    with connection.cursor() as cursor:  # more digits than Python reads
        cursor.execute("UPDATE evidence_step SET payload = %s WHERE tool = 'charge'", ["9" * 5000])
    drain()
    assert (status_of("good"), status_of("bad")) == ("succeeded", "running")
    lapse()
    drain()
    assert (letter_of("bad").reason, letter_of("bad").error_code) == ("crashed", "engine_failed")
    assert "ValueError" in letter_of("bad").error_message


@pytest.mark.parametrize(("name", "reason"), [("draft", "crashed"), ("pay", "unknown_outcome")])
def test_an_engine_that_fails_twice_on_a_run_writes_a_letter(world, monkeypatch, name, reason):
    world.setup("[engine]\nlease = 1", **{name: {"backoff": 0}})
    record = attempts.record_receipt

    def record_no_result(run, step, receipt, **options):
        if receipt.result:
            raise MemoryError
        return record(run, step, receipt, **options)

    monkeypatch.setattr(attempts, "record_receipt", record_no_result)
    world.start("r", name)
    with working(2):
        letter = until(lambda: letter_of("r"))
    assert (letter.reason, letter.error_code, len(world.calls)) == (reason, "engine_failed", 2)
    assert "record_no_result" in letter.traceback
    assert not Step.objects.filter(evidence__ended_at=None).exists()


def test_a_suspect_whose_workers_keep_dying_ends_in_a_letter_too(world):
    world.setup('modules = ["json"]')
    world.start("r", "draft")
    for _ in range(12):
        crash()
    assert (letter_of("r").reason, len(world.calls)) == ("crashed", 4)

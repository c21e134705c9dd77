"""Workers that die, freeze, or lose the database."""

import threading
from contextlib import contextmanager, suppress

import pytest
from django.db import OperationalError, connection, transaction

from deadletters.models import Letter
from evidence import Rejected, Retryable, start_run, workflow
from evidence.engine import worker
from evidence.engine.executor import Halt
from evidence.engine.kinds import carry
from evidence.errors import Conflict
from evidence.models import Attempt, Event, Provider, Run
from evidence.transitions import attempts, statements
from tests.faults.mishaps import Stall, claim, crash, in_thread, lapse, pass_deadlines, working
from tests.support import act, drain, letter_of, resolve, status_of, step_of, until


@pytest.mark.parametrize("sent", [True, False])
def test_a_crash_during_an_effect_is_doubt_and_one_letter(world, sent):
    world.start("r", "charge", "mail")
    crash(sent=sent)
    drain()
    letter = Letter.objects.get()
    assert (letter.reason, letter.error_code) == ("unknown_outcome", "worker_lost")
    assert (step_of("r", "charge").status, len(world.calls)) == ("unknown", sent)


@pytest.mark.parametrize(("name", "reason"), [("draft", "crashed"), ("pay", "unknown_outcome")])
def test_a_step_that_is_safe_to_repeat_gets_one_more_try_only(world, name, reason):
    world.setup(**{name: {"max_attempts": 9}})
    world.start("r", name)
    for _ in range(6):
        crash()
    assert (Letter.objects.get().reason, len(world.calls)) == (reason, 2)


def test_each_step_has_its_own_extra_try(world):
    world.start("r", "draft", "pay")
    crash("draft")
    drain(skip_backoff=False)
    crash("pay")
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["pay"])


@pytest.mark.parametrize(("deaths", "status"), [(1, "succeeded"), (2, "dead")])
def test_a_death_outside_any_call_is_no_doubt(world, deaths, status):
    world.start("r", "charge")
    for _ in range(deaths):
        claim()
        lapse()
    drain()
    assert (status_of("r"), step_of("r", "charge").doubt) == (status, False)
    assert status != "dead" or letter_of("r").reason == "crashed"


def test_a_worker_that_lost_its_lease_makes_no_call(world):
    world.start("r", "charge")
    (stale,) = claim()
    lapse()
    (fresh,) = claim()
    carry(stale)
    assert world.calls == []
    carry(fresh)
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge"])


def test_a_worker_frozen_past_its_deadline_does_not_send(world, monkeypatch):
    begin = attempts.begin

    def freeze(*arguments, **options):
        begun = begin(*arguments, **options)
        threading.Event().wait(0.3)
        return begun

    world.setup(charge={"timeout": 0.2, "max_attempts": 1})
    monkeypatch.setattr(attempts, "begin", freeze)
    world.start("r", "charge")
    drain()
    assert (letter_of("r").error_code, letter_of("r").doubt, world.calls) == ("not_sent", False, [])


def test_not_applied_cannot_be_declared_while_the_lost_worker_may_still_send(world):
    world.start("r", "charge")
    crash(sent=False)
    drain()
    assert step_of("r", "charge").live_until == Attempt.objects.get().deadline
    with pytest.raises(Conflict, match="could still send"):
        resolve("r", "rejected")
    pass_deadlines()
    resolve("r", "rejected")
    act("replay", "r")
    drain()
    assert (status_of("r"), world.calls) == ("succeeded", [("charge", "r:charge")])


def test_a_late_result_never_overwrites_a_newer_one(world):
    world.start("r", "draft", "mail")
    frozen = Stall(world, "draft")
    lapse()
    drain()
    frozen.wake()
    assert step_of("r", "draft").result == {"id": "draft_1"}
    assert (Event.objects.get().result, world.effects()) == ({"id": "draft_3"}, ["mail"])


def test_a_slow_call_keeps_its_lease_and_stopping_waits_for_it(world):
    world.setup("[engine]\nlease = 2")
    gate = threading.Event()
    world.script("charge", lambda: gate.wait(30) and None)
    world.start("r", "charge", "mail")
    with working(2) as (worker,):
        until(lambda: world.calls)
        lease, due_at = Run.objects.values_list("lease", "due_at").get()
        stopping = in_thread(worker.stop)
        until(lambda: (Run.objects.get().due_at - due_at).total_seconds() > 0.5)
        assert (Run.objects.get().lease, stopping.is_alive()) == (lease, True)
        gate.set()
    assert (step_of("r", "charge").status, world.effects()) == ("accepted", ["charge"])
    assert Run.objects.values_list("lease", "crashes").get() == (None, 0)


def test_a_worker_frozen_inside_a_transaction_loses_its_locks(world):
    world.setup("[engine]\nlease = 1")
    world.start("r", "charge")
    (executor,) = claim()
    inside, gate = threading.Event(), threading.Event()

    def freeze():
        with suppress(Halt):
            executor.commit(lambda: (inside.set(), gate.wait(60), Run.objects.update(subject="x")))

    frozen = in_thread(freeze)
    until(inside.is_set)
    until(lambda: drain() or status_of("r") == "succeeded")
    gate.set()
    frozen.join()
    assert Run.objects.get().subject == ""


@contextmanager
def failing_commit(monkeypatch, number, *, applied):
    """The engine's commit of that number raises, after taking effect or instead of it."""
    commits = []
    execute, commit = statements.execute, connection.commit

    def counted(write):
        commits.append(1)
        if len(commits) != number:
            return write()
        if applied:
            write()
        raise OperationalError("the connection was lost" if applied else "deadlock detected")

    def statement(text, **values):
        if connection.in_atomic_block or "rows" not in values:
            return execute(text, **values)
        return counted(lambda: execute(text, **values))

    with monkeypatch.context() as patch:
        patch.setattr(statements, "execute", statement)
        patch.setattr(transaction.get_connection(), "commit", lambda: counted(commit))
        yield commits


@pytest.mark.parametrize("applied", [True, False], ids=["answer lost", "rolled back"])
@pytest.mark.parametrize("coded", [True, False], ids=["python", "list"])
def test_any_one_commit_may_fail_and_change_nothing(world, monkeypatch, applied, coded):
    names = ["reserve", "charge", "mail"]
    workflow("flow")(lambda run, _: [run.step(name, name, {}) for name in names])
    world.setup(charge={"concurrency_limit": 1})
    world.down["mail"] = Rejected()
    for number in range(1, 9):
        run_id = f"r{number}"
        world.script("charge", Retryable())
        start_run(run_id, "flow") if coded else world.start(run_id, *names)
        with failing_commit(monkeypatch, number, applied=applied) as commits:
            drain()
        assert len(commits) >= 8
        made = Attempt.objects.filter(step__run__run_id=run_id).order_by("pk")
        outcomes = list(made.values_list("outcome", flat=True))
        assert outcomes == ["accepted", "retryable", "accepted", "rejected"], number
        assert (len(world.calls), Letter.objects.count()) == (4 * number, number)
    assert not Event.objects.exists()


def test_a_stop_that_was_rolled_back_leaves_no_trace_in_the_next_try(world, monkeypatch):
    workflow("flow")(lambda run, _: run.step("mail", "mail", {}))
    world.setup()
    Provider.objects.create(name="mail", failures=50, open_until="2999-01-01T00:00Z")
    # The breaker closes in the pause before the transaction is tried again.
    monkeypatch.setattr("time.sleep", lambda _: Provider.objects.update(open_until=None))
    start_run("r", "flow")
    with failing_commit(monkeypatch, 2, applied=False):
        drain()
    assert (status_of("r"), world.effects(), Letter.objects.count()) == ("succeeded", ["mail"], 0)


def test_a_notice_wakes_a_worker_also_after_its_connection_was_cut(world, monkeypatch):
    monkeypatch.setattr(worker, "POLL", 3600)
    monkeypatch.setattr(worker.RunThreads, "tick", 3600)
    listening = "FROM pg_stat_activity WHERE query LIKE 'LISTEN%%' AND datname = current_database()"
    with working(2):
        for run_id in ("first", "second"):
            until(lambda: statements.execute(f"SELECT {listening}"))
            world.start(run_id, "charge")
            until(lambda run_id=run_id: status_of(run_id) == "succeeded")
            statements.execute(f"SELECT pg_terminate_backend(pid, 5000) {listening}")

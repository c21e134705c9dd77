"""The tables of transitions, and the writes that every caller shares."""

import ast
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from deadletters import transitions as letter_transitions
from deadletters import wording
from deadletters.batches import transitions as batch_transitions
from deadletters.blockers import Code
from deadletters.kinds import KINDS
from evidence import Rejected, letters, policy
from evidence.engine import kinds as engine_kinds
from evidence.engine.group_commit import GroupCommit
from evidence.models import Attempt, Run, RunKind, Step
from evidence.receipts import Outcome, Receipt
from evidence.transitions import approvals, attempts, runs, statements, steps
from evidence.transitions.table import IllegalTransition
from tests.faults.mishaps import claim, lapse, working
from tests.support import drain, letter_of, status_of, until

ROOT = Path(__file__).parents[2]
TABLES = {
    "A run": runs.TABLE,
    "A step": steps.TABLE,
    "An approval": approvals.TABLE,
    "A letter": letter_transitions.TABLE,
    "A batch": batch_transitions.TABLE,
}


@pytest.mark.parametrize("heading", TABLES)
def test_the_manual_draws_exactly_the_allowed_transitions(heading):
    section = (ROOT / "docs/architecture.md").read_text().split(f"### {heading}\n")[1]
    drawn = set(re.findall(r"(\S+) --> (\w+)", section.split("```")[1]))
    table = TABLES[heading]
    assert drawn == table.edges() | {("[*]", table.initial)}
    assert {target for _, target in drawn} == set(type(table.initial))


def test_a_move_that_the_table_lacks_is_refused():
    with pytest.raises(IllegalTransition, match="from accepted to running"):
        steps.begin_call(Step(status="accepted"))


def status_writes(tree):
    """The lines that assign a status, or pass one to a model or an update."""
    writers = {"update", "create", "get_or_create", "Run", "Step", "Attempt", "Letter", "own_step"}
    columns = ("status", "superseded", "undone_at")
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if node.attr in columns and ast.unparse(node.value) != "progress":
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in writers:
            for keyword in node.keywords:
                if keyword.arg in columns:
                    yield ast.unparse(node)


def test_only_the_transitions_write_a_status():
    elsewhere = [
        f"{file.relative_to(ROOT)}: {write}"
        for package in ("evidence", "deadletters", "dashboard")
        for file in (ROOT / package).rglob("*.py")
        if not re.search("transitions|migrations", str(file.relative_to(ROOT)))
        for write in status_writes(ast.parse(file.read_text()))
    ]
    assert elsewhere == []
    assert list(status_writes(ast.parse((ROOT / "evidence/transitions/runs.py").read_text())))


def test_every_kind_has_its_classes_and_every_blocker_its_words():
    assert set(KINDS) == set(engine_kinds.KINDS) == set(RunKind)
    assert set(Code) == {*wording.SENTENCES, *wording.HELD_BACK, *wording.APPROVAL_BECAUSE}


def test_a_run_does_not_stop_where_nothing_would_write_its_letter(world, monkeypatch):
    monkeypatch.setattr(letters, "_writer", None)
    with pytest.raises(ImproperlyConfigured):
        world.fail("r", "mail", how=Rejected())
    assert status_of("r") == "running"


@pytest.fixture
def group_commit():
    started = GroupCommit()
    started.start()
    yield started
    started.stop()


def begin(run, step, **options):
    steps.begin_call(step)
    return attempts.begin(run, step, seconds=5, **options)


def test_a_run_may_have_several_steps_in_flight_and_in_doubt(world, group_commit):
    world.start("r", "reserve", "charge", "mail")
    (executor,) = claim()
    with ThreadPoolExecutor() as pool:
        begun = pool.map(
            lambda s: begin(executor.run, s, writer=group_commit.write), executor.steps
        )
        assert list(begun) == [step.pk for step in executor.steps]
    assert Attempt.objects.filter(ended_at=None).count() == 3

    charge = executor.steps[1]
    receipt = Receipt(Outcome.ACCEPTED, result={"id": "ch_1"})
    policy.apply(charge, receipt, None, 0)
    assert attempts.record_receipt(executor.run, charge, receipt) == charge.pk
    lapse()
    drain()
    assert list(Step.objects.values_list("status", flat=True)) == ["unknown", "accepted", "unknown"]
    assert not Attempt.objects.filter(ended_at=None).exists()
    assert (letter_of("r").doubt, world.calls) == (True, [])


def test_each_write_of_a_group_gets_its_own_answer(world, group_commit, monkeypatch):
    for number in range(6):
        world.start(f"r{number}", "charge")
    executors = claim()
    executors[2].run.lease = uuid4()  # this one's is lost
    sizes = []
    commit = group_commit._commit

    def slow_commit(statement, rows):
        sizes.append(len(rows))
        until(lambda: sum(sizes) + group_commit._writes.qsize() == 6)
        return commit(statement, rows)

    monkeypatch.setattr(group_commit, "_commit", slow_commit)
    with ThreadPoolExecutor(6) as pool:
        written = list(
            pool.map(lambda e: begin(e.run, e.steps[0], writer=group_commit.write), executors)
        )
    expected = [executor.steps[0].pk for executor in executors]
    expected[2] = None
    assert (written, Attempt.objects.count()) == (expected, 5)
    assert len(sizes) <= 2


def test_a_worker_commits_its_hot_writes_in_the_group(world, monkeypatch):
    alone = []
    execute = statements.execute

    def counted(sql, **parameters):
        if "rows" in parameters:
            alone.append(sql)
        return execute(sql, **parameters)

    monkeypatch.setattr(statements, "execute", counted)
    world.start("r", "reserve", "charge", "mail")
    with working(4):
        until(lambda: status_of("r") == "succeeded")
    # A write goes alone when a renewal has its run locked just then, so one or two may.
    assert len(alone) <= 2 < 2 * Attempt.objects.count()


def test_a_group_commit_that_fails_leaves_its_writes_to_go_alone(world, group_commit):
    world.start("r", "charge")
    (executor,) = claim()
    (step,) = executor.steps
    assert begin(executor.run, step, writer=group_commit.write)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(%s, 5000)", [group_commit._database.info.backend_pid]
        )
    assert attempts.begin(executor.run, step, seconds=5, writer=group_commit.write) is None
    assert attempts.begin(executor.run, step, seconds=5, writer=group_commit.write) == step.pk
    assert (Attempt.objects.count(), Run.objects.get().status) == (1, "running")

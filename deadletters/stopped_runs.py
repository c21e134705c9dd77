"""Loads letters with their runs and steps, for reading or under the runs' locks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from deadletters import kinds, wording
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import Cause, Letter
from evidence import bulk
from evidence.errors import NotFound
from evidence.models import Run, Step
from evidence.values import MAX_ID


class _Unread(NamedTuple):
    """Names of columns, between spaces. Each costs a query for a row that does need it."""

    letter: str
    run: str
    step: str


_HEAVY = _Unread(
    letter="traceback difference", run="input", step="payload result rationale intent addresses"
)
_NOT_IN_PLANS = _Unread(
    letter=f"""{_HEAVY.letter} created_at arrived_at settled_at stage error_message retry_count
        compensation_error rule_replays rule_trials effects""",
    run=f"""{_HEAVY.run} subject result addresses metadata_pairs request_hash ended_at due_at lease
        lane waiting_since crashes revision stopping hold held_until holder heard_at lapses
        wanted_since offered_until woken_at wake_pause""",
    step=f"""{_HEAVY.step} created_at prompt_version model decided_at fingerprint attempts tries
        live_until look_up_at wake_at call_id look_up_wanted""",
)


def get(letter_id: int, *, lock: bool = False) -> StoppedRun:
    """One letter, or NotFound."""
    if abs(letter_id) <= MAX_ID:
        for stopped in load([letter_id], lock=lock):
            return stopped
    raise NotFound(f"There is no letter {letter_id}.")


@contextmanager
def locked(letter_id: int, version: int | None = None) -> Iterator[StoppedRun]:
    """A transaction for one action. `version` is the letter's as the person last saw it."""
    with transaction.atomic():
        stopped = get(letter_id, lock=True)
        if version is not None and version != stopped.letter.version:
            raise wording.lost_race(Blocker(Code.LETTER_CHANGED), stopped.letter)
        yield stopped


def load(letter_ids: Iterable[int], *, lock: bool = False) -> list[StoppedRun]:
    """Those of these letters that exist, in a fixed number of queries."""
    rows = Letter.objects.filter(pk__among=letter_ids)
    if lock:
        Run.objects.filter(pk__in=rows.values("run")).lock()
    return _load(rows, _HEAVY)


def load_for_plans(letter_ids: Iterable[int]) -> list[StoppedRun]:
    """As `load`, without the columns that only pages and actions read."""
    return _load(Letter.objects.filter(pk__among=letter_ids), _NOT_IN_PLANS)


def with_steps(letter: Letter) -> StoppedRun:
    """A letter that is at hand, with its run's steps as they are now."""
    return kinds.of(letter, _steps({letter.run.pk: letter.run}, _HEAVY)[letter.run.pk])


def _load(rows: QuerySet[Letter], unread: _Unread) -> list[StoppedRun]:
    letters = bulk.read(rows.order_by("pk"), *unread.letter.split())
    runs = _runs([letter.run_id for letter in letters], unread)
    causes = Cause.objects.in_bulk({letter.cause_id for letter in letters})
    steps = _steps(runs, unread)
    stopped_runs = []
    for letter in letters:
        if run := runs.get(letter.run_id):  # retention may come between the queries
            bulk.relate(letter, run=run, cause=causes[letter.cause_id])
            stopped_runs.append(kinds.of(letter, steps[run.id]))
    return stopped_runs


def _runs(run_ids: list[int], unread: _Unread) -> dict[int, Run]:
    rows = Run.objects.filter(pk__among=run_ids)
    runs = {run.id: run for run in bulk.read(rows, *unread.run.split())}
    need_input = [pk for pk, run in runs.items() if kinds.KINDS[run.kind].plans_read_input]
    for pk, run_input in Run.objects.filter(pk__in=need_input).values_list("pk", "input"):
        runs[pk].input = run_input
    return runs


def _steps(runs: dict[int, Run], unread: _Unread) -> dict[int, list[Step]]:
    steps = defaultdict(list)
    for step in bulk.read(Step.objects.filter(run__among=runs), *unread.step.split()):
        run = runs[step.run_id]
        bulk.relate(step, run=run)
        steps[run.id].append(step)
    return steps

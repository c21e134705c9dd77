"""Loads letters with their runs and steps, for reading or under the runs' locks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from django.db import transaction

from deadletters import kinds, wording
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import Cause, Letter
from evidence import bulk
from evidence.errors import NotFound
from evidence.models import Run, Step
from evidence.values import MAX_ID

_HEAVY_FIELDS = ["payload", "result", "rationale", "intent", "addresses"]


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
    rows = Letter.objects.filter(pk__among=letter_ids).order_by("pk")
    if lock:
        Run.objects.filter(pk__in=rows.values("run")).lock()
    letters = bulk.read(rows, "traceback", "difference")
    runs = _runs([letter.run_id for letter in letters])
    causes = Cause.objects.in_bulk({letter.cause_id for letter in letters})
    steps = _steps(runs)
    stopped_runs = []
    for letter in letters:
        if letter.run_id in runs:  # retention may come between the queries
            letter.run = runs[letter.run_id]
            letter.cause = causes[letter.cause_id]
            stopped_runs.append(kinds.of(letter, steps[letter.run_id]))
    return stopped_runs


def with_steps(letter: Letter) -> StoppedRun:
    """A letter that is at hand, with its run's steps as they are now."""
    return kinds.of(letter, _steps({letter.run.pk: letter.run})[letter.run.pk])


def _runs(run_ids: list[int]) -> dict[int, Run]:
    runs = {run.pk: run for run in bulk.read(Run.objects.filter(pk__among=run_ids), "input")}
    need_input = [run.pk for run in runs.values() if kinds.KINDS[run.kind].plans_read_input]
    for pk, run_input in Run.objects.filter(pk__in=need_input).values_list("pk", "input"):
        runs[pk].input = run_input
    return runs


def _steps(runs: dict[int, Run]) -> dict[int, list[Step]]:
    steps = defaultdict(list)
    for step in bulk.read(Step.objects.filter(run__among=runs), *_HEAVY_FIELDS):
        step._state.fields_cache = {"run": runs[step.run_id]}  # `step.run = …`, without its checks
        steps[step.run_id].append(step)
    return steps

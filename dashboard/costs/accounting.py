"""The scheduler's job: price new calls, and charge each failure with what its run had spent.

It goes run by run, and doing a run twice changes nothing. So one routine serves for what has just
happened and for the runs that an earlier release stored.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from dashboard.costs import cells, names
from dashboard.measures.rollups import LAG
from dashboard.models import CauseRollup, CostWatermark, PromptRollup
from deadletters.models import Letter, ModelCall
from deadletters.spending import calls
from deadletters.spending.amounts import Spend
from evidence import bulk
from evidence.config import config
from evidence.models import SAID_NO, Run
from evidence.values import digest

RUNS_AT_ONCE = 500
CALLS_AT_ONCE = 500
LONGEST_STRETCH = timedelta(minutes=10)  # in one transaction
FOR_OLDER_RUNS = 2  # seconds of each pass


def catch_up() -> None:
    """Bring the totals up to now, and then do some of the older runs and calls."""
    now = timezone.now()
    if not CostWatermark.objects.exists():
        newest = Run.objects.aggregate(id=Max("pk", default=0))["id"]
        CostWatermark.objects.get_or_create(pk=1, defaults={"until": now, "older_runs": newest})
    while _next_stretch(now):
        pass
    deadline = time.monotonic() + FOR_OLDER_RUNS
    while _next_older_runs() and time.monotonic() < deadline:
        pass
    while _next_older_calls() and time.monotonic() < deadline:
        pass


def progress() -> CostWatermark | None:
    """How far the totals reach. None before the first time."""
    return CostWatermark.objects.first()


@transaction.atomic
def _next_stretch(now: datetime) -> bool:
    """Whether there is another. Stretches overlap, for rows that were committed late."""
    mark = CostWatermark.objects.select_for_update(skip_locked=True).first()
    if mark is None:  # another scheduler is at it
        return False
    since = mark.until - LAG
    until = min(mark.until + LONGEST_STRETCH, now)
    ended = calls.unpriced().filter(ended_at__range=(since, until + LAG))
    letters = Letter.objects.filter(arrived_at__range=(since, until + LAG))
    runs = list(
        {*ended.values_list("step__run", flat=True), *letters.values_list("run", flat=True)}
    )
    for start in range(0, len(runs), RUNS_AT_ONCE):
        _account_for(runs[start : start + RUNS_AT_ONCE])
    mark.until = until
    mark.save()
    return until < now


@transaction.atomic
def _next_older_runs() -> bool:
    """Whether there are more. The newest go first."""
    mark = CostWatermark.objects.select_for_update(skip_locked=True).first()
    if mark is None or not mark.older_runs:
        return False
    older = Run.objects.filter(pk__lte=mark.older_runs).order_by("-pk")
    runs = list(older.values_list("pk", flat=True)[:RUNS_AT_ONCE])
    _account_for(runs)
    mark.older_runs = runs[-1] - 1 if len(runs) == RUNS_AT_ONCE else 0
    mark.save()
    return bool(mark.older_runs)


@transaction.atomic
def _next_older_calls() -> bool:
    """Whether there are more. Those without a price are gone through when `[prices]` changes."""
    mark = CostWatermark.objects.select_for_update(skip_locked=True).first()
    if mark is None or not config().prices:
        return False
    given = digest({name: price.model_dump() for name, price in config().prices.items()})
    if mark.prices != given:
        mark.prices = given
        mark.older_calls = ModelCall.objects.aggregate(id=Max("pk", default=0))["id"]
    elif not mark.older_calls:
        return False
    # An erasure takes the model's name out of an attempt.
    without_price = ModelCall.objects.filter(no_price=1, run__erased="")
    older = list(without_price.filter(pk__lte=mark.older_calls).order_by("-pk")[:CALLS_AT_ONCE])
    _add_prices(older)
    mark.older_calls = older[-1].pk - 1 if len(older) == CALLS_AT_ONCE else 0
    mark.save()
    return bool(mark.older_calls)


def _add_prices(without_price: list[ModelCall]) -> None:
    """Move those that `[prices]` now names from the unknown part of each total to the known."""
    priced = calls.with_added_prices(without_price)
    ModelCall.objects.bulk_update(priced, ["no_price", "known_usd"])
    runs = list({call.run_id for call in priced})
    tests = _tests_among(runs)
    failures = defaultdict(list)
    for letter in _failures(runs):
        failures[letter.run_id].append(letter)
    by_prompt = []
    by_cause = []
    for call in priced:
        change = {"no_price": -1, "known_usd": call.known_usd}
        if call.run_id not in tests:
            by_prompt.append(_cell(call, **change))
        later = [letter for letter in failures[call.run_id] if letter.arrived_at >= call.at]
        if call.stopped_by and later:
            cell = _cause_cell(later[0], cause=call.stopped_by, **change)
            by_cause.append((cell, call.run_id in tests))
    _add_cells(by_prompt, by_cause)


def _account_for(runs: list[int]) -> None:
    # Letters are read first, so that no call from before one of them is missed.
    failures = _failures(runs)
    tests = _tests_among(runs)
    new = _store_new_calls(runs, tests)
    by_prompt = [_cell_of(call) for call in new if call.run_id not in tests]
    by_cause = []
    charged: dict[int, list[int]] = defaultdict(list)
    for letter, its_calls in _calls_before(failures):
        charged[letter.cause_id] += [call.pk for call in its_calls]
        by_cause.append((_cell_of_failure(letter, its_calls), letter.run_id in tests))
        if letter.run_id not in tests:
            by_prompt += [_cell(call, failed_runs=1) for call in its_calls if call.first]
    for cause, ids in charged.items():
        ModelCall.objects.filter(pk__in=ids).update(stopped_by=cause)
    _add_cells(by_prompt, by_cause)


def _tests_among(runs: list[int]) -> set[int]:
    return set(Run.objects.filter(pk__in=runs, test=True).values_list("pk", flat=True))


def _add_cells(by_prompt: list[PromptRollup], by_cause: list[tuple[CauseRollup, bool]]) -> None:
    """Each cell of a cause comes with whether it is of a test run."""
    cells.add_prompts(by_prompt)
    cells.add_causes([cell for cell, is_test in by_cause if not is_test])
    cells.add_totals_of_causes([cell for cell, _ in by_cause])


def _failures(runs: list[int]) -> list[Any]:
    """The oldest first. A cancel or a decline is no failure."""
    letters = Letter.objects.filter(run__in=runs).exclude(reason__in=SAID_NO).order_by("pk")
    columns = ("run_id", "cause_id", "arrived_at", "cause__workflow", "cause__provider")
    return list(letters.values_list(*columns, named=True))


def _store_new_calls(runs: list[int], tests: set[int]) -> list[ModelCall]:
    unpriced = calls.unpriced().filter(step__run__in=runs).order_by("pk")
    new = [reading.priced() for reading in calls.read(unpriced)]
    earlier = ModelCall.objects.filter(run__in={call.run_id for call in new}, first=True)
    used = set(earlier.values_list("run", "model", "prompt_version"))
    for call in new:
        use = (call.run_id, call.model, call.prompt_version)
        call.first = use not in used
        used.add(use)
    names.give_out([call for call in new if call.run_id not in tests])
    return bulk.insert(new)


def _calls_before(failures: list[Any]) -> Iterator[tuple[Any, list[ModelCall]]]:
    """Each failure, with the calls that led up to it and that no failure is charged with yet."""
    runs = {letter.run_id for letter in failures}
    uncharged = defaultdict(list)
    for call in bulk.read(ModelCall.objects.filter(run__in=runs, stopped_by=None)):
        uncharged[call.run_id].append(call)
    for letter in failures:
        of_run = uncharged[letter.run_id]
        before = [call for call in of_run if call.at <= letter.arrived_at]
        uncharged[letter.run_id] = [call for call in of_run if call.at > letter.arrived_at]
        if before:
            yield letter, before


def _cell_of(call: ModelCall) -> PromptRollup:
    return _cell(call, runs=int(call.first), **vars(Spend.of(call)))


def _cell(call: ModelCall, **figures: float) -> PromptRollup:
    """A run that fails is counted where its call was, so that no share passes 100%."""
    model, prompt_version = names.in_rollups(call)
    return PromptRollup(
        start=call.at,
        workflow=call.workflow,
        provider=call.provider,
        model=model,
        prompt_version=prompt_version,
        outcome=call.outcome,
        **figures,
    )


def _cell_of_failure(letter: Any, its_calls: list[ModelCall]) -> CauseRollup:
    spend = Spend()
    for call in its_calls:
        spend.add(call)
    return _cause_cell(letter, cause=letter.cause_id, letters=1, **vars(spend))


def _cause_cell(letter: Any, *, cause: int, **figures: float) -> CauseRollup:
    return CauseRollup(
        start=letter.arrived_at,
        workflow=letter.cause__workflow,
        provider=letter.cause__provider,
        cause=cause,
        **figures,
    )

"""Adds figures to the stored rollups of cost. Only one process may do so at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from operator import attrgetter
from typing import Any

from django.utils import timezone

from dashboard.measures.rollups import EPOCH, GRAINS, KEPT, QUARTER_DAY, floor
from dashboard.models import FOR_GOOD, CauseRollup, PromptRollup
from deadletters.spending.amounts import FIGURES

MOST_CAUSES = 50  # of one workflow in a quarter of a day; further ones share a row
OTHER_CAUSES = 0

_PLACE = ["grain", "start", "workflow", "provider", "sample_data"]
_OF_PROMPTS = [*_PLACE, "model", "prompt_version", "outcome"]
_OF_CAUSES = [*_PLACE, "cause"]


def add_prompts(cells: list[PromptRollup]) -> None:
    """Add calls, at every grain."""
    _add(_at_each_grain(cells), key=_OF_PROMPTS, figures=[*FIGURES, "runs", "failed_runs"])


def add_causes(cells: list[CauseRollup]) -> None:
    """Add failures, at every grain."""
    _add(_at_each_grain(_with_few_causes(cells)), key=_OF_CAUSES, figures=[*FIGURES, "letters"])


def add_totals_of_causes(cells: list[CauseRollup]) -> None:
    """Add failures to the one row that each cause has for all time."""
    totals = [_moved(cell, grain=FOR_GOOD, start=EPOCH) for cell in cells]
    _add(totals, key=_OF_CAUSES, figures=[*FIGURES, "letters"])


def thin_out() -> None:
    """Remove old rollups of the finer grains, as those of the measures are."""
    for grain, age in KEPT.items():
        for table in (PromptRollup, CauseRollup):
            table.objects.filter(grain=grain, start__lt=timezone.now() - age).delete()


def _with_few_causes(cells: list[CauseRollup]) -> Iterator[CauseRollup]:
    starts = {floor(cell.start, QUARTER_DAY) for cell in cells}
    stored = CauseRollup.objects.filter(grain=QUARTER_DAY, start__in=starts)
    given = defaultdict(set)
    for workflow, start, cause in stored.values_list("workflow", "start", "cause"):
        given[workflow, start].add(cause)
    for cell in sorted(cells, key=attrgetter("known_usd"), reverse=True):
        causes = given[cell.workflow, floor(cell.start, QUARTER_DAY)]
        if cell.cause in causes or len(causes) < MOST_CAUSES:
            causes.add(cell.cause)
            yield cell
        else:
            yield _moved(cell, cause=OTHER_CAUSES)


def _at_each_grain(cells: Iterable[Any]) -> Iterator[Any]:
    now = timezone.now()
    for cell in cells:
        for grain in GRAINS:
            if grain not in KEPT or now - cell.start < KEPT[grain]:
                yield _moved(cell, grain=grain, start=floor(cell.start, grain))


def _moved(cell: Any, **place: Any) -> Any:
    moved = copy(cell)
    vars(moved).update(place)
    return moved


def _add(cells: Iterable[Any], *, key: list[str], figures: list[str]) -> None:
    place_of = attrgetter(*key)
    totals: dict[Any, Any] = {}
    for cell in cells:
        total = totals.setdefault(place_of(cell), cell)
        if total is not cell:
            _take_in(total, cell, figures)
    if not totals:
        return
    new = list(totals.values())
    table = type(new[0]).objects
    around = {f"{name}__in": {getattr(cell, name) for cell in new} for name in key}
    for stored in table.filter(**around):
        if place_of(stored) in totals:
            _take_in(totals[place_of(stored)], stored, figures)
    table.bulk_create(
        new, batch_size=2000, update_conflicts=True, unique_fields=key, update_fields=figures
    )


def _take_in(total: Any, cell: Any, figures: list[str]) -> None:
    for name in figures:
        setattr(total, name, getattr(total, name) + getattr(cell, name))

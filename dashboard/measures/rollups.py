"""Adds what has happened since the last time to the rollups, at every grain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, Q, Sum, Value
from django.db.models.functions import TruncMinute
from django.utils import timezone

from dashboard.measures.definitions import MEASURES, Measure
from dashboard.models import Rollup, Watermark

MINUTE, HOUR, QUARTER_DAY = GRAINS = (60, 3600, 6 * 3600)
KEPT = {MINUTE: timedelta(days=3), HOUR: timedelta(days=400)}
LAG = timedelta(seconds=10)  # for a row to be committed, and for clocks that differ
LONGEST_STRETCH = timedelta(hours=6)  # in one transaction
SAMPLES = "samples"  # a measure of its own, which tells an empty queue from no data
CELL = ["grain", "measure", "start", "workflow", "provider", "line"]
EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


def floor(moment: datetime, seconds: int) -> datetime:
    return moment - (moment - EPOCH) % timedelta(seconds=seconds)


def roll_up() -> None:
    """After a pause, what happened is caught up. What was not sampled stays a gap."""
    now = timezone.now()
    Watermark.objects.get_or_create(pk=1, defaults={"until": now - timedelta(days=1)})
    caught_up = False
    while not caught_up:
        with transaction.atomic():
            mark = Watermark.objects.select_for_update(skip_locked=True).first()
            if mark is None or mark.until >= now - LAG:
                return
            since, mark.until = mark.until, min(mark.until + LONGEST_STRETCH, now - LAG)
            caught_up = mark.until == now - LAG
            cells = [Rollup(measure=SAMPLES, start=now, count=1)] * caught_up
            for measure in MEASURES.values():
                rows = measure.rows(now)
                if not measure.sampled:
                    rows = rows.filter(its_time__gte=since, its_time__lt=mark.until)
                    cells += _cells(measure, rows, TruncMinute("its_time", tzinfo=UTC))
                elif caught_up:
                    cells += _cells(measure, rows, Value(now))
            add(cells)
            mark.save()


def rolled_up_until() -> datetime | None:
    return Watermark.objects.values_list("until", flat=True).first()


def add(cells: Iterable[Rollup]) -> None:
    """Add figures to the stored cell of each grain. Only one process may do so at a time."""
    added = defaultdict(list)
    for cell in cells:
        for grain in GRAINS:
            place = (cell.measure, floor(cell.start, grain), cell.workflow, cell.provider)
            added[grain, *place, cell.line].append(cell)
    touched = Q(pk__in=[])
    for grain in GRAINS if added else ():
        touched |= Q(grain=grain, start__gte=min(key[2] for key in added if key[0] == grain))
    for stored in Rollup.objects.filter(touched, measure__in={key[1] for key in added}):
        added.get(tuple(getattr(stored, name) for name in CELL), []).append(stored)
    sums = (
        Rollup(
            **dict(zip(CELL, key, strict=True)),
            count=sum(part.count for part in parts),
            total=sum(part.total for part in parts),
            peak=max(part.peak for part in parts),
            sample_data=any(part.sample_data for part in parts),
        )
        for key, parts in added.items()
    )
    figures = ["count", "total", "peak", "sample_data"]
    Rollup.objects.bulk_create(
        sums, 2000, update_conflicts=True, unique_fields=CELL, update_fields=figures
    )


def thin_out() -> None:
    """The coarsest grain is kept for good."""
    for grain, age in KEPT.items():
        old = Rollup.objects.filter(grain=grain, start__lt=timezone.now() - age)
        old.filter(measure__in=[SAMPLES, *MEASURES]).delete()


def _cells(measure: Measure, rows: Any, start: Any) -> Iterator[Rollup]:
    places = rows.annotate(its_start=start).values_list(*(f"its_{name}" for name in CELL[2:]))
    for *place, count, total, peak in places.annotate(
        Count("pk"), Sum("its_value"), Max("its_value")
    ):
        cell = dict(zip(CELL[2:], place, strict=True))
        yield Rollup(measure=measure.name, **cell, count=count, total=total, peak=peak)

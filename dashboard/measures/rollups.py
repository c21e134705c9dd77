"""Adds what has happened since the last time to the rollups, at every grain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Count, Max, Q, Sum, Value
from django.db.models.functions import TruncMinute
from django.utils import timezone

from dashboard.durations import HOUR, MINUTE
from dashboard.measures.definitions import MEASURES, Measure
from dashboard.models import Rollup, Watermark

QUARTER_DAY = 6 * HOUR
GRAINS = (MINUTE, HOUR, QUARTER_DAY)  # in seconds, from the finest
KEPT = {MINUTE: timedelta(days=3), HOUR: timedelta(days=400)}
LAG = timedelta(seconds=10)  # for a row to be committed, and for clocks that differ
LONGEST_STRETCH = timedelta(hours=6)  # in one transaction
SAMPLES = "samples"  # a measure of its own, which tells an empty queue from no data
EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class Place(NamedTuple):
    """What tells one stored rollup from every other."""

    grain: int
    measure: str
    start: datetime
    workflow: str
    provider: str
    line: str

    @classmethod
    def of(cls, cell: Rollup, grain: int) -> "Place":
        """Where a cell's figures belong at that grain."""
        return cls(
            grain=grain,
            measure=cell.measure,
            start=floor(cell.start, grain),
            workflow=cell.workflow,
            provider=cell.provider,
            line=cell.line,
        )


def floor(moment: datetime, seconds: int) -> datetime:
    """The start of the stretch of so many seconds that the moment is in."""
    return moment - (moment - EPOCH) % timedelta(seconds=seconds)


def roll_up() -> None:
    """Bring the rollups up to now. After a pause, what was not sampled stays a gap."""
    now = timezone.now()
    goal = now - LAG
    Watermark.objects.get_or_create(pk=1, defaults={"until": now - timedelta(days=1)})
    caught_up = False
    while not caught_up:
        with transaction.atomic():
            watermark = Watermark.objects.select_for_update(skip_locked=True).first()
            if watermark is None:  # another worker is at it
                return
            if watermark.until >= goal:
                return
            until = min(watermark.until + LONGEST_STRETCH, goal)
            caught_up = until == goal
            cells = list(_happenings(now, since=watermark.until, until=until))
            if caught_up:
                cells += _sample(now)
            add(cells)
            watermark.until = until
            watermark.save()


def rolled_up_until() -> datetime | None:
    """How far the rollups reach. None before the first time."""
    return Watermark.objects.values_list("until", flat=True).first()


def add(cells: Iterable[Rollup]) -> None:
    """Add figures to the stored cell of each grain. Only one process may do so at a time."""
    parts: dict[Place, list[Rollup]] = defaultdict(list)
    for cell in cells:
        for grain in GRAINS:
            parts[Place.of(cell, grain)].append(cell)
    if not parts:
        return
    for stored in _stored_around(list(parts)):
        place = Place.of(stored, stored.grain)
        if place in parts:
            parts[place].append(stored)
    Rollup.objects.bulk_create(
        [_sum(place, parts[place]) for place in parts],
        batch_size=2000,
        update_conflicts=True,
        unique_fields=Place._fields,
        update_fields=["count", "total", "peak", "sample_data"],
    )


def thin_out() -> None:
    """Remove old rollups of the finer grains. The coarsest is kept for good."""
    for grain, age in KEPT.items():
        old = Rollup.objects.filter(grain=grain, start__lt=timezone.now() - age)
        old.filter(measure__in=[SAMPLES, *MEASURES]).delete()


def _happenings(now: datetime, *, since: datetime, until: datetime) -> Iterator[Rollup]:
    """What happened in a stretch of time, by the minute."""
    for measure in MEASURES.values():
        if not measure.sampled:
            rows = measure.rows(now).filter(its_time__gte=since, its_time__lt=until)
            yield from _cells(measure, rows, start=TruncMinute("its_time", tzinfo=UTC))


def _sample(now: datetime) -> Iterator[Rollup]:
    """How things stand now."""
    yield Rollup(measure=SAMPLES, start=now, count=1)
    for measure in MEASURES.values():
        if measure.sampled:
            yield from _cells(measure, measure.rows(now), start=Value(now))


def _cells(measure: Measure, rows: Any, *, start: Any) -> Iterator[Rollup]:
    dated = rows.annotate(its_start=start)
    groups = dated.values("its_start", "its_workflow", "its_provider", "its_line").annotate(
        its_count=Count("pk"), its_total=Sum("its_value"), its_peak=Max("its_value")
    )
    for group in groups:
        yield Rollup(
            measure=measure.name,
            start=group["its_start"],
            workflow=group["its_workflow"],
            provider=group["its_provider"],
            line=group["its_line"],
            count=group["its_count"],
            total=group["its_total"],
            peak=group["its_peak"],
        )


def _stored_around(places: list[Place]) -> Iterable[Rollup]:
    """The stored cells at these places, among others, by one short query."""
    recent = Q()
    for grain in GRAINS:
        earliest = min(place.start for place in places if place.grain == grain)
        recent |= Q(grain=grain, start__gte=earliest)
    return Rollup.objects.filter(recent, measure__in={place.measure for place in places})


def _sum(place: Place, parts: list[Rollup]) -> Rollup:
    return Rollup(
        **place._asdict(),
        count=sum(part.count for part in parts),
        total=sum(part.total for part in parts),
        peak=max(part.peak for part in parts),
        sample_data=any(part.sample_data for part in parts),
    )

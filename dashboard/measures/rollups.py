"""Adds what has happened since the last time to the rollups, at every grain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Count, Max, Q, Sum, Value, Window
from django.db.models.functions import RowNumber, TruncMinute
from django.utils import timezone

from dashboard.durations import HOUR, MINUTE
from dashboard.measures.definitions import MEASURES, OTHER_LINES, Measure, with_few_lines
from dashboard.models import Rollup, Watermark

QUARTER_DAY = 6 * HOUR
GRAINS = (MINUTE, HOUR, QUARTER_DAY)  # in seconds, from the finest
KEPT = {MINUTE: timedelta(days=3), HOUR: timedelta(days=400)}
LAG = timedelta(seconds=10)  # for a row to be committed, and for clocks that differ
LONGEST_STRETCH = timedelta(hours=6)  # in one transaction
SAMPLES = "samples"  # a measure of its own, which tells an empty queue from no data
# A minute, an hour or a quarter day of one measure has so many lines, and one for all others.
# The second half of them is kept for lines that bring at least LARGE rows at once.
MOST_LINES = 50
LARGE = 5
WAITS_KEPT = 20  # in each cell
EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
_CELL = ("its_workflow", "its_source", "its_provider", "its_line")


class Place(NamedTuple):
    """What tells one stored rollup from every other."""

    grain: int
    measure: str
    start: datetime
    workflow: str
    source: str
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
            source=cell.source,
            provider=cell.provider,
            line=cell.line,
        )


class _Lines:
    """Gives out the lines of each stretch. One that is given stays, so that counters never fall."""

    def __init__(self, places: Iterable[Place]) -> None:
        self._given: dict[tuple[int, str, datetime], set[str]] = defaultdict(set)
        for place in places:
            if place.line != OTHER_LINES:
                self._of(place).add(place.line)

    def place_for(self, cell: Rollup, grain: int) -> Place:
        """The cell's own place if there is room for its line, and else that of the others."""
        place = Place.of(cell, grain)
        measure = MEASURES.get(cell.measure)
        if not (measure and measure.has_endless_lines) or cell.line == OTHER_LINES:
            return place
        given = self._of(place)
        room = MOST_LINES if cell.count >= LARGE else MOST_LINES // 2
        if cell.line not in given and len(given) >= room:
            return place._replace(line=OTHER_LINES)
        given.add(cell.line)
        return place

    def _of(self, place: Place) -> set[str]:
        return self._given[place.grain, place.measure, place.start]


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
            if watermark is None:  # another scheduler is at it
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
    largest_first = sorted(cells, key=attrgetter("count"), reverse=True)
    if not largest_first:
        return
    stored = {Place.of(cell, cell.grain): cell for cell in _stored_around(largest_first)}
    lines = _Lines(stored)
    parts: dict[Place, list[Rollup]] = defaultdict(list)
    for cell in largest_first:
        for grain in GRAINS:
            parts[lines.place_for(cell, grain)].append(cell)
    for place in parts.keys() & stored.keys():
        parts[place].append(stored[place])
    Rollup.objects.bulk_create(
        [_sum(place, parts[place]) for place in parts],
        batch_size=2000,
        update_conflicts=True,
        unique_fields=Place._fields,
        update_fields=["count", "total", "peak", "waits", "sample_data"],
    )


def thin_out() -> None:
    """Remove old rollups of the finer grains. The coarsest is kept for good."""
    for grain, age in KEPT.items():
        old = Rollup.objects.filter(grain=grain, start__lt=timezone.now() - age)
        old.filter(measure__in=[SAMPLES, *MEASURES]).delete()


def longest_waits(waits: list[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    """Each run's longest wait, the longest first."""
    by_run: dict[str, dict[str, Any]] = {}
    for wait in sorted(waits, key=itemgetter("seconds"), reverse=True):
        by_run.setdefault(wait["run"], wait)
    return list(by_run.values())[:most]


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
    if measure.has_endless_lines:
        rows = with_few_lines(rows, MOST_LINES)
    waits = _waits(rows) if measure.keeps_waits else {}
    dated = rows.annotate(its_start=start)
    groups = dated.values("its_start", *_CELL).annotate(
        its_count=Count("pk"), its_total=Sum("its_value"), its_peak=Max("its_value")
    )
    for group in groups:
        yield Rollup(
            measure=measure.name,
            start=group["its_start"],
            workflow=group["its_workflow"],
            source=group["its_source"],
            provider=group["its_provider"],
            line=group["its_line"],
            count=group["its_count"],
            total=group["its_total"],
            peak=group["its_peak"],
            waits=waits.get(itemgetter(*_CELL)(group)),
        )


def _waits(runs: Any) -> dict[tuple[str, ...], list[dict[str, Any]]]:
    """The runs that have waited longest, by their workflow, provider and line."""
    ranked = runs.annotate(rank=Window(RowNumber(), partition_by=_CELL, order_by="its_time"))
    waits = defaultdict(list)
    for run in ranked.filter(rank__lte=WAITS_KEPT).values(
        *_CELL, "its_run", "its_time", "its_value"
    ):
        wait = {
            "run": run["its_run"],
            "since": run["its_time"].isoformat(),
            "seconds": run["its_value"],
        }
        waits[itemgetter(*_CELL)(run)].append(wait)
    return waits


def _stored_around(cells: list[Rollup]) -> Iterable[Rollup]:
    """The stored cells that these may be added to, among others, by one short query."""
    earliest = min(cell.start for cell in cells)
    recent = Q()
    for grain in GRAINS:
        recent |= Q(grain=grain, start__gte=floor(earliest, grain))
    return Rollup.objects.filter(recent, measure__in={cell.measure for cell in cells})


def _sum(place: Place, parts: list[Rollup]) -> Rollup:
    waits = [wait for part in parts for wait in part.waits or []]
    return Rollup(
        **place._asdict(),
        count=sum(part.count for part in parts),
        total=sum(part.total for part in parts),
        peak=max(part.peak for part in parts),
        waits=longest_waits(waits, WAITS_KEPT) or None,
        sample_data=any(part.sample_data for part in parts),
    )

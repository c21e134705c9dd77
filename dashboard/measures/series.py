"""Reads the rollups. A time without data is None, never zero."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

from django.contrib.postgres.aggregates import BoolOr
from django.db.models import DateTimeField, F, Func, Max, Q, QuerySet, Sum, Value
from django.utils import timezone

from dashboard.durations import DAY, HOUR, MINUTE
from dashboard.measures.definitions import AGES, MEASURES, OLDER, OTHER_LINES, Kind, Measure
from dashboard.measures.rollups import GRAINS, KEPT, QUARTER_DAY, SAMPLES, floor
from dashboard.models import Rollup
from deadletters.models import Cause

# Seconds in all, and in one point
RANGES = {
    "1h": (HOUR, MINUTE),
    "6h": (6 * HOUR, 5 * MINUTE),
    "24h": (DAY, HOUR),
    "7d": (7 * DAY, 6 * HOUR),
    "30d": (30 * DAY, 12 * HOUR),
}
MOST_LINES = 6
MOST_CHOICES = 200
OTHERS = "Others"


@dataclass(frozen=True)
class Span:
    """A stretch of time in equal steps, and a filter."""

    since: datetime
    until: datetime
    step: int
    workflow: str = ""
    provider: str = ""

    @classmethod
    def latest(cls, name: str, **filters: str) -> Self:
        """One of the RANGES, ending with the step that is under way."""
        length, step = RANGES[name]
        until = floor(timezone.now(), step) + timedelta(seconds=step)
        return cls(until - timedelta(seconds=length), until, step, **filters)

    @classmethod
    def between(
        cls, since: datetime, until: datetime, *, points: int, step: int = 0, **filters: str
    ) -> Self:
        """In at most so many points, of at least `step` seconds, at the finest grain still kept."""
        age = timezone.now() - since
        grain = next(grain for grain in GRAINS if age < KEPT.get(grain, timedelta.max))
        since = floor(since, grain)
        until = floor(until, grain)
        grains = max((until - since) // timedelta(seconds=grain), 1)
        step = grain * math.ceil(max(grains / points, step / grain))
        return cls(since, since + timedelta(seconds=grain * grains), step, **filters)

    @cached_property
    def times(self) -> list[datetime]:
        """When each point begins."""
        seconds = range(0, int((self.until - self.since).total_seconds()), self.step)
        return [self.since + timedelta(seconds=second) for second in seconds]

    @cached_property
    def samples(self) -> dict[datetime, Any]:
        """For each point at which Nixie was looking, the sums of its samples."""
        cells = self._during(Rollup).filter(measure=SAMPLES)
        return {cell["point"]: cell for cell in self.added_up(cells)}

    @property
    def made_up_until(self) -> datetime | None:
        """The last point of the demo's made-up history, if the span has any."""
        return max((time for time, cell in self.samples.items() if cell["made_up"]), default=None)

    @cached_property
    def grain(self) -> int:
        """The coarsest grain of rollups that it can be read from."""
        return max(grain for grain in GRAINS if self._is_made_of(grain))

    @property
    def point(self) -> Func:
        """In SQL, the time of the point that a rollup belongs to."""
        step = Value(timedelta(seconds=self.step))
        origin = Value(self.since)
        return Func(step, F("start"), origin, function="date_bin", output_field=DateTimeField())

    def samples_at(self, time: datetime) -> int:
        """How many samples were taken in that point."""
        if time not in self.samples:
            return 0
        return self.samples[time]["n"]

    def cells(self, measure: Measure) -> QuerySet[Rollup]:
        """A measure's rollups that are in the span and pass its filter."""
        return self.cells_in(Rollup).filter(measure=measure.name)

    def cells_in(self, table: Any) -> QuerySet[Any]:
        """The same, for all rows of any table of rollups."""
        cells = self._during(table)
        if self.workflow:
            cells = cells.filter(workflow=self.workflow)
        if self.provider:
            cells = cells.filter(provider=self.provider)
        return cells

    def added_up(self, cells: QuerySet[Rollup], *by: str) -> Any:
        """Rows of sums, for each point and each value of the columns `by`."""
        return cells.values(*by, point=self.point).annotate(
            n=Sum("count"), sum=Sum("total"), most=Max("peak"), made_up=BoolOr("sample_data")
        )

    def _during(self, table: Any) -> QuerySet[Any]:
        """Each moment once. A span of a single point takes its whole hours from that grain."""
        first_hour = floor(self.since + timedelta(seconds=HOUR - 1), HOUR)
        last_hour = floor(self.until, HOUR)
        if self.grain >= HOUR or len(self.times) > 1 or first_hour >= last_hour:
            return table.objects.filter(_stretch(self.grain, self.since, self.until))
        before = _stretch(self.grain, self.since, first_hour)
        after = _stretch(self.grain, last_hour, self.until)
        return table.objects.filter(before | _stretch(HOUR, first_hour, last_hour) | after)

    def _is_made_of(self, grain: int) -> bool:
        """Whether every step holds only whole cells of that grain."""
        starts_evenly = floor(self.since, grain) == self.since
        ends_evenly = floor(self.until, grain) == self.until
        return self.step % grain == 0 and starts_evenly and ends_evenly


def _stretch(grain: int, since: datetime, until: datetime) -> Q:
    return Q(grain=grain, start__gte=since, start__lt=until)


@dataclass
class Sums:
    """The totals from which one figure is made."""

    count: int = 0
    total: float = 0
    peak: float = 0

    def add(self, cell: dict[str, Any]) -> None:
        """Take in a row of `Span.added_up`."""
        self.count += cell["n"]
        self.total += cell["sum"]
        self.peak = max(self.peak, cell["most"])

    def value(self, kind: Kind, samples: int) -> float | None:
        """The figure. With nothing counted, a count or a level is 0 only if Nixie was looking."""
        if kind in (Kind.DURATION, Kind.SHARE) and not self.count:
            return None
        if not self.count and not samples:
            return None
        if kind == Kind.DURATION:
            return self.total / self.count
        if kind == Kind.SHARE:
            return 100 * self.total / self.count
        if kind == Kind.OLDEST:
            return self.peak
        if kind == Kind.LEVEL:
            return self.count / max(samples, 1)
        return self.count

    def longest(self) -> float | None:
        """The largest value, if there was any."""
        return self.peak if self.count else None


@dataclass(frozen=True)
class Line:
    """One line or stack of bars, with a value for each of the span's times."""

    name: str
    key: str  # as the rollups have it; empty for a line that is not one of theirs
    values: list[float | None]
    without: list[str] = field(default_factory=list)  # for "Others": the lines that it leaves out


@dataclass(frozen=True)
class Series:
    """What one chart shows."""

    measure: Measure
    span: Span
    lines: list[Line] = field(default_factory=list)
    sample_until: datetime | None = None  # where made-up history ends


def series(measure: Measure, span: Span) -> Series:
    """A measure's lines over a span. With no data at all, there are no lines."""
    cells = list(span.added_up(span.cells(measure), "line"))
    names = _line_names(measure, cells)
    sums: dict[tuple[str, datetime], Sums] = defaultdict(Sums)
    for cell in cells:
        key = cell["line"] if cell["line"] in names else OTHER_LINES
        sums[key, cell["point"]].add(cell)

    lines: list[Line] = []
    for key, name in names.items():
        values = [sums[key, time].value(measure.kind, span.samples_at(time)) for time in span.times]
        if key == OTHER_LINES:
            drawn = [line.key for line in lines]
            lines.append(Line(name=name, key="", values=values, without=drawn))
        else:
            lines.append(Line(name=name, key=key, values=values))
        if measure.kind == Kind.DURATION:
            longest = [sums[key, time].longest() for time in span.times]
            lines.append(Line(name="Longest", key="", values=longest))
    if all(value is None for line in lines for value in line.values):
        lines = []

    return Series(measure=measure, span=span, lines=lines, sample_until=span.made_up_until)


def overall(span: Span) -> dict[str, float | None]:
    """By each measure's name, one figure for the whole span."""
    sums = {name: Sums() for name in MEASURES}
    cells = span.cells_in(Rollup).filter(measure__in=MEASURES)
    for cell in span.added_up(cells, "measure"):
        sums[cell["measure"]].add(cell)
    samples = sum(cell["n"] for cell in span.samples.values())
    return {name: sums[name].value(measure.kind, samples) for name, measure in MEASURES.items()}


def choices(name: str) -> list[str]:
    """The workflows or the providers that the last 30 days know."""
    since = timezone.now() - timedelta(days=30)
    cells = Rollup.objects.filter(
        grain=QUARTER_DAY, measure__in=["retry_rate", "letters_in"], start__gte=since
    )
    values = cells.order_by(name).values_list(name, flat=True).distinct()[:MOST_CHOICES]
    return [value for value in values if value]


def _line_names(measure: Measure, cells: list[Any]) -> dict[str, str]:
    """The lines to draw, by key: the largest, and one for the others."""
    if not measure.line:
        return {"": "Mean" if measure.kind == Kind.DURATION else "Oldest"}
    if measure.line == "age":
        return {name: name for name in (*AGES, OLDER)}
    sizes: Counter[str] = Counter()
    for cell in cells:
        sizes[cell["line"]] += cell["sum"]
    keys = own_lines(sizes, shared=OTHER_LINES)
    if measure.line == "cause":
        names = cause_names(keys)
    else:
        names = {key: key for key in keys}
    if len(sizes) > len(names):
        names[OTHER_LINES] = OTHERS
    return names or {"": "All"}


def own_lines(sizes: Counter[str], *, shared: str) -> list[str]:
    """The largest keys, in an order by which each keeps its colour from one refresh to the next."""
    room = MOST_LINES if len(sizes) <= MOST_LINES else MOST_LINES - 1
    largest_first = sorted(sizes.keys() - {shared}, key=lambda key: (-sizes[key], key))
    return sorted(largest_first[:room])


def cause_names(keys: list[str]) -> dict[str, str]:
    """Causes that would read the same are told apart by their numbers."""
    names = {key: f"cause {key}" for key in keys}
    causes = Cause.objects.filter(pk__in=keys)
    words = {str(c.pk): f"{c.place}: {c.error_code or c.reason}" for c in causes}
    uses = Counter(words.values())
    for key, name in words.items():
        names[key] = name if uses[name] == 1 else f"{name} ({key})"
    return names

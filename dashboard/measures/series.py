"""Reads the rollups. A time without data is None, never zero."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

from django.contrib.postgres.aggregates import BoolOr
from django.db.models import DateTimeField, F, Func, Max, QuerySet, Sum, Value
from django.utils import timezone

from dashboard.measures import rollups
from dashboard.measures.definitions import AGES, OLDER, Kind, Measure
from dashboard.measures.rollups import GRAINS, HOUR, KEPT, MINUTE, SAMPLES, floor
from dashboard.models import Rollup
from deadletters.models import Cause

DAY = 24 * HOUR
# Seconds in all, and in one point
RANGES = {
    "1h": (HOUR, MINUTE),
    "6h": (6 * HOUR, 5 * MINUTE),
    "24h": (DAY, HOUR),
    "7d": (7 * DAY, 6 * HOUR),
    "30d": (30 * DAY, 12 * HOUR),
}
MOST_LINES = 6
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
        length, step = RANGES[name]
        until = floor(timezone.now(), step) + timedelta(seconds=step)
        return cls(until - timedelta(seconds=length), until, step, **filters)

    @classmethod
    def between(cls, since: datetime, until: datetime, *, points: int, **filters: str) -> Self:
        """In at most so many points, at the finest grain that is still kept."""
        age = timezone.now() - since
        grain = next(grain for grain in GRAINS if age < KEPT.get(grain, timedelta.max))
        since, until = floor(since, grain), floor(until, grain)
        grains = max((until - since) // timedelta(seconds=grain), 1)
        step = grain * -(-grains // points)
        return cls(since, since + timedelta(seconds=grain * grains), step, **filters)

    @cached_property
    def times(self) -> list[datetime]:
        seconds = range(0, int((self.until - self.since).total_seconds()), self.step)
        return [self.since + timedelta(seconds=second) for second in seconds]

    @cached_property
    def samples(self) -> dict[datetime, Any]:
        return {cell["point"]: cell for cell in self.added_up(self._of(SAMPLES))}

    def cells(self, measure: Measure) -> QuerySet[Rollup]:
        filters = {name: vars(self)[name] for name in ("workflow", "provider") if vars(self)[name]}
        return self._of(measure.name).filter(**filters)

    def added_up(self, cells: QuerySet[Rollup], *by: str) -> Any:
        step, start = Value(timedelta(seconds=self.step)), Value(self.since)
        point = Func(step, F("start"), start, function="date_bin", output_field=DateTimeField())
        return cells.values(*by, point=point).annotate(
            n=Sum("count"), sum=Sum("total"), most=Max("peak"), made_up=BoolOr("sample_data")
        )

    def _of(self, measure: str) -> QuerySet[Rollup]:
        ends = (self.since, self.until)
        fits = (g for g in GRAINS if self.step % g == 0 and all(floor(t, g) == t for t in ends))
        period = {"start__gte": self.since, "start__lt": self.until}
        return Rollup.objects.filter(grain=max(fits), measure=measure, **period)


@dataclass
class Sums:
    count: int = 0
    total: float = 0
    peak: float = 0

    def add(self, cell: dict[str, Any]) -> None:
        self.count, self.total = self.count + cell["n"], self.total + cell["sum"]
        self.peak = max(self.peak, cell["most"])

    def value(self, kind: Kind, samples: int) -> float | None:
        """With nothing counted, a count or a level is 0 only if Nixie was looking."""
        if kind in (Kind.DURATION, Kind.SHARE):
            scale = 100 if kind == Kind.SHARE else 1
            return scale * self.total / self.count if self.count else None
        if not (self.count or samples):
            return None
        figures = {Kind.OLDEST: self.peak, Kind.LEVEL: self.count / max(samples, 1)}
        return figures.get(kind, self.count)


@dataclass(frozen=True)
class Line:
    name: str
    key: str  # as the rollups have it; empty for a line that is not one of theirs
    values: list[float | None]


@dataclass(frozen=True)
class Series:
    measure: Measure
    span: Span
    lines: list[Line] = field(default_factory=list)
    sample_until: datetime | None = None  # where made-up history ends


def series(measure: Measure, span: Span) -> Series:
    cells = list(span.added_up(span.cells(measure), "line"))
    names = _names(measure, cells)
    sums: dict[tuple[str, datetime], Sums] = defaultdict(Sums)
    for cell in cells:
        sums[cell["line"] if cell["line"] in names else "", cell["point"]].add(cell)
    lines = []
    for key, name in names.items():
        points = [(sums[key, time], span.samples.get(time, {}).get("n", 0)) for time in span.times]
        lines.append(Line(name, key, [one.value(measure.kind, seen) for one, seen in points]))
        if measure.kind == Kind.DURATION:
            lines.append(
                Line("Longest", "", [one.peak if one.count else None for one, _ in points])
            )
    made_up = [cell["point"] for cell in span.samples.values() if cell["made_up"]]
    known = any(value is not None for line in lines for value in line.values)
    return Series(measure, span, lines if known else [], max(made_up, default=None))


def overall(measure: Measure, span: Span) -> float | None:
    """One figure for the whole span."""
    sums = Sums()
    for cell in span.added_up(span.cells(measure)):
        sums.add(cell)
    return sums.value(measure.kind, sum(cell["n"] for cell in span.samples.values()))


def choices(name: str) -> list[str]:
    """The workflows or the providers that the last 30 days know."""
    since = timezone.now() - timedelta(days=30)
    cells = Rollup.objects.filter(
        grain=rollups.QUARTER_DAY, measure__in=["retry_rate", "letters_in"], start__gte=since
    )
    return list(filter(None, cells.order_by(name).values_list(name, flat=True).distinct()[:200]))


def _names(measure: Measure, cells: list[Any]) -> dict[str, str]:
    """The lines to draw, by key: the largest, and one for the others."""
    if not measure.line:
        return {"": "Mean" if measure.kind == Kind.DURATION else "Oldest"}
    if measure.line == "age":
        return {name: name for name in (*AGES, OLDER)}
    sizes: Counter[str] = Counter()
    for cell in cells:
        sizes[cell["line"]] += cell["sum"]
    room = MOST_LINES if len(sizes) <= MOST_LINES else MOST_LINES - 1
    names = {key: key for key, _ in sizes.most_common(room)}
    if measure.line == "cause":
        for cause in Cause.objects.filter(pk__in=names):
            names[str(cause.pk)] = f"{cause.place}: {cause.error_code or cause.reason}"
    else:
        names = dict(sorted(names.items()))  # so that a provider keeps its colour
    return names | ({"": OTHERS} if len(sizes) > len(names) else {}) or {"": "All"}

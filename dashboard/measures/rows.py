"""The rows behind a figure: those that it was made from, and no others."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from dashboard.measures.definitions import Measure, backlog, open_between
from dashboard.measures.rollups import longest_waits, rolled_up_until
from dashboard.measures.series import Span

MOST_WAITS = 200


class Row(NamedTuple):
    """The columns that every measure's rows have."""

    its_time: datetime
    its_run: str
    its_workflow: str
    its_provider: str
    its_line: str
    its_value: float


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Which part of a chart is asked about. Without times, that is the present."""

    since: datetime | None
    until: datetime | None
    workflow: str
    provider: str
    line: str
    without: list[str]  # the lines that "Others" leaves out

    def narrow(self, rows: Any, prefix: str = "") -> Any:
        """Those that pass the filters. `prefix` is what the names of their columns begin with."""
        for field in ("workflow", "provider", "line"):
            if value := getattr(self, field):
                rows = rows.filter(**{prefix + field: value})
        return rows.exclude(Q(**{f"{prefix}line__in": self.without}))


def is_remembered(measure: Measure, choice: Choice) -> bool:
    """Whether the rows are gone from their table, so that only the rollups know of them."""
    return measure.keeps_waits and choice.until is not None


def stored(measure: Measure, choice: Choice) -> Any:
    """The rows that are still in their own table."""
    now = timezone.now()
    if measure is backlog:
        until = choice.until or now
        rows = open_between(choice.since or until, until)
    elif measure.sampled:
        rows = measure.rows(now)
    else:
        since = choice.since or now - timedelta(days=1)
        rows = measure.rows(now).filter(its_time__gte=since, its_time__lt=_counted_until(choice))
    return choice.narrow(rows, "its_").values_list("pk", *Row._fields, named=True)


def remembered(measure: Measure, choice: Choice) -> list[Row]:
    """The runs that had waited longest when the queue was sampled, the longest first."""
    assert choice.until
    since = choice.since or choice.until - timedelta(minutes=1)
    cells = choice.narrow(Span.between(since, choice.until, points=1).cells(measure))
    waits = [{**wait, "cell": cell} for cell in cells.exclude(waits=None) for wait in cell.waits]
    return [
        Row(
            its_time=datetime.fromisoformat(wait["since"]),
            its_run=wait["run"],
            its_workflow=wait["cell"].workflow,
            its_provider=wait["cell"].provider,
            its_line=wait["cell"].line,
            its_value=wait["seconds"],
        )
        for wait in longest_waits(waits, MOST_WAITS)
    ]


def _counted_until(choice: Choice) -> datetime:
    """A point that is still under way has counted only what has been rolled up."""
    if choice.until is None:
        return timezone.now()
    return min(choice.until, rolled_up_until() or choice.until)

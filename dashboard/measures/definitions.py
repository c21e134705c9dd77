"""Each measure, once: the rows behind it, and how their values add up. Tests are left out."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.db.models import (
    Case,
    Count,
    F,
    FloatField,
    Func,
    OuterRef,
    Q,
    Subquery,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Cast, Coalesce, Concat, Greatest

from dashboard.measures import queue
from deadletters.models import Letter
from evidence.models import Approval, ApprovalStatus, Attempt, Step, StopReason
from evidence.receipts import Outcome
from evidence.tools.waits import WAITS

AGES = {"Under 10 s": 10, "Under 1 min": 60, "Under 10 min": 600, "Under 1 h": 3600}
OLDER = "Older"
OTHER_LINES = "others"  # the line of all that did not get one of their own


class Kind(StrEnum):
    """How a measure's rows become one figure."""

    # Of things that happen, each counted once:
    DURATION = "duration"  # their mean, and the longest
    SHARE = "share"  # the percentage with the value 1
    COUNT = "count"
    # Of a state that is sampled:
    OLDEST = "oldest"  # the largest value in any sample
    LEVEL = "level"  # the mean number of rows in a sample


@dataclass(frozen=True)
class Measure:
    """One thing that is charted, reported and exported."""

    name: str
    title: str
    about: str
    kind: Kind
    rows: Callable[[datetime], Any]  # given the time, a queryset as `_rows` makes it
    line: str = ""  # what its lines are: "provider", "cause"
    keeps_waits: bool = False  # its rows leave no trace, so its rollups name some of them

    @property
    def sampled(self) -> bool:
        """Whether its rows are a state that is looked at now and then, not things that happen."""
        return self.kind in (Kind.OLDEST, Kind.LEVEL)

    @property
    def has_endless_lines(self) -> bool:
        """Whether what agents and providers send can make any number of lines."""
        return self.line in ("cause", "tool")

    @property
    def in_seconds(self) -> bool:
        """Whether its figures are lengths of time."""
        return self.kind in (Kind.DURATION, Kind.OLDEST)

    @property
    def unit(self) -> str:
        """What follows a figure, with any space before it."""
        if self.in_seconds:
            return " s"
        if self.kind == Kind.SHARE:
            return "%"
        return ""


MEASURES: dict[str, Measure] = {}


def measure(title: str, kind: Kind, about: str, **options: Any) -> Callable[[Any], Measure]:
    """Register a function's rows as a measure. Its name is stored in rollups and is a metric's."""

    def register(rows: Callable[[datetime], Any]) -> Measure:
        name = rows.__name__
        MEASURES[name] = Measure(
            name=name, title=title, about=about, kind=kind, rows=rows, **options
        )
        return MEASURES[name]

    return register


@measure("Decision to enqueue", Kind.DURATION, "From an agent's decision until Nixie had the step.")
def enqueue_time(now: datetime) -> Any:
    """Steps whose agent said when it decided. A later copy of a step does not count again."""
    steps = Step.objects.filter(decided_at__isnull=False, generation=1).exclude(tool__in=WAITS)
    took = _seconds(F("created_at") - F("decided_at"))
    return _rows(steps, to_run="run__", dated_by="created_at", provider=F("provider"), value=took)


@measure("Time to close evidence", Kind.DURATION, "From a step's first call to a certain outcome.")
def evidence_time(now: datetime) -> Any:
    """Steps that were called, dated by when their outcome became certain."""
    took = _seconds(F("closed_at") - F("first_called_at"))
    steps = Step.objects.filter(first_called_at__isnull=False)
    return _rows(steps, to_run="run__", dated_by="closed_at", provider=F("provider"), value=took)


@measure("Queue age", Kind.OLDEST, "How long the oldest waiting step had waited.", keeps_waits=True)
def queue_age(now: datetime) -> Any:
    """Waiting runs, valued by how long they have waited."""
    return _waiting(now)


@measure(
    "Waiting steps by age",
    Kind.LEVEL,
    "Steps that wait for a worker, a retry or a provider, on average.",
    line="age",
    keeps_waits=True,
)
def waiting_steps(now: datetime) -> Any:
    """Waiting runs, each in the first band of ages that it fits."""
    bands = [
        When(waiting_since__gt=now - timedelta(seconds=seconds), then=Value(name))
        for name, seconds in AGES.items()
    ]
    return _waiting(now, line=Case(*bands, default=Value(OLDER)))


@measure(
    "Retry rate by provider", Kind.SHARE, "The share of calls that were retries.", line="provider"
)
def retry_rate(now: datetime) -> Any:
    """Ended calls, valued 1 for a retry."""
    return _calls(Attempt.objects.all(), line=F("step__provider"), value=_one_if(Q(retry=True)))


@measure(
    "Unknown outcomes",
    Kind.SHARE,
    "The share of calls that may or may not have happened.",
    line="provider",
)
def unknown_share(now: datetime) -> Any:
    """Ended calls, valued 1 for an unknown outcome."""
    return _calls(
        Attempt.objects.all(), line=F("step__provider"), value=_one_if(Q(outcome=Outcome.UNKNOWN))
    )


@measure(
    "Invalid actions",
    Kind.COUNT,
    "Steps refused before any call, by tool and prompt version.",
    line="tool",
)
def invalid_actions(now: datetime) -> Any:
    """Letters about a step that was refused as invalid."""
    letters = Letter.objects.filter(reason=StopReason.INVALID_ACTION, step__isnull=False)
    return _rows(
        letters,
        to_run="run__",
        dated_by="arrived_at",
        provider=F("cause__provider"),
        line=_tool_and_prompt(),
    )


@measure(
    "Invalid outputs",
    Kind.COUNT,
    "Replies that broke their schema, by tool and prompt version.",
    line="tool",
)
def invalid_outputs(now: datetime) -> Any:
    """Calls whose reply broke the tool's output schema."""
    return _calls(Attempt.objects.filter(code="schema"), line=_tool_and_prompt())


@measure("Letters in", Kind.COUNT, "New letters, by cause.", line="cause")
def letters_in(now: datetime) -> Any:
    """Letters, dated by their arrival."""
    return _letters(Letter.objects.all(), dated_by="arrived_at", line=_CAUSE)


@measure(
    "Letters out",
    Kind.COUNT,
    "Letters that left review, by cause. A replay that fails comes in again.",
    line="cause",
)
def letters_out(now: datetime) -> Any:
    """Letters, dated by when they left review."""
    return _letters(Letter.objects.all(), dated_by="settled_at", line=_CAUSE)


@measure("Backlog", Kind.LEVEL, "Open letters on average, by cause.", line="cause")
def backlog(now: datetime) -> Any:
    """The letters that were open at `now`."""
    return open_between(now, now)


@measure("Time in review", Kind.DURATION, "From a letter's arrival until it left review.")
def settle_time(now: datetime) -> Any:
    """Letters that have left review, valued by how long they were open."""
    return _letters(
        Letter.objects.all(),
        dated_by="settled_at",
        value=_seconds(F("settled_at") - F("arrived_at")),
    )


@measure("Wait for approval", Kind.DURATION, "From asking for a yes to the answer or the deadline.")
def approval_time(now: datetime) -> Any:
    """Approvals that have ended, other than those that needed no answer after all."""
    return _rows(
        Approval.objects.exclude(status=ApprovalStatus.WITHDRAWN),
        to_run="step__run__",
        dated_by="ended_at",
        provider=F("step__provider"),
        value=_seconds(F("ended_at") - F("asked_at")),
    )


def open_between(since: datetime, until: datetime) -> Any:
    """The letters that were open at any moment of that time."""
    still_open = Q(settled_at=None) | Q(settled_at__gt=since)
    letters = Letter.objects.filter(still_open, arrived_at__lte=until)
    return _letters(letters, dated_by="arrived_at", line=_CAUSE)


def with_few_lines(rows: Any, most: int) -> Any:
    """A measure's rows, in which all but the `most` largest lines have become one."""
    largest_first = rows.values("its_line").annotate(size=Count("pk")).order_by("-size", "its_line")
    lines = [row["its_line"] for row in largest_first[: most + 1]]
    if len(lines) <= most:
        return rows
    own = When(its_line__in=lines[:most], then="its_line")
    return rows.annotate(its_line=Case(own, default=Value(OTHER_LINES), output_field=TextField()))


_CAUSE = Cast("cause", TextField())


def _rows(
    rows: Any, *, to_run: str, dated_by: str, provider: Any, line: Any = None, value: Any = None
) -> Any:
    """Give rows of any table the same `its_` columns. `to_run` is the path to a row's run."""
    return (
        rows.filter(**{f"{to_run}test": False})
        .order_by()
        .annotate(
            its_time=F(dated_by),
            its_run=F(f"{to_run}run_id"),
            its_workflow=F(f"{to_run}workflow"),
            its_source=F(f"{to_run}source"),
            its_provider=provider,
            its_line=line or Value(""),
            its_value=value or Value(1.0),
        )
    )


def _waiting(now: datetime, line: Any = None) -> Any:
    return _rows(
        queue.waiting(),
        to_run="",
        dated_by="waiting_since",
        provider=F("its_provider"),
        line=line,
        value=_seconds(Value(now) - F("waiting_since")),
    )


def _calls(calls: Any, **parts: Any) -> Any:
    return _rows(
        calls, to_run="step__run__", dated_by="ended_at", provider=F("step__provider"), **parts
    )


def _letters(letters: Any, *, dated_by: str, **parts: Any) -> Any:
    return _rows(letters, to_run="run__", dated_by=dated_by, provider=F("cause__provider"), **parts)


def _tool_and_prompt() -> Any:
    """A step without a prompt version of its own has that of the nearest step before it."""
    prompted = Step.objects.filter(
        run=OuterRef("step__run"), position__lte=OuterRef("step__position")
    ).exclude(prompt_version="")
    version = Subquery(prompted.order_by("-position", "-pk").values("prompt_version")[:1])
    return Concat("step__tool", Value(" · "), Coalesce(version, Value("no prompt version")))


def _seconds(interval: Any) -> Any:
    exact = Func(
        interval, template="date_part('epoch', %(expressions)s)", output_field=FloatField()
    )
    return Greatest(exact, 0.0)  # an agent's clock may be ahead of ours


def _one_if(condition: Q) -> Any:
    return Case(When(condition, then=1.0), default=0.0)

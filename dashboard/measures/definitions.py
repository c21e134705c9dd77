"""Each measure, once: the rows behind it, and how their values add up. Tests are left out."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.db.models import (
    Case,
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
from django.db.models.functions import Cast, Coalesce, Concat, Greatest, NullIf

from deadletters.models import Letter
from evidence.models import Attempt, Run, Step, StepStatus, StopReason
from evidence.receipts import Outcome

AGES = {"Under 10 s": 10, "Under 1 min": 60, "Under 10 min": 600, "Under 1 h": 3600}
OLDER = "Older"


class Kind(StrEnum):
    # Of things that happen, each counted once:
    DURATION = "duration"  # their mean, and the longest
    SHARE = "share"  # the percentage with the value 1
    COUNT = "count"
    # Of a state that is sampled:
    OLDEST = "oldest"  # the largest value in any sample
    LEVEL = "level"  # the mean number of rows in a sample


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    about: str
    kind: Kind
    rows: Callable[[datetime], Any]  # given the time, a queryset as `_rows` makes it
    line: str = ""  # what its lines are: "provider", "cause"

    @property
    def sampled(self) -> bool:
        return self.kind in (Kind.OLDEST, Kind.LEVEL)

    @property
    def unit(self) -> str:
        return {Kind.DURATION: " s", Kind.OLDEST: " s", Kind.SHARE: "%"}.get(self.kind, "")


MEASURES: dict[str, Measure] = {}


def measure(title: str, kind: Kind, about: str, line: str = "") -> Callable[[Any], Measure]:
    def register(rows: Callable[[datetime], Any]) -> Measure:
        MEASURES[rows.__name__] = Measure(rows.__name__, title, about, kind, rows, line)
        return MEASURES[rows.__name__]

    return register


@measure("Decision to enqueue", Kind.DURATION, "From an agent's decision until Nixie had the step.")
def enqueue_time(now: datetime) -> Any:
    steps = Step.objects.filter(decided_at__isnull=False, generation=1)
    took = _seconds(F("created_at") - F("decided_at"))
    return _rows(steps, "run__", "created_at", F("provider"), value=took)


@measure("Time to close evidence", Kind.DURATION, "From a step's first call to a certain outcome.")
def evidence_time(now: datetime) -> Any:
    took = _seconds(F("closed_at") - F("first_called_at"))
    steps = Step.objects.filter(first_called_at__isnull=False)
    return _rows(steps, "run__", "closed_at", F("provider"), value=took)


@measure("Queue age", Kind.OLDEST, "How long the oldest waiting step had waited.")
def queue_age(now: datetime) -> Any:
    return _waiting(value=_seconds(Value(now) - F("waiting_since")))


@measure(
    "Waiting steps by age",
    Kind.LEVEL,
    "Steps that wait for a worker, a retry or a provider.",
    "age",
)
def waiting_steps(now: datetime) -> Any:
    bands = [
        When(waiting_since__gt=now - timedelta(seconds=seconds), then=Value(name))
        for name, seconds in AGES.items()
    ]
    return _waiting(line=Case(*bands, default=Value(OLDER)))


@measure("Retry rate by provider", Kind.SHARE, "The share of calls that were retries.", "provider")
def retry_rate(now: datetime) -> Any:
    return _calls(Q(), line=F("step__provider"), value=_one_if(Q(retry=True)))


@measure(
    "Unknown outcomes",
    Kind.SHARE,
    "The share of calls that may or may not have happened.",
    "provider",
)
def unknown_share(now: datetime) -> Any:
    return _calls(Q(), line=F("step__provider"), value=_one_if(Q(outcome=Outcome.UNKNOWN)))


@measure(
    "Invalid actions",
    Kind.COUNT,
    "Steps refused before any call, by tool and prompt version.",
    "tool",
)
def invalid_actions(now: datetime) -> Any:
    letters = Letter.objects.filter(reason=StopReason.INVALID_ACTION, step__isnull=False)
    return _rows(letters, "run__", "arrived_at", F("cause__provider"), line=_tool_and_prompt())


@measure(
    "Invalid outputs",
    Kind.COUNT,
    "Replies that broke their schema, by tool and prompt version.",
    "tool",
)
def invalid_outputs(now: datetime) -> Any:
    return _calls(Q(code="schema"), line=_tool_and_prompt())


@measure("Letters in", Kind.COUNT, "New letters, by cause.", "cause")
def letters_in(now: datetime) -> Any:
    return _letters(Q(), "arrived_at", line=_CAUSE)


@measure("Letters out", Kind.COUNT, "Letters that were settled, by cause.", "cause")
def letters_out(now: datetime) -> Any:
    return _letters(Q(), "settled_at", line=_CAUSE)


@measure("Backlog", Kind.LEVEL, "Open letters, by cause.", "cause")
def backlog(now: datetime) -> Any:
    still_open = Q(settled_at=None) | Q(settled_at__gt=now)
    return _letters(still_open & Q(arrived_at__lte=now), "arrived_at", line=_CAUSE)


@measure("Time to settle a letter", Kind.DURATION, "From a letter's arrival until it was settled.")
def settle_time(now: datetime) -> Any:
    return _letters(Q(), "settled_at", value=_seconds(F("settled_at") - F("arrived_at")))


def waiting_runs() -> Any:
    return Run.objects.filter(due_at__isnull=False, lease=None, waiting_since__isnull=False)


_CAUSE = Cast("cause", TextField())


def _rows(
    rows: Any, run: str, at: str, provider: Any, *, line: Any = None, value: Any = None
) -> Any:
    """`run` is the path from a row to its run, and `at` the field that dates it."""
    return (
        rows.filter(**{f"{run}test": False})
        .order_by()
        .annotate(
            its_time=F(at),
            its_run=F(f"{run}run_id"),
            its_workflow=F(f"{run}workflow"),
            its_provider=provider,
            its_line=line or Value(""),
            its_value=value or Value(1.0),
        )
    )


def _waiting(**parts: Any) -> Any:
    to_do = Step.objects.filter(run=OuterRef("pk"), superseded=False).exclude(
        status=StepStatus.ACCEPTED
    )
    provider = Coalesce(
        NullIf("lane", Value("")), Subquery(to_do.values("provider")[:1]), Value("")
    )
    return _rows(waiting_runs(), "", "waiting_since", provider, **parts)


def _calls(only: Q, **parts: Any) -> Any:
    calls = Attempt.objects.filter(only)
    return _rows(calls, "step__run__", "ended_at", F("step__provider"), **parts)


def _letters(only: Q, at: str, **parts: Any) -> Any:
    return _rows(Letter.objects.filter(only), "run__", at, F("cause__provider"), **parts)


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

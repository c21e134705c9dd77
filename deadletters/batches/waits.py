"""What a batch that makes no progress is waiting for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Min, QuerySet, TextChoices
from django.utils import timezone

from deadletters.batches import retries, watching
from deadletters.models import Batch, BatchStatus, ItemState
from evidence import heartbeats, providers
from evidence.models import Attempt, Run, Step, StepStatus

SLOW = timedelta(seconds=10)  # a shorter wait is the ordinary course of things


class Awaited(TextChoices):
    """The labels follow "waits for"."""

    RETRY = "retry", "{name}, whose last call failed"
    PAUSED = "paused", "{name}, which is paused"
    ROOM = "room", "a turn at {name}, under its limits"
    ANSWER = "answer", "an answer from {name}"
    REPORT = "report", "a report from {name}"
    QUIET = "quiet", "the dead-letter queue of {name} to stay quiet"
    AGENT = "agent", "an agent that serves {name}"
    WORKER = "worker", "a worker that may do the work"
    SCHEDULER = "scheduler", "the scheduler, which is not running"


@dataclass(frozen=True)
class Wait:
    """Some of a batch's letters, and the one thing that they wait for."""

    code: Awaited
    letters: int
    name: str = ""  # of a provider, a source or a workflow
    error: str = ""  # of the last call
    next_at: datetime | None = None  # the next try, or when a report is due

    @property
    def words(self) -> str:
        """What is waited for."""
        return self.code.label.format(name=self.name)


def of(batch: Batch) -> list[Wait]:
    """Empty while the batch moves along, and once nothing of it is under way."""
    in_progress = batch.items.filter(state=ItemState.STARTED)
    runs = Run.objects.filter(pk__in=in_progress.values("letter__run"))
    if batch.status != BatchStatus.RUNNING and not in_progress.exists():
        return []
    return [
        *_for_retries(batch),
        *_in_lanes(runs),
        *_for_answers(runs),
        *_for_reports(runs),
        *_for_quiet(batch),
        *_for_agents(runs),
        *_for_the_engine(batch, runs),
    ]


def _for_retries(batch: Batch) -> Iterator[Wait]:
    by_provider = defaultdict(list)
    for attempt in retries.backing_off(batch.items):
        by_provider[attempt.step.provider].append(attempt)
    for name, attempts in by_provider.items():
        latest = attempts[-1]
        next_at = min(_due_at(attempt) for attempt in attempts)
        if batch.status == BatchStatus.RUNNING:
            next_at = min(next_at, retries.earliest_try(latest))
        next_at = max(next_at, timezone.now() + timedelta(seconds=1))
        yield Wait(Awaited.RETRY, len(attempts), name, error=latest.message, next_at=next_at)


def _due_at(attempt: Attempt) -> datetime:
    assert attempt.step.run.due_at is not None
    return attempt.step.run.due_at


def _in_lanes(runs: QuerySet[Run]) -> Iterator[Wait]:
    paused = providers.paused_names()
    for lane, count in runs.exclude(lane="").values_list("lane").annotate(Count("pk")):
        if lane in paused:
            yield Wait(Awaited.PAUSED, count, lane)
        elif lane in providers.names():
            yield Wait(Awaited.ROOM, count, lane)
        else:
            yield Wait(Awaited.WORKER, count)


def _for_answers(runs: QuerySet[Run]) -> Iterator[Wait]:
    unanswered = Step.objects.filter(
        run__in=runs,
        status=StepStatus.RUNNING,
        evidence__ended_at=None,
        evidence__started_at__lt=timezone.now() - SLOW,
    )
    by_provider = unanswered.order_by().values_list("provider")
    for name, count in by_provider.annotate(Count("run", distinct=True)):
        yield Wait(Awaited.ANSWER, count, name)


def _for_reports(runs: QuerySet[Run]) -> Iterator[Wait]:
    by_source = runs.exclude(report_due_at=None).values_list("source")
    for name, count, due_at in by_source.annotate(Count("pk"), Min("report_due_at")):
        yield Wait(Awaited.REPORT, count, name, next_at=due_at)


def _for_quiet(batch: Batch) -> Iterator[Wait]:
    by_source = watching.items_of(batch).values_list("letter__run__source")
    for name, count in by_source.annotate(Count("pk")):
        yield Wait(Awaited.QUIET, count, name)


def _for_agents(runs: QuerySet[Run]) -> Iterator[Wait]:
    wanted = runs.filter(guarded=True, wanted_since__lt=timezone.now() - SLOW)
    for workflow, count in wanted.values_list("workflow").annotate(Count("pk")):
        yield Wait(Awaited.AGENT, count, workflow)


def _for_the_engine(batch: Batch, runs: QuerySet[Run]) -> Iterator[Wait]:
    """A batch's turns are taken by a worker, when the scheduler asks for them."""
    unfinished = batch.items.filter(state__in=[ItemState.WAITING, ItemState.STARTED])
    if not heartbeats.presence("scheduler").alive:
        yield Wait(Awaited.SCHEDULER, unfinished.count())
    if not heartbeats.presence("worker").alive:
        yield Wait(Awaited.WORKER, unfinished.count())
    elif overdue := runs.filter(lane="", due_at__lt=timezone.now() - SLOW).count():
        yield Wait(Awaited.WORKER, overdue)

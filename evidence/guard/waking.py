"""Wakes, through its source, an app that cannot keep a process waiting for its runs."""

import logging
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from evidence import calls, providers
from evidence.catalog import catalog
from evidence.database import brief_transaction
from evidence.models import Run, RunStatus, Step, StepStatus
from evidence.receipts import Outcome
from evidence.tools.sources.base import PREFIX, Source

logger = logging.getLogger(__name__)

SHORTEST_PAUSE = timedelta(seconds=10)
LONGEST_PAUSE = timedelta(minutes=10)
AT_ONCE = 8  # messages


def has_work() -> bool:
    """Whether `sweep` would send anything."""
    return any(_due(source).exists() for source in _sources())


def sweep(tools: list[str] | None = None) -> None:
    """Send a message for each run that waits for its agent, and has not had one lately.

    A worker that calls only some `tools` gives them."""
    sources = _sources()
    if tools is not None:
        sources = [source for source in sources if PREFIX + source.name in tools]
    while sources:  # in turns, so that a slow one keeps no other waiting for long
        sources = [source for source in sources if _wake_some(source)]


def _sources() -> list[Source]:
    waking = [tool for tool in catalog().tools.values() if isinstance(tool, Source) and tool.wakes]
    if not waking:
        return []
    paused = providers.paused_names()
    return [source for source in waking if source.provider not in paused]


def _due(source: Source) -> QuerySet[Run]:
    # Two small sets, each from its index: an OR would read every run.
    wanted = Run.objects.filter(wanted_since__isnull=False, workflow__in=source.wakes)
    wanted = wanted.exclude(status=RunStatus.RUNNING, workflow__in=providers.paused_workflows())
    to_look_up = Step.objects.filter(status=StepStatus.UNKNOWN, look_up_wanted=True)
    waiting = wanted.order_by().values("pk").union(to_look_up.order_by().values("run_id"))
    is_first = Q(woken_at=None) | Q(woken_at__lt=F("wanted_since"))
    is_time = is_first | Q(woken_at__lt=Now() - F("wake_pause"))
    runs = Run.objects.filter(is_time, pk__in=waiting, workflow__in=source.wakes)
    return runs.exclude(status=RunStatus.DISCARDED)


def _wake_some(source: Source) -> bool:
    """Returns whether the source took any, and so is worth more."""
    runs = _claim(source)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return any(list(pool.map(lambda run: _wake(source, run), runs)))


@brief_transaction()
def _claim(source: Source) -> list[Run]:
    """Each is given its next time now, so that no other worker takes it."""
    locked = _due(source).select_for_update(no_key=True, skip_locked=True).defer("input")
    runs = list(locked.order_by(F("woken_at").asc(nulls_first=True), "pk")[:AT_ONCE])
    for run in runs:
        Run.objects.filter(pk=run.pk).update(woken_at=Now(), wake_pause=_next_pause(run))
    return runs


def _next_pause(run: Run) -> timedelta:
    if run.woken_at is None or run.wake_pause is None:
        return SHORTEST_PAUSE
    if run.wanted_since and run.wanted_since > run.woken_at:  # it was taken up, and waits anew
        return SHORTEST_PAUSE
    return min(run.wake_pause * 2, LONGEST_PAUSE)


def _wake(source: Source, run: Run) -> bool:
    # Each message has its own key, or a receiver that drops repeats would never try again.
    receipt = calls.wake(source, run, key=str(uuid.uuid4()))
    if receipt.outcome == Outcome.ACCEPTED:
        return True
    why = receipt.message or receipt.code
    logger.warning("The source %s was not woken for run %s: %s", source.name, run.run_id, why)
    return False

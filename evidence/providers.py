"""Breakers, limits and pauses, which all workers share through the Provider row.

A run that a provider cannot take yet queues in that provider's lane, where it holds no thread.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, Max, OuterRef, Q
from django.db.models.functions import Now
from django.utils import timezone

from evidence import signals
from evidence.catalog import catalog
from evidence.engine.calls import GRACE
from evidence.models import Attempt, Provider, Run, RunStatus, Step, StepStatus, StopReason
from evidence.receipts import Outcome
from evidence.runs import Failure
from evidence.tools.base import Limits, Tool

BURST = timedelta(seconds=0.1)  # how much unused rate may be caught up at once
UNLIMITED = 10**6
RECENT_ATTEMPTS = 3000


class Share:
    """Keeps a hanging provider from taking all of one worker's slots."""

    def __init__(self, slots: int, tools: list[str] | None = None) -> None:
        self._slots = slots
        self._tools = tools
        self._calls: Counter[str] = Counter()
        self._lock = threading.RLock()

    def calls(self, tool: str) -> bool:
        return self._tools is None or tool in self._tools

    def serves(self, lane: str) -> bool:
        ours = (tool for name, tool in catalog().tools.items() if self.calls(name))
        return self._tools is None or any(lane in (tool.provider, tool_lane(tool)) for tool in ours)

    def room(self, provider: str) -> int:
        """A provider may hold three quarters of what the others leave."""
        with self._lock:
            left = self._slots - (self._calls.total() - self._calls[provider])
            most = left if len(catalog().providers) == 1 else left * 3 // 4
            return max(most, 1) - self._calls[provider]

    @contextmanager
    def slot(self, provider: str) -> Iterator[bool]:
        with self._lock:
            granted = self.room(provider) > 0
            self._calls[provider] += granted
        try:
            yield granted
        finally:
            with self._lock:
                self._calls[provider] -= granted


def tool_lane(tool: Tool) -> str:
    """Where a run waits for a worker that may call this tool."""
    return f"tool {tool.name}"[:128]


def is_limited(tool: Tool) -> bool:
    limits = _limits(tool.provider)
    return bool(limits.rate_limit or limits.concurrency_limit)


def admit(tool: Tool, step: Step) -> Failure | float | None:
    """None lets the call go now. Otherwise why the run stops, or the seconds that it waits;
    0 means in the provider's lane. Needs the transaction that then commits the attempt."""
    provider, now = _lock(tool.provider)
    limits = _limits(provider.name)
    if provider.open_until and provider.open_until > now and not provider.paused:
        if step.doubt:  # only another call can settle it, so it waits for one
            return (provider.open_until - now).total_seconds()
        down = f"{provider.name} is down and its breaker is open, so no call was made."
        return Failure(StopReason.CIRCUIT_OPEN, "circuit_open", down, step)
    if _room(provider, now) < 1:
        return 0
    if provider.open_until:
        provider.trial_until = now + timedelta(seconds=tool.timeout + GRACE)
    if limits.rate_limit:
        provider.next_call_at = _rate_from(provider, now) + timedelta(seconds=1 / limits.rate_limit)
    provider.save()
    return None


def count_failure(tool: Tool) -> None:
    provider, now = _lock(tool.provider)
    limits = _limits(provider.name)
    provider.failures += 1
    if provider.open_until or 0 < limits.breaker_threshold <= provider.failures:
        provider.open_until = now + timedelta(seconds=limits.breaker_cooldown)
        provider.trial_until = None
    provider.save()


def lanes(share: Share) -> dict[str, int]:
    """For each unpaused provider with runs in its lane, how many this worker might take now."""
    queued = Exists(Run.objects.filter(lane=OuterRef("name"), due_at__isnull=False))
    return {
        provider.name: min(_room(provider, provider.now), share.room(provider.name))
        for provider in Provider.objects.filter(queued, paused=False).annotate(now=Now())
        if share.serves(provider.name)
    }


def ensure_row(name: str) -> None:
    Provider.objects.bulk_create([Provider(name)], ignore_conflicts=True)


def release_expired() -> None:
    """Take runs past their deadline out of the lanes, so that a worker stops them."""
    queued = Run.objects.filter(lane__gt="", due_at__isnull=False, status=RunStatus.RUNNING)
    with transaction.atomic():
        expired = queued.filter(expires_at__lte=Now()).select_for_update(skip_locked=True)
        Run.objects.filter(pk__in=list(expired.values_list("pk", flat=True))).update(lane="")


def set_paused(name: str, paused: bool) -> bool:
    """Returns whether that was a change."""
    ensure_row(name)
    if not paused:
        transaction.on_commit(lambda: signals.work_due.send_robust(Provider))
    return bool(Provider.objects.filter(name=name, paused=not paused).update(paused=paused))


def _lock(name: str) -> tuple[Provider, datetime]:
    """The provider's row, locked, and the database's time."""
    locked = Provider.objects.select_for_update().filter(name=name).annotate(now=Now())
    if (provider := locked.first()) is None:
        ensure_row(name)
        provider = locked.get()
    return provider, provider.now


def _limits(name: str) -> Limits:
    return catalog().providers.get(name) or Limits()


def _rate_from(provider: Provider, now: datetime) -> datetime:
    return max(provider.next_call_at or now, now - BURST)


def _room(provider: Provider, now: datetime) -> int:
    if provider.paused or (provider.trial_until and provider.trial_until > now):
        return 0
    limits, room = _limits(provider.name), UNLIMITED
    if limits.concurrency_limit:
        calls = Step.objects.filter(status=StepStatus.RUNNING, provider=provider.name).count()
        room = limits.concurrency_limit - calls
    if limits.rate_limit:
        spare = (now - _rate_from(provider, now)).total_seconds()
        room = min(room, int(spare * limits.rate_limit) + 1 if spare >= 0 else 0)
    return room


@dataclass(frozen=True)
class State:
    row: Provider
    limits: Limits
    last_accepted: datetime | None
    last_failed: datetime | None

    @property
    def barred(self) -> bool:
        """The breaker is open, and it is too early for a trial."""
        return self.row.open_until is not None and self.row.open_until > timezone.now()


def states() -> dict[str, State]:
    """Each configured provider, with what its calls among the latest attempts came to."""
    newest = Attempt.objects.order_by("-pk").values("pk")[:RECENT_ATTEMPTS]
    transient = Q(outcome__in=[Outcome.RETRYABLE, Outcome.UNKNOWN])
    recent = (
        Attempt.objects.filter(pk__in=newest)
        .values_list("step__provider")
        .annotate(
            accepted=Max("ended_at", filter=Q(outcome=Outcome.ACCEPTED)),
            failed=Max("ended_at", filter=transient),
        )
    )
    times = {name: (accepted, failed) for name, accepted, failed in recent}
    rows = Provider.objects.in_bulk()
    return {
        name: State(rows.get(name) or Provider(name), limits, *times.get(name, (None, None)))
        for name, limits in sorted(catalog().providers.items())
    }

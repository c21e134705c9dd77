"""Breakers, limits and pauses, which all workers share through the Provider row."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Max, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Now
from django.utils import timezone

from evidence import lanes, teams
from evidence.calls import GRACE
from evidence.catalog import catalog
from evidence.letters import Failure
from evidence.models import Attempt, Provider, Step, StepStatus, StopReason
from evidence.receipts import Outcome, Rejected
from evidence.signals import announce_work
from evidence.tools.base import Limits, Tool

BURST = timedelta(seconds=0.1)  # how much unused rate may be caught up at once
UNLIMITED = 10**6
RECENT_ATTEMPTS = 3000
MAX_DECLARED = 1000
# Stands for the tools that agents have yet to declare, and has a row only while it is paused.
UNDECLARED = "(new guarded tools)"


@dataclass(frozen=True)
class Wait:
    """A call must wait: for so many seconds, or until there is room in a lane."""

    seconds: float = 0
    lane: str = ""


def is_limited(tool: Tool) -> bool:
    """Whether each call to this tool's provider must be admitted under its lock."""
    limits = _limits(tool.provider)
    return bool(limits.rate_limit or limits.concurrency_limit)


def admit(tool: Tool, step: Step) -> Failure | Wait | None:
    """None lets the call go now. Needs the transaction that then commits the attempt."""
    if step.scope is not None and step.scope in paused_workflows():
        return Wait(lane=lanes.of_workflow(step.scope))
    provider, now = _lock(tool.provider)
    if provider.is_barred(now) and not provider.paused:
        assert provider.open_until
        # Only another call can settle a doubt, and a pause has promised that its steps wait.
        if step.doubt or _waited_through_a_pause(step, provider):
            return Wait((provider.open_until - now).total_seconds())
        down = f"{provider.name} is down and its breaker is open, so calls to it have stopped."
        return Failure(StopReason.CIRCUIT_OPEN, "circuit_open", down, step)
    if _room(provider, now) < 1:
        return Wait(lane=lanes.of_provider(tool))
    if provider.open_until:
        provider.trial_until = now + timedelta(seconds=tool.timeout + GRACE)
    if rate := _limits(provider.name).rate_limit:
        provider.next_call_at = _rate_from(provider, now) + timedelta(seconds=1 / rate)
    provider.save()
    return None


def count_failure(tool: Tool) -> None:
    """Note a transient failure, which may open the breaker. Needs a transaction."""
    provider, now = _lock(tool.provider)
    limits = _limits(provider.name)
    provider.failures += 1
    if provider.open_until or 0 < limits.breaker_threshold <= provider.failures:
        provider.open_until = now + timedelta(seconds=limits.breaker_cooldown)
        provider.trial_until = None
    provider.save()


def room_in(names: list[str]) -> dict[str, int]:
    """How many calls each of these might take now. A paused provider is left out."""
    room = dict.fromkeys(names, UNLIMITED)
    for provider in Provider.objects.filter(name__in=names).annotate(now=Now()):
        if provider.paused:
            del room[provider.name]
        else:
            room[provider.name] = _room(provider, provider.now)
    return room


def names() -> list[str]:
    """The configured providers, and those of the tools that only agents have declared."""
    declared = Provider.objects.filter(declared=True).values_list("name", flat=True)
    return sorted({*catalog().providers, *declared})


def paused_names() -> set[str]:
    """The providers that are paused, and the lanes of the workflows that are."""
    return set(Provider.objects.filter(paused=True).values_list("name", flat=True))


def paused_workflows() -> list[str]:
    """The workflows whose runs begin no call, other than an undo."""
    paused = Provider.objects.filter(paused=True, name__startswith=lanes.WORKFLOW_PREFIX)
    return sorted(row.name.removeprefix(lanes.WORKFLOW_PREFIX) for row in paused)


def declare(name: str) -> None:
    """Make the provider of an agent's own tool known, so that it can be paused."""
    if Provider.objects.filter(declared=True).count() >= MAX_DECLARED:
        raise Rejected(f"Agents may declare at most {MAX_DECLARED:,} tools.", code="too_many_tools")
    paused = name not in catalog().providers and Provider.objects.filter(name=UNDECLARED).exists()
    Provider.objects.bulk_create([Provider(name, paused=paused)], ignore_conflicts=True)
    Provider.objects.filter(name=name).update(declared=True)


def set_paused(name: str, paused: bool) -> bool:
    """Pause or resume a provider. Returns whether that was a change."""
    if name == UNDECLARED:
        return _set_undeclared_paused(paused)
    _ensure_row(name)
    if not paused:
        _allow_a_trial(name)
        announce_work()
    return bool(Provider.objects.filter(name=name, paused=not paused).update(paused=paused))


def _allow_a_trial(name: str) -> None:
    """Whoever resumes a provider takes it to be back, so an open breaker tests that at once."""
    resumed = Provider.objects.filter(name=name, paused=True)
    if not resumed.exclude(open_until=None).update(open_until=Now(), resumed_at=Now()):
        resumed.update(resumed_at=None)


def _waited_through_a_pause(step: Step, provider: Provider) -> bool:
    waiting_since = step.run.waiting_since or step.created_at
    return provider.resumed_at is not None and waiting_since < provider.resumed_at


def _set_undeclared_paused(paused: bool) -> bool:
    if paused:
        _row, created = Provider.objects.get_or_create(name=UNDECLARED, paused=True, declared=True)
        return created
    removed, _ = Provider.objects.filter(name=UNDECLARED).delete()
    return bool(removed)


def _ensure_row(name: str) -> None:
    Provider.objects.bulk_create([Provider(name)], ignore_conflicts=True)


def _lock(name: str) -> tuple[Provider, datetime]:
    """The provider's row, locked, and the database's time."""
    locked = Provider.objects.select_for_update().filter(name=name).annotate(now=Now())
    provider = locked.first()
    if provider is None:
        _ensure_row(name)
        provider = locked.get()
    return provider, provider.now


def _limits(name: str) -> Limits:
    return catalog().providers.get(name) or Limits()


def _rate_from(provider: Provider, now: datetime) -> datetime:
    return max(provider.next_call_at or now, now - BURST)


def _room(provider: Provider, now: datetime) -> int:
    if provider.paused or provider.is_on_trial(now):
        return 0
    limits = _limits(provider.name)
    room = UNLIMITED
    if limits.concurrency_limit:
        in_flight = Step.objects.filter(status=StepStatus.RUNNING, provider=provider.name)
        with teams.everything():
            room = limits.concurrency_limit - in_flight.count()
    if limits.rate_limit:
        spare_seconds = (now - _rate_from(provider, now)).total_seconds()
        if spare_seconds < 0:
            return min(room, 0)
        room = min(room, int(spare_seconds * limits.rate_limit) + 1)
    return room


@dataclass(frozen=True)
class State:
    """A provider, with what its calls among the latest attempts came to."""

    row: Provider
    limits: Limits
    last_accepted: datetime | None = None
    last_failed: datetime | None = None

    @property
    def barred(self) -> bool:
        """The breaker is open, and it is too early for a trial."""
        return self.row.is_barred(timezone.now())


def states() -> dict[str, State]:
    """The state of each provider, by its name."""
    transient = Q(outcome__in=[Outcome.RETRYABLE, Outcome.UNKNOWN])
    # With a join, PostgreSQL may read every step.
    provider = Step.objects.filter(pk=OuterRef("step")).order_by().values("provider")
    by_provider = _latest_attempts().values_list(Subquery(provider))
    latest = by_provider.annotate(
        accepted=Max("ended_at", filter=Q(outcome=Outcome.ACCEPTED)),
        failed=Max("ended_at", filter=transient),
    )
    with teams.everything():
        times = {
            name: {"last_accepted": accepted, "last_failed": failed}
            for name, accepted, failed in latest
        }
    rows = Provider.objects.in_bulk()
    return {
        name: State(rows.get(name) or Provider(name), _limits(name), **times.get(name, {}))
        for name in names()
    }


def _latest_attempts() -> QuerySet[Attempt]:
    """Their first id is fetched beforehand, so that PostgreSQL knows how few they are."""
    newest_first = Attempt.objects.order_by("-pk").values_list("pk", flat=True)
    with teams.everything():
        first = newest_first[RECENT_ATTEMPTS - 1 :].first()
    return Attempt.objects.filter(pk__gte=first or 0)

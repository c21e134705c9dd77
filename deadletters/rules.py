"""Rules: which letters one takes up and when. They act only through batches."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any

from django.db import transaction
from django.db.models import (
    Case,
    Count,
    Exists,
    OuterRef,
    Q,
    QuerySet,
    TextField,
    Value,
    When,
)
from django.db.models.functions import Concat
from django.utils import timezone

from deadletters import audit, batches
from deadletters.causes import OUTAGE
from deadletters.models import (
    AuditEntry,
    Batch,
    BatchAction,
    BatchStatus,
    Cause,
    Condition,
    ItemState,
    Letter,
    LetterStatus,
    Rule,
)
from deadletters.plans import Options
from evidence import providers
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import Conflict, Invalid, NotFound

MATCHES = ["workflow", "tool", "provider", "reason", "error_code"]
SETTINGS = ["name", *MATCHES, "max_age", "condition", "delay", "action", "cap"]
TRIAL_BACKOFF = 4  # each failed trial makes its run wait this many times longer for the next


@transaction.atomic
def save(rule: Rule, *, actor: Actor) -> None:
    """A new or changed rule is off, so that someone sees what it would do first."""
    actor.require("settle letters")
    if rule.condition == Condition.DELAY and not rule.delay:
        raise Invalid("delay", "say how long to wait")
    if rule.condition == Condition.EXPIRED and rule.action == BatchAction.REPLAY:
        raise Invalid("action", "an expired run needs a new deadline from a person; choose discard")
    if rule.delay and rule.max_age and rule.max_age <= rule.delay:
        raise Invalid("max_age", "must be longer than the delay, or nothing would ever match")
    action = "rule.change" if rule.pk else "rule.add"
    rule.enabled, rule.version = False, _lock(rule.pk).version + 1 if rule.pk else 1
    rule.save()
    settings: dict[str, Any] = {name: str(getattr(rule, name) or "") for name in SETTINGS}
    settings |= {"failure": settings.pop("reason"), "does": settings.pop("action")}
    audit.record(actor, action, target=rule, **settings)


@transaction.atomic
def switch(rule_id: int, *, on: bool, version: int | None, actor: Actor, reason: str) -> None:
    actor.require("settle letters")
    reason, rule = audit.checked_reason(reason), _lock(rule_id)
    if on and version != rule.version:
        raise Conflict("This rule was changed after you opened it. Look at it again.")
    if rule.enabled == on:
        raise Conflict(f"This rule is already {'on' if on else 'off'}.")
    rule.enabled, rule.owner_user_id = on, actor.user_id if on else rule.owner_user_id
    rule.save()
    audit.record(actor, "rule.on" if on else "rule.off", target=rule, reason=reason, name=rule.name)


@transaction.atomic
def remove(rule_id: int, *, actor: Actor, reason: str) -> None:
    actor.require("settle letters")
    reason, rule = audit.checked_reason(reason), _lock(rule_id)
    Rule.objects.filter(pk=rule_id).delete()
    audit.record(actor, "rule.remove", target=rule, reason=reason, name=rule.name)


@dataclass(frozen=True)
class Forecast:
    totals: batches.Totals  # of what it would do now
    trial: bool
    waiting: int  # for its condition
    last_week: Counter[str]  # the letters that matched, by their status now


def forecast(rule: Rule) -> Forecast:
    totals, judged = batches.Totals(), _judged(rule)
    ids, trial = _due(rule)
    for plan, held in batches.planned(rule.action, ids, rule.actor(), Options()):
        totals.add(plan, held)
    counts = Counter(dict(judged.values_list("held").annotate(Count("pk"))))
    waiting = counts.pop("", 0) - len(ids)
    totals.held.update(counts)
    recent = matching(rule).filter(arrived_at__gt=timezone.now() - timedelta(days=7))
    statuses = Counter(dict(recent.values_list("status").annotate(Count("pk"))))
    return Forecast(totals, trial, max(waiting, 0), statuses)


def matching(rule: Rule) -> QuerySet[Letter]:
    named = {name: getattr(rule, name) for name in MATCHES if getattr(rule, name)}
    if rule.condition == Condition.RECOVERED and not (rule.reason or rule.error_code):
        named["reason__in"] = OUTAGE  # a declined card is not cured by the next accepted one
    return Letter.objects.filter(cause__in=Cause.objects.filter(**named))


def apply() -> None:
    """Give each rule its turn. A rule has one batch at a time."""
    for rule_id in Rule.objects.filter(enabled=True).values_list("pk", flat=True):
        unended = Batch.objects.filter(status__in=batches.UNENDED, rule_id=rule_id)
        with audit.together():
            halted = (
                unended.filter(status=BatchStatus.HALTED).select_for_update(no_key=True).first()
            )
            locked = Rule.objects.select_for_update(skip_locked=True)
            if rule := locked.filter(pk=rule_id, enabled=True).first():
                if halted and _went_down_again(rule, halted):
                    why = "The provider is failing again, so the rule waits for it."
                    batches.stop(halted.pk, actor=rule.actor(), reason=why)
                elif not unended.exists():
                    _start(rule)


def _start(rule: Rule) -> None:
    actor, (ids, trial) = rule.actor(), _due(rule)
    free = (one for one in batches.planned(rule.action, ids, actor, Options()) if not one[1])
    if first := next(free, None):
        scope = "one letter, to test its provider" if trial else f"letters that match {rule}"
        batch = batches.freeze(actor, rule.action, Options(), scope, chain([first], free))
        Batch.objects.filter(pk=batch.pk).update(rule_id=rule.pk)
        why = "Nothing else tests the provider." if trial else f"{rule.get_condition_display()}."
        batches.confirm(batch.pk, actor=actor, reason=why)


def _judged(rule: Rule) -> Any:
    """The letters to review that match, each with why the rule holds it back, if it does."""
    now = timezone.now()
    letters = matching(rule).filter(status=LetterStatus.PENDING_REVIEW)
    if rule.max_age:
        letters = letters.filter(created_at__gt=now - rule.max_age)
    decisions = AuditEntry.objects.filter(
        target=Concat(Value("letter "), OuterRef("pk"), output_field=TextField()),
        action__in=["letter.restore", "letter.resolve", "letter.compensate"],
    )
    safe = [
        name for name in config().sources if (one := catalog().source(name)) and one.safe_to_repeat
    ]
    holds = {
        batches.UNTRACED: Q(trace_known=False) & ~Q(run__source__in=safe),
        "by doubt": Q(doubt=True),
        "by a claim": Q(claimed_until__gt=now) | Q(cause__claimed_until__gt=now),
        "by a person's decision": Q(version__gt=1) & Exists(decisions),
    }
    if rule.action == BatchAction.DISCARD:
        holds["as effects would be left standing"] = Q(effects__gt=0)
    else:
        holds["past the deadline"] = Q(run__expires_at__lte=now)
        holds["by the cap"] = Q(rule_replays__gte=rule.cap)
    return letters.annotate(
        held=Case(*(When(hold, Value(why)) for why, hold in holds.items()), default=Value(""))
    )


def _due(rule: Rule) -> tuple[list[int], bool]:
    """The letters whose condition holds or, failing that, one to try; and whether it is a trial."""
    now = timezone.now()
    free = _judged(rule).filter(held="", created_at__lte=now - (rule.delay or timedelta()))
    states = providers.states() if rule.condition == Condition.RECOVERED else {}
    ready = {
        Condition.RECOVERED: _recovered(states),
        Condition.DELAY: Q(),
        Condition.EXPIRED: Q(run__expires_at__lte=now),
    }[Condition(rule.condition)]
    ids = list(
        free.filter(ready).order_by("pk").values_list("pk", flat=True)[: batches.MAX_LETTERS]
    )
    if ids or rule.action == BatchAction.DISCARD:
        return ids, False
    for name, state in states.items():
        if trial := _trial(free.filter(cause__provider=name, reason__in=OUTAGE), state, rule.cap):
            return [trial], True
    return [], False


def _recovered(states: dict[str, providers.State]) -> Q:
    found = Q(pk__in=[])
    for name, state in states.items():
        if not (state.row.paused or state.row.failures):
            # Any answer ends an outage, but a refusal is over only once a call was accepted.
            since = Q(created_at__lt=state.last_accepted) if state.last_accepted else Q()
            found |= Q(cause__provider=name) & (Q(reason__in=OUTAGE) | since)
    return found


def _trial(letters: Any, state: providers.State, cap: int) -> int | None:
    """A letter to test a failing provider with, when no other call has lately."""
    now, pause = timezone.now(), timedelta(seconds=state.limits.breaker_cooldown)
    row = state.row
    busy = (row.trial_until and row.trial_until > now) or (
        state.last_failed and state.last_failed > now - pause
    )
    if not row.failures or row.paused or state.barred or busy:
        return None
    rested = Q()
    for replays in range(cap):
        wait = min(state.limits.breaker_cooldown * TRIAL_BACKOFF**replays, 86400)
        rested |= Q(rule_replays=replays, created_at__lte=now - timedelta(seconds=wait))
    return (
        letters.filter(rested).order_by("rule_replays", "pk").values_list("pk", flat=True).first()
    )


def _went_down_again(rule: Rule, batch: Batch) -> bool:
    """Whether an outage is all that halted the batch. Anything else needs a person."""
    wave = batch.items.filter(wave=batch.wave, state__in=[ItemState.FAILED, ItemState.DOUBT])
    other = wave.exclude(letter__next__reason__in=OUTAGE)
    return rule.condition == Condition.RECOVERED and not other.exists()


def _lock(rule_id: int) -> Rule:
    if rule := Rule.objects.select_for_update().filter(pk=rule_id).first():
        return rule
    raise NotFound(f"There is no rule {rule_id}.")

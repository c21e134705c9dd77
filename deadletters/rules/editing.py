"""An operator saves a rule, switches it on or off, or removes it."""

from typing import Any

from django.db import transaction

from deadletters import audit
from deadletters.batches import controls
from deadletters.models import UNENDED, Batch, BatchAction, Condition, Rule
from deadletters.rules.matching import MATCHES
from evidence.access import Actor
from evidence.errors import Conflict, Invalid, NotFound

SETTINGS = ["name", *MATCHES, "max_age", "condition", "delay", "action", "cap"]


@audit.together()
def save(rule: Rule, *, actor: Actor) -> None:
    """A new or changed rule is off, so that someone sees what it would do first."""
    actor.require("settle letters")
    _validate(rule)
    action = "rule.add"
    if rule.pk:
        action = "rule.change"
        rule.version = _lock(rule.pk).version + 1
    else:
        rule.give_to_present_teams()
    rule.enabled = False
    rule.save()
    _stop_its_batch(rule.pk, actor, "Its rule was changed.")
    settings: dict[str, Any] = {name: str(getattr(rule, name) or "") for name in SETTINGS}
    # An audit entry has a reason and an action of its own.
    settings["failure"] = settings.pop("reason")
    settings["does"] = settings.pop("action")
    _record(rule, actor, action, **settings)


@transaction.atomic
def switch_on(rule_id: int, *, version: int | None, actor: Actor, reason: str) -> None:
    """`version` is the rule's as the person saw it. They answer for it from now on."""
    rule, reason = _admit(rule_id, actor, reason)
    if version != rule.version:
        raise Conflict("This rule was changed after you opened it. Look at it again.")
    if rule.enabled:
        raise Conflict("This rule is already on.")
    rule.enabled = True
    rule.owner_user_id = actor.user_id
    rule.save()
    _record(rule, actor, "rule.on", reason=reason, name=rule.name)


@audit.together()
def switch_off(rule_id: int, *, actor: Actor, reason: str) -> None:
    """It starts no further letter, not even of the batch that it has begun."""
    rule, reason = _admit(rule_id, actor, reason)
    if not rule.enabled:
        raise Conflict("This rule is already off.")
    rule.enabled = False
    rule.save()
    _stop_its_batch(rule_id, actor, reason)
    _record(rule, actor, "rule.off", reason=reason, name=rule.name)


@audit.together()
def remove(rule_id: int, *, actor: Actor, reason: str) -> None:
    """Its batch stops. The record of both stays."""
    rule, reason = _admit(rule_id, actor, reason)
    Rule.objects.filter(pk=rule_id).delete()
    _stop_its_batch(rule_id, actor, reason)
    _record(rule, actor, "rule.remove", reason=reason, name=rule.name)


def _record(rule: Rule, actor: Actor, action: str, **facts: Any) -> None:
    audit.record(actor, action, target=rule.audit_target, readers=rule.teams, **facts)


def _validate(rule: Rule) -> None:
    if rule.condition == Condition.DELAY and not rule.delay:
        raise Invalid("delay", "say how long to wait")
    if rule.condition == Condition.EXPIRED and rule.action == BatchAction.REPLAY:
        raise Invalid("action", "an expired run needs a new deadline from a person; choose discard")
    if rule.delay and rule.max_age and rule.max_age <= rule.delay:
        raise Invalid("max_age", "must be longer than the delay, or nothing would ever match")


def _admit(rule_id: int, actor: Actor, reason: str) -> tuple[Rule, str]:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    return _lock(rule_id), reason


def _stop_its_batch(rule_id: int, actor: Actor, reason: str) -> None:
    for batch_id in _locked_batches(rule_id):
        controls.stop(batch_id, actor=actor, reason=reason)


def _locked_batches(rule_id: int) -> list[int]:
    unended = Batch.objects.filter(rule_id=rule_id, status__in=UNENDED)
    return list(unended.select_for_update(no_key=True).values_list("pk", flat=True))


def _lock(rule_id: int) -> Rule:
    _locked_batches(rule_id)  # before the rule, as when a person stops one
    if rule := Rule.objects.select_for_update().filter(pk=rule_id).first():
        return rule
    raise NotFound(f"There is no rule {rule_id}.")

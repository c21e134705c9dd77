"""How operators steer a batch: confirm, approve, pause, resume and stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Count, Q, QuerySet

from deadletters import audit, stopped_runs, wording
from deadletters.actions import Planned
from deadletters.batches import planning, transitions
from deadletters.batches.totals import Totals
from deadletters.blockers import Blocker, Code
from deadletters.models import (
    Batch,
    BatchAction,
    BatchItem,
    BatchStatus,
    Ending,
    ItemState,
    Letter,
    Rule,
)
from deadletters.plans import Options
from evidence import teams
from evidence.access import Actor
from evidence.config import config
from evidence.errors import Conflict, Forbidden, Invalid, NotFound

MIN_RATE = 0.01
MAX_RATE = 1000.0
_NO_PERSON = "This needs approval, and a token without a user cannot take part in approvals."
_WHAT_THEY_DID = {
    "batch.request": "asked for approval",
    "batch.start": "started it",
    "batch.approve": "approved it",
    "batch.decline": "declined it",
    "batch.withdraw": "withdrew it",
    "batch.pause": "paused it",
    "batch.resume": "resumed it",
    "batch.stop": "stopped it",
}


def find(batch_id: int, *, lock: bool = False) -> Batch:
    """One batch, or NotFound."""
    batches = Batch.objects.filter(pk=batch_id)
    if lock:
        batches = batches.select_for_update(no_key=True)
    if batch := batches.first():
        return batch
    raise NotFound(f"There is no batch {batch_id}.")


def progress(batch: Batch) -> dict[str, int]:
    """How many of its letters are in each state."""
    counts = dict(batch.items.values_list("state").annotate(Count("pk")))
    return {state: counts.get(state, 0) for state in ItemState.values}


def only_plan(batch: Batch) -> Planned | None:
    """For a batch of one letter, that letter's plan as it is now."""
    items = list(batch.items.all()[:2])
    if len(items) != 1:
        return None
    stopped = stopped_runs.get(items[0].letter_id)
    try:
        return Planned(
            stopped, planning.in_batch(stopped, batch, items[0], Options(**batch.options))
        )
    except Invalid:  # the step that it was to start from is gone
        return Planned(stopped, stopped.plan(BatchAction.DISCARD))


def note_of(item: BatchItem) -> str:
    """In words: why the batch left this letter alone if it did, and else its verdicts."""
    if item.state == ItemState.HELD:
        return wording.held_back(Blocker.from_json(item.blocker))
    return item.refusal or " ".join(map(wording.verdict, planning.verdicts_of(item)))


def confirm(batch_id: int, *, actor: Actor, reason: str, rate: float | None = None) -> Batch:
    """Start a previewed batch or, where that needs one, ask for a second operator."""
    with _locked(batch_id, actor, BatchStatus.PREVIEW) as batch:
        totals = Totals.from_json(batch.totals)
        if actor.name != batch.owner or actor.user_id != batch.owner_user_id:
            raise Forbidden(f"This preview is {batch.owner}'s. Make your own.")
        if not totals.letters:
            raise Conflict("Every letter in this batch is held back.")
        if rate is not None and not MIN_RATE <= rate <= MAX_RATE:
            raise Invalid("rate", f"must be from {MIN_RATE} to {MAX_RATE:,.0f} letters a second")
        batch.reason = audit.checked_reason(reason)
        batch.rate = rate or batch.rate
        if approval := totals.needs_approval:
            _request_approval(batch, actor, approval)
        else:
            _start(batch, actor, "start", batch.reason)
    return batch


def approve(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    """Start a batch that another operator has asked for."""
    with _locked(batch_id, actor, BatchStatus.AWAITING_APPROVAL) as batch:
        if why_not := cannot_approve(batch, actor):
            raise Forbidden(why_not)
        reason = audit.checked_reason(reason)
        planned = only_plan(batch)
        if planned and planned.plan.hash != batch.items.get().plan_hash:
            changed = "The plan has changed, and must be asked for again."
            words = wording.with_last_action(changed, planned.plan.letter)
            raise wording.Blocked(Blocker(Code.PLAN_CHANGED), words)
        batch.approved_by = actor.name
        _start(batch, actor, "approve", reason)
    return batch


def cannot_approve(batch: Batch, actor: Actor) -> str:
    """Why this actor may not be the second operator, if so."""
    if actor.user_id is None:
        return _NO_PERSON
    if is_own(batch, actor):
        return "Nobody approves their own request."
    if _may_be_one_person(batch, actor):
        return (
            "A local account and one of single sign-on may be one person. "
            "The second operator must sign in the same way as the first."
        )
    return ""


def is_own(batch: Batch, actor: Actor) -> bool:
    """Whether the batch is this actor's, by their account or by their name."""
    same_person = actor.user_id is not None and actor.user_id == batch.owner_user_id
    return same_person or actor.name == batch.owner


def is_of_anothers_rule(batch: Batch) -> bool:
    """Whether a team may only watch it, since a rule that is not the team's own has started it."""
    if teams.current() is None or batch.rule_id is None:
        return False
    return not Rule.objects.filter(pk=batch.rule_id).exists()


def pause(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    """Start no further letter for now."""
    with _locked(batch_id, actor, *transitions.PAUSE.sources) as batch:
        transitions.pause(batch)
        _record(batch, actor, "pause", audit.checked_reason(reason))
    return batch


def resume(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    """Let a batch go on that is paused or halted."""
    with _locked(batch_id, actor, *transitions.RESUME.sources) as batch:
        transitions.resume(batch)
        _record(batch, actor, "resume", audit.checked_reason(reason))
    return batch


def stop(batch_id: int, *, actor: Actor, reason: str) -> Batch:
    """End a batch, or decline a request. Letters not yet started stay as they are."""
    with _locked(batch_id, actor, *transitions.STOP.sources) as batch:
        reason = audit.checked_reason(reason)
        _record(batch, actor, _end_as(batch, actor), reason)
        not_started = batch.items.filter(state=ItemState.WAITING)
        for letter_id, run_id in not_started.values_list("letter", "letter__run__run_id"):
            record_skip(batch, actor, letter_id=letter_id, run_id=run_id, why=reason)
        not_started.update(state=ItemState.STOPPED)
        transitions.stop(batch)
        _switch_its_rule_off(batch, actor, reason)
    return batch


CONTROLS = {"approve": approve, "pause": pause, "resume": resume, "stop": stop}


def record_skip(batch: Batch, actor: Actor, *, letter_id: int, run_id: str, why: str) -> None:
    """Put on a letter's record that the batch left it alone."""
    target = Letter(pk=letter_id).audit_target
    audit.record(actor, "letter.skip", target=target, run_id=run_id, reason=why, batch=batch.pk)


@contextmanager
def _locked(batch_id: int, actor: Actor, *statuses: str) -> Iterator[Batch]:
    actor.require("settle letters")
    with audit.together():
        batch = find(batch_id, lock=True)
        if is_of_anothers_rule(batch):
            teams.require_everything("steer the batch of a rule that is not the team's own")
        if batch.status not in statuses:
            raise Conflict(_who_came_first(batch))
        yield batch
        batch.save()


def _who_came_first(batch: Batch) -> str:
    words = f"This batch is {batch.get_status_display().lower()}."
    if batch.ending in (Ending.DECLINED, Ending.WITHDRAWN):
        words = f"This request was {batch.ending}."
    return wording.with_last_entry(words, batch.audit_target, _WHAT_THEY_DID)


def _may_be_one_person(batch: Batch, actor: Actor) -> bool:
    """Only accounts of one issuer, or two local ones, are known to be different people's."""
    sso = config().sso
    if sso is None or sso.mixed_approvals:
        return False
    both = get_user_model().objects.filter(Q(pk=batch.owner_user_id) | Q(pk=actor.user_id))
    return both.values("sso_issuer").distinct().count() > 1


def _end_as(batch: Batch, actor: Actor) -> str:
    """Note how a batch that is being stopped ends. Returns the audit log's word for that."""
    if batch.status != BatchStatus.AWAITING_APPROVAL:
        return "stop"
    if is_own(batch, actor):
        batch.ending = Ending.WITHDRAWN
        return "withdraw"
    batch.ending = Ending.DECLINED
    return "decline"


def _request_approval(batch: Batch, actor: Actor, approval: Blocker) -> None:
    if actor.user_id is None:
        raise Forbidden(_NO_PERSON)
    transitions.request_approval(batch)
    _record(batch, actor, "request", batch.reason, needs_approval_because=wording.because(approval))


def _start(batch: Batch, actor: Actor, action: str, reason: str) -> None:
    transitions.start(batch)
    _record(batch, actor, action, reason, rate=batch.rate)
    _record_held(batch, batch.items.filter(state=ItemState.HELD))


def _record_held(batch: Batch, items: QuerySet[BatchItem]) -> None:
    held: Any = items.values_list("letter", "letter__run__run_id", "blocker")
    for letter_id, run_id, blocker in held:
        why = f"Held back {wording.held_back(Blocker.from_json(blocker))}."
        record_skip(batch, batch.actor(), letter_id=letter_id, run_id=run_id, why=why)


def _switch_its_rule_off(batch: Batch, actor: Actor, reason: str) -> None:
    """It would only start the same letters again. A rule that stops its own batch stays on."""
    target = Rule(pk=batch.rule_id).audit_target
    if batch.rule_id is None or actor.via == target:
        return
    rules = Rule.objects.filter(pk=batch.rule_id)
    if rules.filter(enabled=True).update(enabled=False):
        facts = {"reason": reason, "stopped": batch.audit_target}
        audit.record(actor, "rule.off", target=target, readers=rules.get().teams, **facts)


def _record(batch: Batch, actor: Actor, action: str, reason: str, **facts: Any) -> None:
    facts |= {"does": batch.action, "letters": batch.totals["letters"]}
    audit.record(actor, f"batch.{action}", target=batch.audit_target, reason=reason, **facts)

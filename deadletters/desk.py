"""The operator's other acts: notes, claims, providers, and evidence that needs a look."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from deadletters import audit
from deadletters.cases import Case
from deadletters.models import Batch, BatchStatus, Cause, Letter, Note, Rule
from evidence import proof, providers, recovery
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.errors import Conflict, NotFound
from evidence.models import Event
from evidence.receipts import Receipt

CLAIM_LASTS = timedelta(minutes=30)


@transaction.atomic
def add_note(subject: Letter | Cause, *, actor: Actor, text: str) -> Note:
    actor.require("settle letters")
    note = subject.notes.create(author=actor.name, text=audit.checked_reason(text, "text"))
    _record(subject, actor, "note", note=note.pk)
    return note


@transaction.atomic
def claim(subject: Letter | Cause, *, actor: Actor, take_from: str = "") -> None:
    """Claim, or renew a claim. To take over another's, name them."""
    actor.require("settle letters")
    holder = _lock(subject).holder
    if holder not in ("", actor.name, take_from):
        raise Conflict(f"{holder} has claimed this {subject._meta.model_name}.")
    subject.claimed_by, subject.claimed_until = actor.name, timezone.now() + CLAIM_LASTS
    subject.save(update_fields=["claimed_by", "claimed_until"])
    _record(subject, actor, "claim", taken_from=(holder != actor.name and holder) or None)


@transaction.atomic
def release(subject: Letter | Cause, *, actor: Actor) -> None:
    actor.require("settle letters")
    if _lock(subject).holder != actor.name:
        raise Conflict(f"You have no claim on this {subject._meta.model_name}.")
    subject.claimed_by, subject.claimed_until = "", None
    subject.save(update_fields=["claimed_by", "claimed_until"])
    _record(subject, actor, "release")


def ask_provider(case: Case, *, actor: Actor) -> Receipt:
    """Look up the step in doubt now. Proof settles it as it would have by itself."""
    actor.require("settle letters")
    if case.in_doubt is None:
        raise case.conflict("No step of this run is in doubt.")
    if not proof.can_ask(case.in_doubt):
        raise Conflict(f"{case.in_doubt.tool} has no look-up. Search the provider's console.")
    with transaction.atomic():
        _record(case.letter, actor, "look_up", step=case.in_doubt.step_id)
    return proof.ask_provider(case.in_doubt, keep_miss=True)


@transaction.atomic
def review_evidence(event_id: int, *, actor: Actor, reason: str) -> None:
    """Take a contradiction off the overview, once a person has dealt with it."""
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    event = Event.objects.select_for_update().filter(pk=event_id, needs_review=True).first()
    if event is None or event.step is None:
        raise Conflict("That evidence has already been reviewed.")
    if event.step.doubt:
        raise Conflict("The step is in doubt again. Resolve it on its letter.")
    Event.objects.filter(pk=event_id).update(needs_review=False)
    run_id = event.step.run.run_id
    audit.record(
        actor, "evidence.review", target=f"evidence {event_id}", run_id=run_id, reason=reason
    )


@transaction.atomic
def set_paused(name: str, paused: bool, *, actor: Actor, reason: str) -> None:
    """Pause a provider, whose steps then wait, or resume it."""
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    if name not in catalog().providers:
        raise NotFound(f"There is no provider {name!r}.")
    if not providers.set_paused(name, paused):
        raise Conflict(f"{name} is {'already' if paused else 'not'} paused.")
    action = "provider.pause" if paused else "provider.resume"
    audit.record(actor, action, target=f"provider {name}", reason=reason)


@transaction.atomic
def hold(*, actor: Actor, reason: str) -> int:
    """After a restore: let nothing go out by itself. Returns how many runs may have gone on."""
    actor.require("settle letters")
    for name in recovery.providers_to_pause():
        providers.set_paused(name, True)
    runs = recovery.doubt_the_unfinished()
    batches = Batch.objects.filter(status=BatchStatus.RUNNING).update(status=BatchStatus.PAUSED)
    rules = Rule.objects.filter(enabled=True).update(enabled=False)
    audit.record(
        actor,
        "database.hold",
        target="database",
        reason=reason,
        runs=runs,
        batches_paused=batches,
        rules_off=rules,
    )
    return runs


def _lock(subject: Letter | Cause) -> Letter | Cause:
    return type(subject).objects.select_for_update(no_key=True).get(pk=subject.pk)


def _record(subject: Letter | Cause, actor: Actor, action: str, **facts: object) -> None:
    run_id = subject.run.run_id if isinstance(subject, Letter) else ""
    action = f"{subject._meta.model_name}.{action}"
    audit.record(actor, action, target=subject, run_id=run_id, reason="", **facts)

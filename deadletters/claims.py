"""How operators work together on a letter or a cause: claims and notes."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from deadletters import audit
from deadletters.models import Cause, Letter, Note
from evidence.access import Actor
from evidence.errors import Conflict

CLAIM_LASTS = timedelta(minutes=30)


@transaction.atomic
def add_note(subject: Letter | Cause, *, actor: Actor, text: str) -> Note:
    """Leave a note for colleagues."""
    actor.require("settle letters")
    note = subject.notes.create(author=actor.name, text=audit.checked_reason(text, "text"))
    _record(subject, actor, "note", note=note.pk)
    return note


@transaction.atomic
def claim(subject: Letter | Cause, *, actor: Actor, take_from: str = "") -> None:
    """Claim, or renew a claim. To take over another's, name them."""
    actor.require("settle letters")
    taken_from = _locked(subject).own_claimant
    if taken_from == actor.name:
        taken_from = ""
    if taken_from and taken_from != take_from:
        raise Conflict(f"{taken_from} has claimed this {subject._meta.model_name}.")
    subject.claimed_by = actor.name
    subject.claimed_until = timezone.now() + CLAIM_LASTS
    subject.save(update_fields=["claimed_by", "claimed_until"])
    _record(subject, actor, "claim", taken_from=taken_from)


@transaction.atomic
def release(subject: Letter | Cause, *, actor: Actor) -> None:
    """Give up one's own claim."""
    actor.require("settle letters")
    if _locked(subject).own_claimant != actor.name:
        raise Conflict(f"You have no claim on this {subject._meta.model_name}.")
    subject.claimed_by = ""
    subject.claimed_until = None
    subject.save(update_fields=["claimed_by", "claimed_until"])
    _record(subject, actor, "release")


def _locked(subject: Letter | Cause) -> Letter | Cause:
    return type(subject).objects.select_for_update(no_key=True).get(pk=subject.pk)


def _record(subject: Letter | Cause, actor: Actor, action: str, **facts: Any) -> None:
    if isinstance(subject, Letter):
        facts["run_id"] = subject.run.run_id
    action = f"{subject._meta.model_name}.{action}"
    audit.record(actor, action, target=subject.audit_target, **facts)

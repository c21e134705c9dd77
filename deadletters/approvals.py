"""A person's answer to a call that waits for approval. Pages and the API both call these."""

from typing import Any

from django.db import transaction

from deadletters import audit, edits, wording
from evidence import steps
from evidence.access import Actor
from evidence.errors import Conflict, NotFound
from evidence.models import Approval, ApprovalStatus, Run
from evidence.values import MAX_ID
from evidence.waiting import approvals


class AlreadyEnded(Conflict):
    """The approval takes no further answer."""

    code = "already_ended"


@transaction.atomic
def approve(approval_id: int, *, actor: Actor, reason: str = "", payload: Any = None) -> Approval:
    """Let the call go out. A `payload` replaces the one that was asked about."""
    actor.require("answer approvals")
    if reason.strip():
        reason = audit.checked_reason(reason)
    approval = _open_to_an_answer(approval_id)
    edit = None
    if payload is not None:
        edit = edits.changed_payload(approval.step, payload, steps.validated_payload)
    if edit is not None and approvals.may_have_happened(approval.step):
        raise Conflict("An earlier call of this step may have been applied, so it takes no edit.")
    approvals.approve(approval, person=actor.name, reason=reason.strip(), edit=edit)
    record(approval, actor, "approve")
    return approval


@transaction.atomic
def decline(approval_id: int, *, actor: Actor, reason: str) -> Approval:
    """Refuse the call. The run's code is told why, or the run stops."""
    actor.require("answer approvals")
    reason = audit.checked_reason(reason)
    approval = _open_to_an_answer(approval_id)
    approvals.decline(approval, person=actor.name, reason=reason)
    record(approval, actor, "decline")
    return approval


def get(approval_id: int) -> Approval:
    """One approval with its step and its run, or NotFound."""
    approval = None
    if abs(approval_id) <= MAX_ID:
        approval = Approval.objects.select_related("step__run").filter(pk=approval_id).first()
    if approval is None:
        raise NotFound(f"There is no approval {approval_id}.")
    return approval


def record(approval: Approval, actor: Actor, action: str) -> None:
    """Put the end of an approval on record."""
    audit.record(
        actor,
        f"approval.{action}",
        target=str(approval),
        run_id=approval.step.run.run_id,
        reason=approval.reason,
        step=approval.step.step_id,
        tool=approval.step.tool,
        edited=approval.edited or None,
    )


def how_it_ended(approval: Approval) -> str:
    """For someone who comes too late to answer it."""
    if approval.shown_status == ApprovalStatus.EXPIRED:
        return "Its deadline has passed, so the answer is no."
    if approval.status == ApprovalStatus.WITHDRAWN:
        return "Its run has stopped, or no longer asks for this call."
    when = wording.day_and_time(approval.ended_at)
    answered = f"{approval.answered_by} {approval.status} it at {when}"
    if approval.reason:
        return f"{answered}: “{approval.reason}”"
    return f"{answered}."


def _open_to_an_answer(approval_id: int) -> Approval:
    """With its run locked."""
    Run.objects.filter(pk=get(approval_id).step.run_id).lock()
    approval = get(approval_id)
    if approval.shown_status != ApprovalStatus.PENDING:
        raise AlreadyEnded(f"Approval {approval.pk} takes no answer. {how_it_ended(approval)}")
    return approval

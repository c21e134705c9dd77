"""The gate before a call that needs a person's yes, and the answers that open or close it."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.utils import timezone

from evidence import letters, recovery, refusals
from evidence.catalog import catalog
from evidence.letters import Failure
from evidence.models import Approval, ApprovalStatus, Step, StopReason
from evidence.tools.base import Tool
from evidence.transitions import approvals, runs, steps
from evidence.values import digest
from evidence.waiting import parking


def concern(step: Step, tool: Tool, payload: Any) -> bool:
    """Whether this call must pass the gate. An undo need not: a person has ordered it."""
    if step.undoes_id:
        return False
    return step.waiting or tool.needs_approval(payload)


def check(step: Step, tool: Tool) -> bool:
    """Whether the call may be made now. If not, the step waits, or has been declined."""
    standing = [ApprovalStatus.PENDING, ApprovalStatus.APPROVED]
    approval = step.approvals.filter(status__in=standing, revoked=False).first()
    if approval is None or approval.payload_hash != digest(step.payload):
        _ask(step, tool)
        return False
    if approval.overdue:
        expire(approval, step)
    return approval.status == ApprovalStatus.APPROVED


def approve(approval: Approval, *, person: str, reason: str, edit: Any = None) -> None:
    """Let the call go out, with the payload `edit` if there is one."""
    step = approval.step
    steps.end_wait(step)
    if edit is not None:
        step = steps.supersede(step, payload=edit, edited=True)
    approvals.approve(approval, step, person=person, reason=reason)
    parking.wake(step)


def decline(approval: Approval, *, person: str, reason: str) -> None:
    """Refuse the call."""
    approvals.decline(approval, person=person, reason=reason)
    _refuse(approval.step, declined(approval.step, person=person, reason=reason))


def expire(approval: Approval, step: Step) -> None:
    """The deadline has passed, so the answer is no."""
    approvals.expire(approval)
    _refuse(step, expired(step))
    letters.writer().approval_expired(step.run, approval)


def declined(step: Step, *, person: str, reason: str) -> Failure:
    """A person's no, as the run's code or its letter gets it."""
    return Failure(StopReason.DECLINED, "declined", f"Declined by {person}: {reason}", step)


def expired(step: Step) -> Failure:
    """The no of a deadline, as the run's code or its letter gets it."""
    too_late = "Nobody approved this call in time, so the answer is no."
    return Failure(StopReason.DECLINED, "approval_expired", too_late, step)


def may_have_happened(step: Step) -> bool:
    """It waits to be resent, in whole or in part; or it may have had its yes before a restore."""
    tool = catalog().tool_of(step)
    if tool and recovery.may_have_run(step.run, step.step_id, tool):
        return True
    return step.doubt or step.partly_done


def _ask(step: Step, tool: Tool) -> None:
    deadline = None
    if tool.approve_within:
        deadline = timezone.now() + timedelta(seconds=tool.approve_within)
    # A new version of its tool may have changed the payload that was asked about.
    approvals.revoke([step])
    approvals.withdraw(Step.objects.filter(pk=step.pk))
    steps.begin_wait(step, until=deadline)
    approvals.ask(step, deadline=deadline)


def _refuse(step: Step, failure: Failure) -> None:
    steps.end_wait(step)
    if may_have_happened(step):  # no code may go on from that
        step.doubt = True
        step.save()
        runs.stop(step.run, replace(failure, step=None))  # which keeps its reason
        return
    refusals.keep(failure)
    if step.run.guarded and not step.run.open:  # its agent has finished, so no code can catch it
        runs.stop(step.run, failure)
    else:
        parking.wake(step)

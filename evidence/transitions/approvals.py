"""Every change of an approval's status. Each needs the run's lock."""

from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from evidence.models import Approval, ApprovalStatus, Step
from evidence.transitions.table import Table, Transition
from evidence.values import digest

PENDING = ApprovalStatus.PENDING

TABLE = Table(initial=PENDING)
APPROVE = TABLE.allow(PENDING, to=ApprovalStatus.APPROVED)
DECLINE = TABLE.allow(PENDING, to=ApprovalStatus.DECLINED)
EXPIRE = TABLE.allow(PENDING, to=ApprovalStatus.EXPIRED)
WITHDRAW = TABLE.allow(PENDING, to=ApprovalStatus.WITHDRAWN)


def ask(step: Step, *, deadline: datetime | None) -> Approval:
    """Ask for a yes to the step's payload."""
    return Approval.objects.create(
        step=step,
        workflow=step.run.workflow,
        source=step.run.source,
        payload_hash=digest(step.payload),
        deadline=deadline,
    )


def approve(approval: Approval, step: Step, *, person: str, reason: str) -> None:
    """A person says yes to `step`: the one that was asked about, or its edit."""
    approval.edited = step.pk != approval.step_id
    approval.step = step
    approval.payload_hash = digest(step.payload)
    _end(approval, APPROVE, person, reason)


def decline(approval: Approval, *, person: str, reason: str) -> None:
    """A person says no."""
    _end(approval, DECLINE, person, reason)


def expire(approval: Approval) -> None:
    """Nobody has answered in time."""
    _end(approval, EXPIRE)


def withdraw(steps: QuerySet[Step]) -> None:
    """Nobody need answer for these steps any more."""
    pending = Approval.objects.filter(step__in=steps, status=PENDING)
    pending.update(status=WITHDRAW.target, ended_at=timezone.now())


def revoke(steps: list[Step]) -> None:
    """Any yes to these steps no longer holds. It stays on record."""
    Approval.objects.filter(step__in=steps, status=APPROVE.target).update(revoked=True)


def _end(approval: Approval, transition: Transition, person: str = "", reason: str = "") -> None:
    transition.apply(approval)
    approval.ended_at = timezone.now()
    approval.answered_by = person
    approval.reason = reason
    approval.save()

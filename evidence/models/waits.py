"""What a step may wait for: a person's approval, or a signal from outside."""

from typing import Self

from django.db import models
from django.db.models import Index, Q, UniqueConstraint
from django.utils import timezone

from evidence.fields import ExactJSONField
from evidence.models.runs import Run
from evidence.models.steps import Step
from evidence.prefix import with_prefix


class ApprovalStatus(models.TextChoices):
    """Only `evidence.transitions.approvals` writes it, and has the table of allowed moves."""

    PENDING = "pending"
    APPROVED = "approved"
    DECLINED = "declined"
    EXPIRED = "expired"  # nobody answered in time, which is a no
    WITHDRAWN = "withdrawn"  # its run stopped, or no longer asks for this call


class ApprovalQuerySet(models.QuerySet["Approval"]):
    """The questions that are asked of approvals."""

    def answerable(self) -> Self:
        """Those that a person can answer now."""
        in_time = Q(deadline=None) | Q(deadline__gt=timezone.now())
        return self.filter(in_time, status=ApprovalStatus.PENDING)


class Approval(models.Model):
    """One request for a person's yes, to one payload under one key."""

    step = models.ForeignKey(Step, models.CASCADE, related_name="approvals")
    # Its run's, as every page counts a team's approvals
    workflow = models.CharField(max_length=128, blank=True)
    source = models.CharField(max_length=128, blank=True)
    payload_hash = models.CharField(max_length=64)
    status = models.CharField(max_length=10, choices=ApprovalStatus, default=ApprovalStatus.PENDING)
    asked_at = models.DateTimeField(default=timezone.now)
    deadline = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    answered_by = models.CharField(max_length=160, blank=True)
    reason = models.TextField(blank=True)
    edited = models.BooleanField(default=False)  # the yes is to the approver's own payload
    revoked = models.BooleanField(default=False)  # a rewind has ended the yes

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        indexes = [
            Index(fields=["id"], condition=Q(status="pending"), name="approval_pending"),
            Index(fields=["ended_at"], name="approval_ended"),
        ]
        constraints = [
            UniqueConstraint(
                fields=["step"],
                condition=Q(status__in=["pending", "approved"], revoked=False),
                name="approval_asked_once",
            ),
        ]

    def __str__(self) -> str:
        return f"approval {self.pk}"

    def get_absolute_url(self) -> str:
        """Its page."""
        return with_prefix(f"/approvals/{self.pk}/")

    @property
    def overdue(self) -> bool:
        """Whether its time is up, although no worker has noted that yet."""
        if self.status != ApprovalStatus.PENDING or self.deadline is None:
            return False
        return self.deadline <= timezone.now()

    @property
    def shown_status(self) -> str:
        """Its status, whether or not a worker has noted its deadline."""
        if self.overdue:
            return ApprovalStatus.EXPIRED
        return self.status


class Signal(models.Model):
    """News for a run, kept until its code waits for it."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="signals", db_index=False)
    signal_id = models.CharField(max_length=256)
    name = models.CharField(max_length=128)
    data = ExactJSONField(null=True)
    sender = models.CharField(max_length=160)
    at = models.DateTimeField(default=timezone.now)
    step = models.ForeignKey(Step, models.CASCADE, null=True, related_name="+")  # that took it

    class Meta:
        ordering = ["id"]
        constraints = [UniqueConstraint(fields=["run", "signal_id"], name="signal_once")]

"""A run has ordered steps; a step has attempts, and later events."""

from typing import Any, Self

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.utils import timezone

from evidence.fields import ExactJSONField
from evidence.models.runs import Run
from evidence.receipts import Outcome
from evidence.tools.waits import WAITS
from evidence.values import digest


class StepStatus(models.TextChoices):
    """Only `evidence.transitions.steps` writes it, and has the table of allowed moves."""

    PENDING = "pending"
    RUNNING = "running"
    RETRYABLE = "retryable"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNKNOWN = "unknown"


class StepQuerySet(models.QuerySet["Step"]):
    """The questions that are asked of a run's steps."""

    def current(self) -> Self:
        """Without the rows that an edit or a repeat has replaced."""
        return self.filter(superseded=False)

    def unfinished(self) -> Self:
        """The current steps that have not been accepted."""
        return self.current().exclude(status=StepStatus.ACCEPTED)

    def next_undo(self) -> "Step | None":
        """The step of a compensation whose turn it is."""
        return self.unfinished().filter(undoes__isnull=False).first()


class Step(models.Model):
    """One action under one key. An edit or a repeat is a new row that supersedes the old one."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="steps", db_index=False)
    position = models.PositiveIntegerField()
    step_id = models.CharField(max_length=100)
    generation = models.PositiveSmallIntegerField(default=1)
    superseded = models.BooleanField(default=False)
    # Left by a replay for workflow code to pick up, if it asks for the very same step again.
    provisional = models.BooleanField(default=False)
    edited = models.BooleanField(default=False)
    # A person has let it stand as it was sent, whatever payload the workflow's code now asks for.
    kept = models.BooleanField(default=False, db_default=False)
    undoes = models.ForeignKey("self", models.CASCADE, null=True, related_name="+", db_index=False)
    created_at = models.DateTimeField(default=timezone.now)

    # Decision
    intent = models.TextField(blank=True)
    prompt_version = models.CharField(max_length=128, blank=True)
    model = models.CharField(max_length=128, blank=True)
    rationale = models.TextField(blank=True)
    decided_at = models.DateTimeField(null=True)

    # Action
    tool = models.CharField(max_length=128)
    provider = models.CharField(max_length=128, blank=True)
    effect = models.CharField(max_length=10)
    payload: Any = ExactJSONField(null=True)
    fingerprint = models.CharField(max_length=64)  # of the tool and payload as first asked
    idempotency_key = models.CharField(max_length=256)
    addresses = ArrayField(models.TextField(), default=list)

    # Where the evidence stands
    status = models.CharField(max_length=20, choices=StepStatus, default=StepStatus.PENDING)
    attempts = models.PositiveIntegerField(default=0)  # by all generations
    tries = models.PositiveIntegerField(default=0)  # since the last replay
    doubt = models.BooleanField(default=False)  # some attempt may have had the effect
    key_spent = models.BooleanField(default=False)  # the provider stored a refusal under the key
    result = ExactJSONField(null=True)
    provider_message_id = models.CharField(max_length=256, blank=True)
    first_called_at = models.DateTimeField(null=True)
    live_until = models.DateTimeField(null=True)  # until when a call may act: see live_calls
    look_up_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)
    undone_at = models.DateTimeField(null=True)
    refusal: Any = ExactJSONField(null=True)  # what the run's code is told, and may go on from

    # See evidence.waiting
    waiting = models.BooleanField(default=False, db_default=False)
    wake_at = models.DateTimeField(null=True)  # when its wait ends at the latest

    # Of a guarded run: see evidence.guard
    declared: Any = ExactJSONField(null=True)  # the tool's settings, if the agent makes the call
    call_id = models.CharField(max_length=256, blank=True, db_default="", default="")
    unmet = models.BooleanField(default=False, db_default=False)  # not asked for since the resume
    result_lost = models.BooleanField(default=False, db_default=False)  # it could not be stored
    look_up_wanted = models.BooleanField(default=False, db_default=False)  # of its agent

    objects = StepQuerySet.as_manager()

    class Meta:
        ordering = ["position", "id"]
        indexes = [
            Index(fields=["run", "position"], name="step_order"),
            Index(fields=["look_up_at"], condition=Q(status="unknown"), name="step_look_up"),
            Index(
                fields=["provider_message_id"],
                condition=~Q(provider_message_id=""),
                name="step_message_id",
            ),
            GinIndex(fields=["addresses"], condition=~Q(addresses=[]), name="step_addresses"),
            # For counting a provider's calls in flight
            Index(fields=["provider"], condition=Q(status="running"), name="step_in_flight"),
            # For the measures
            Index(fields=["created_at"], condition=Q(decided_at__isnull=False), name="step_made"),
            Index(fields=["closed_at"], condition=Q(closed_at__isnull=False), name="step_closed"),
            # For the foreign key's check when a step is removed
            Index(fields=["undoes"], condition=Q(undoes__isnull=False), name="step_undoes"),
            Index(fields=["run", "tool"], condition=Q(unmet=True), name="step_unmet"),
            Index(fields=["run"], condition=Q(waiting=True), name="step_waiting"),
            Index(
                fields=["wake_at"],
                condition=Q(waiting=True, declared__isnull=False),
                name="step_agents_wait",
            ),
        ]
        constraints = [
            UniqueConstraint(fields=["idempotency_key"], name="step_key"),
            UniqueConstraint(
                fields=["run", "step_id"], condition=Q(superseded=False), name="step_id_once"
            ),
            UniqueConstraint(
                fields=["undoes"],
                condition=Q(undoes__isnull=False, superseded=False),
                name="step_undone_once",
            ),
            CheckConstraint(condition=Q(status__in=StepStatus.values), name="step_status"),
            CheckConstraint(
                condition=Q(status__in=["accepted", "rejected"], doubt=False)
                & Q(closed_at__isnull=False)
                | Q(status="unknown", doubt=True, closed_at__isnull=True)
                | Q(status__in=["pending", "running", "retryable"], closed_at__isnull=True),
                name="step_closes_without_doubt",
            ),
            CheckConstraint(
                condition=Q(undone_at__isnull=True) | Q(status="accepted"),
                name="step_undone_was_accepted",
            ),
        ]

    def __str__(self) -> str:
        return self.idempotency_key

    @property
    def reference(self) -> str:
        """Short and opaque, as a recipient may see it, and unlike any other deployment's."""
        named = digest([self.idempotency_key, self.run.created_at.timestamp()])
        return f"{self.run_id}-{named[:24]}"

    @property
    def accepted(self) -> bool:
        """Whether it certainly happened."""
        return self.status == StepStatus.ACCEPTED

    @property
    def scope(self) -> str | None:
        """The workflow whose list of tools binds this step. None binds an undo."""
        if self.undoes_id:
            return None
        return self.run.workflow

    @property
    def guarded(self) -> bool:
        """Whether the run's agent makes the call, and no worker."""
        return self.declared is not None

    @property
    def is_turn(self) -> bool:
        """Whether it is an agent's request to its model."""
        return bool(self.declared and self.declared.get("turn"))

    @property
    def refused(self) -> bool:
        """Whether it did not happen, and the run's code was told so."""
        return self.refusal is not None

    @property
    def partly_done(self) -> bool:
        """Whether the provider has taken a part of it, such as a mail for some recipients."""
        return bool(self.provider_message_id) and not self.accepted

    @property
    def finished(self) -> bool:
        """Whether the run's code can go past it: it has a result, or a refusal."""
        return self.accepted or self.refused

    @property
    def is_wait(self) -> bool:
        """Whether it is a sleep or a wait for a signal, and no call."""
        return self.tool in WAITS

    @property
    def is_forward(self) -> bool:
        """Whether it is a current step of the task itself, and no undo."""
        return not self.superseded and self.undoes_id is None

    @property
    def is_undo(self) -> bool:
        """Whether it is a current step of a compensation."""
        return not self.superseded and self.undoes_id is not None

    @property
    def had_effect(self) -> bool:
        """Whether it changed the world, even if that was undone since."""
        return self.accepted and self.effect != "none"

    @property
    def stands(self) -> bool:
        """It changed the world, and nothing has undone that."""
        return self.had_effect and self.undoes_id is None and self.undone_at is None


class Attempt(models.Model):
    """One call. It is committed before the call, and a trigger freezes it once it has ended."""

    step = models.ForeignKey(Step, models.CASCADE, related_name="evidence", db_index=False)
    number = models.PositiveIntegerField()
    retry = models.BooleanField()  # made by the engine after a failure, not by a person
    started_at = models.DateTimeField()
    deadline = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=20, choices=Outcome, blank=True, db_default="")
    code = models.CharField(max_length=128, blank=True, db_default="")
    message = models.TextField(blank=True, db_default="")
    reply = models.TextField(blank=True, db_default="")
    provider_message_id = models.CharField(max_length=256, blank=True, db_default="")
    detail = ExactJSONField(null=True)
    ticket = models.UUIDField(null=True)  # an agent's own name for a call that it makes

    class Meta:
        ordering = ["number"]
        indexes = [
            Index(fields=["ended_at"], condition=Q(ended_at__isnull=False), name="attempt_ended")
        ]
        constraints = [
            UniqueConstraint(fields=["step", "number"], name="attempt_number"),
            UniqueConstraint(
                fields=["ticket"], condition=Q(ticket__isnull=False), name="attempt_ticket"
            ),
            CheckConstraint(
                condition=Q(ended_at__isnull=True, outcome="")
                | Q(ended_at__isnull=False, outcome__in=Outcome.values),
                name="attempt_ends_with_outcome",
            ),
        ]


class EventKind(models.TextChoices):
    """Where a piece of later evidence came from."""

    VERDICT = "verdict", "Verdict"
    LATE_RESULT = "late_result", "Late result"
    LOOKUP = "lookup", "Look-up"
    REPORT = "report", "Report"
    REPEAT = "repeat", "Stored reply"
    SENT = "sent", "Taken by the provider"
    DELIVERED = "delivered", "Delivered"
    DEFERRED = "deferred", "Deferred"
    BOUNCED = "bounced", "Bounced"
    FAILED = "failed", "Not sent"
    COMPLAINED = "complained", "Complained"


class Event(models.Model):
    """Evidence that came after, or beside, a step's own attempts."""

    # None for a webhook that came before our receipt and names only the provider's id.
    step = models.ForeignKey(Step, models.CASCADE, null=True, related_name="events")
    kind = models.CharField(max_length=20, choices=EventKind)
    at = models.DateTimeField(default=timezone.now)
    source = models.CharField(max_length=160)  # a provider or a person
    external_id = models.CharField(max_length=256, blank=True)  # the same on each redelivery
    outcome = models.CharField(max_length=20, choices=Outcome, blank=True)  # what it shows
    message = models.TextField(blank=True)
    provider_message_id = models.CharField(max_length=256, blank=True)
    result = ExactJSONField(null=True)
    needs_review = models.BooleanField(default=False)  # it contradicts a person's verdict

    class Meta:
        ordering = ["at", "id"]
        indexes = [
            Index(fields=["id"], condition=Q(needs_review=True), name="event_review"),
            Index(fields=["at"], condition=Q(step__isnull=True), name="event_unmatched"),
        ]
        constraints = [
            UniqueConstraint(
                fields=["source", "external_id"], condition=~Q(external_id=""), name="event_once"
            ),
        ]

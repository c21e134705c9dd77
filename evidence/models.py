"""A run has ordered steps; a step has attempts and later events.

Every change to a run or its steps is made with the run's row locked.
"""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.utils import timezone

from evidence.fields import ExactJSONField
from evidence.receipts import Outcome
from evidence.values import digest


class RunStatus(models.TextChoices):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    DISCARDED = "discarded"
    COMPENSATING = "compensating"
    COMPENSATED = "compensated"
    HANDED_BACK = "handed_back", "Handed back"  # to its source, which has not reported success


class StepStatus(models.TextChoices):
    PENDING = "pending"
    RUNNING = "running"
    RETRYABLE = "retryable"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNKNOWN = "unknown"


class StopReason(models.TextChoices):
    """Why a run stopped."""

    EXHAUSTED = "exhausted", "Retries used up"
    REJECTED = "rejected", "Refused by the provider"
    INVALID_ACTION = "invalid_action", "Invalid action"
    INVALID_OUTPUT = "invalid_output", "Invalid output"
    CIRCUIT_OPEN = "circuit_open", "Provider is down"
    UNKNOWN_OUTCOME = "unknown_outcome", "Outcome unknown"
    CRASHED = "crashed", "Worker crashed"
    EXPIRED = "expired", "Deadline passed"
    WORKFLOW_ERROR = "workflow_error", "Workflow error"
    WORKFLOW_CHANGED = "workflow_changed", "Workflow changed"
    ABANDONED = "abandoned", "Abandoned by its agent"
    REPORTED = "reported", "Reported failure"


IN_PROGRESS = (RunStatus.RUNNING, RunStatus.COMPENSATING)
# A run that is not over: it is under way, awaits a report, or has an open letter.
LIVE = Q(status__in=[*IN_PROGRESS, RunStatus.DEAD]) | Q(report_due_at__isnull=False)


class Run(models.Model):
    run_id = models.CharField(max_length=128, unique=True)
    workflow = models.CharField(max_length=128)
    subject = models.CharField(max_length=256, blank=True)  # whom or what the run is about
    coded = models.BooleanField(default=False)  # a Python workflow asks for the steps
    input = ExactJSONField(null=True)
    request_hash = models.CharField(max_length=64)
    open = models.BooleanField(default=False)  # an outside agent may add steps
    test = models.BooleanField(default=False)  # left out of measures and alerts
    emptied = models.BooleanField(default=False)  # retention has dropped its payloads
    status = models.CharField(max_length=20, choices=RunStatus, default=RunStatus.RUNNING)
    expires_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    restored_at = models.DateTimeField(null=True)  # from a backup, after which it may have gone on

    # Work that runs elsewhere has a run for each failure that was reported of it.
    source = models.CharField(max_length=128, blank=True)
    task_id = models.CharField(max_length=256, blank=True)
    report_due_at = models.DateTimeField(null=True)

    # When a worker should next look: the next try, or the end of the lease or of the idle time.
    due_at = models.DateTimeField(null=True)
    lease = models.UUIDField(null=True)
    lane = models.CharField(max_length=128, blank=True)  # the provider that it queues for, if any
    waiting_since = models.DateTimeField(null=True)  # None while an open run is idle
    crashes = models.PositiveSmallIntegerField(default=0)  # leases lost since the last acceptance
    revision = models.PositiveIntegerField(default=0)  # counts an outside agent's changes

    class Meta:
        indexes = [
            Index(fields=["lane", "due_at"], condition=Q(due_at__isnull=False), name="run_claim"),
            Index(fields=["status", "id"], name="run_tabs"),
            Index(fields=["workflow"], name="run_workflow"),
            Index(fields=["subject"], condition=~Q(subject=""), name="run_subject"),
            Index(fields=["emptied", "ended_at"], condition=Q(due_at=None), name="run_retention"),
            Index(fields=["id"], condition=Q(test=True), name="run_tests"),
            Index(fields=["task_id"], condition=~Q(task_id=""), name="run_task"),
            Index(
                fields=["report_due_at"],
                condition=Q(report_due_at__isnull=False),
                name="run_report_due",
            ),
        ]
        constraints = [
            CheckConstraint(condition=Q(status__in=RunStatus.values), name="run_status"),
            UniqueConstraint(
                fields=["task_id", "source"], condition=~Q(task_id="") & LIVE, name="run_task_once"
            ),
            CheckConstraint(
                condition=Q(status__in=IN_PROGRESS, due_at__isnull=False, ended_at__isnull=True)
                | ~Q(status__in=IN_PROGRESS)
                & Q(due_at__isnull=True, lease__isnull=True, ended_at__isnull=False),
                name="run_is_due_or_ended",
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/runs/{self.run_id}/"

    @property
    def name(self) -> str:
        """The id that its owner knows it by."""
        return self.task_id or self.run_id

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class RemovedRun(models.Model):
    """Keeps the id taken, so that a late resubmission cannot repeat the run's effects."""

    run_id = models.CharField(max_length=128, primary_key=True)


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
    payload = ExactJSONField(null=True)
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
    live_until = models.DateTimeField(null=True)  # until when a lost worker may still send
    look_up_at = models.DateTimeField(null=True)
    closed_at = models.DateTimeField(null=True)
    undone_at = models.DateTimeField(null=True)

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
            # For the measures
            Index(fields=["created_at"], condition=Q(decided_at__isnull=False), name="step_made"),
            Index(fields=["closed_at"], condition=Q(closed_at__isnull=False), name="step_closed"),
            # For the foreign key's check when a step is removed
            Index(fields=["undoes"], condition=Q(undoes__isnull=False), name="step_undoes"),
        ]
        constraints = [
            UniqueConstraint(fields=["idempotency_key"], name="step_key"),
            UniqueConstraint(
                fields=["run", "step_id"], condition=Q(superseded=False), name="step_id_once"
            ),
            UniqueConstraint(fields=["run"], condition=Q(status="running"), name="step_one_call"),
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
    def had_effect(self) -> bool:
        return self.status == StepStatus.ACCEPTED and self.effect != "none"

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

    class Meta:
        ordering = ["number"]
        indexes = [
            Index(fields=["ended_at"], condition=Q(ended_at__isnull=False), name="attempt_ended")
        ]
        constraints = [
            UniqueConstraint(fields=["step", "number"], name="attempt_number"),
            CheckConstraint(
                condition=Q(ended_at__isnull=True, outcome="")
                | Q(ended_at__isnull=False, outcome__in=Outcome.values),
                name="attempt_ends_with_outcome",
            ),
        ]


class EventKind(models.TextChoices):
    VERDICT = "verdict", "Verdict"
    LATE_RESULT = "late_result", "Late result"
    LOOKUP = "lookup", "Look-up"
    REPORT = "report", "Report"
    SENT = "sent", "Taken by the provider"
    DELIVERED = "delivered", "Delivered"
    DEFERRED = "deferred", "Deferred"
    BOUNCED = "bounced", "Bounced"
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


class Provider(models.Model):
    """The state that all workers share about one provider."""

    name = models.CharField(max_length=128, primary_key=True)
    failures = models.PositiveIntegerField(default=0)  # transient ones, in a row
    open_until = models.DateTimeField(null=True)  # set from the breaker's opening to its closing
    trial_until = models.DateTimeField(null=True)
    next_call_at = models.DateTimeField(null=True)  # under a rate limit
    paused = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.name


class Heartbeat(models.Model):
    name = models.CharField(max_length=300, primary_key=True)
    role = models.CharField(max_length=20)  # "worker" or "scheduler"
    seen_at = models.DateTimeField()

"""Runs. Every change to a run or its steps is made with the run's row locked."""

from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.db.models.functions import Lower
from django.utils import timezone

from evidence.context.metadata import from_pairs, pair
from evidence.fields import ExactJSONField
from evidence.prefix import with_prefix
from evidence.values import digest


class RunKind(models.TextChoices):
    """Where a run's steps come from. `engine.kinds` and `deadletters.kinds` have a class each."""

    STEP_LIST = "step_list"  # they were all given at the start
    WORKFLOW = "workflow"  # a Python workflow asks for them
    OPEN = "open"  # an outside agent adds them, one by one
    GUARDED = "guarded"  # an outside agent holds it, and makes calls in its own process
    REPORTED = "reported"  # it ran elsewhere, and only its failure came here


class RunStatus(models.TextChoices):
    """Only `evidence.transitions.runs` writes it, and has the table of allowed moves."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    DISCARDED = "discarded"
    COMPENSATING = "compensating"
    COMPENSATED = "compensated"
    HANDED_BACK = "handed_back", "Handed back"  # to its source, which has not reported success


class StopReason(models.TextChoices):
    """Why a run stopped."""

    EXHAUSTED = "exhausted", "Retries used up"
    REJECTED = "rejected", "Refused by the provider"
    INVALID_ACTION = "invalid_action", "Invalid action"
    INVALID_OUTPUT = "invalid_output", "Invalid output"
    CIRCUIT_OPEN = "circuit_open", "Provider is down"
    UNKNOWN_OUTCOME = "unknown_outcome", "Outcome unknown"
    CRASHED = "crashed", "Process crashed"
    EXPIRED = "expired", "Deadline passed"
    WORKFLOW_ERROR = "workflow_error", "Workflow error"
    WORKFLOW_CHANGED = "workflow_changed", "Workflow changed"
    ABANDONED = "abandoned", "Abandoned by its agent"
    REPORTED = "reported", "Reported failure"
    DIVERGED = "diverged", "Asked again, differently"
    CANCELLED = "cancelled", "Cancelled"
    DECLINED = "declined", "Approval declined"


class Erased(models.TextChoices):
    """How much of a run went when a person was erased. Such a run never goes on."""

    WHOLE = "whole"  # it was theirs
    PART = "part"  # it named them


# Only a person's replay resumes a run that stopped for one of these.
SAID_NO = (StopReason.CANCELLED, StopReason.DECLINED)
# What people are told of a running run in which a step waits: see evidence.waiting
WAITING = "waiting"
IN_PROGRESS = (RunStatus.RUNNING, RunStatus.COMPENSATING)
# A run that is not over: it is under way, awaits a report, or has an open letter.
LIVE = Q(status__in=[*IN_PROGRESS, RunStatus.DEAD]) | Q(report_due_at__isnull=False)


class RunQuerySet(models.QuerySet["Run"]):
    """The ways to select runs that several modules share."""

    def reported(self) -> Self:
        """The tasks that ran elsewhere. PostgreSQL uses the index of task ids only if told this."""
        return self.exclude(task_id="")

    def not_reported(self) -> Self:
        """The runs that ran here, or under a guard."""
        return self.filter(task_id="")

    def lock(self) -> list[int]:
        """Lock these runs, and return their ids. All take them in one order, against deadlocks."""
        locked = self.order_by("pk").select_for_update(no_key=True)
        return list(locked.values_list("pk", flat=True))


class Run(models.Model):
    """One task of an agent, from its submission to its end."""

    run_id = models.CharField(max_length=128, unique=True)
    workflow = models.CharField(max_length=128)
    subject = models.CharField(max_length=256, blank=True)  # whom or what the run is about
    coded = models.BooleanField(default=False)  # a Python workflow asks for the steps
    version = models.CharField(max_length=64, blank=True, db_default="", default="")  # of that
    input = ExactJSONField(null=True)
    result = ExactJSONField(null=True)  # what its code returned
    addresses = ArrayField(models.TextField(), default=list, db_default=[])  # in the input
    metadata_pairs = ArrayField(models.TextField(), default=list, db_default=[])  # see `metadata`
    request_hash = models.CharField(max_length=64)
    open = models.BooleanField(default=False)  # an outside agent may add steps
    test = models.BooleanField(default=False)  # left out of measures and alerts
    emptied = models.BooleanField(default=False)  # retention has dropped its payloads
    erased = models.CharField(max_length=5, choices=Erased, blank=True, db_default="", default="")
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
    lane = models.CharField(max_length=160, blank=True)  # what it queues for: see evidence.lanes
    waiting_since = models.DateTimeField(null=True)  # None while an open run is idle
    crashes = models.PositiveSmallIntegerField(default=0)  # leases lost since the last acceptance
    revision = models.PositiveIntegerField(default=0)  # counts an outside agent's changes
    stopping = ExactJSONField(null=True)  # why it stops, once its calls in flight have ended

    # Its outside agent: see evidence.guard.holds
    guarded = models.BooleanField(default=False, db_default=False)
    hold = models.UUIDField(null=True)  # the latest, which may have lapsed
    held_until = models.DateTimeField(null=True)  # None unless it is held
    holder = models.CharField(max_length=128, blank=True, db_default="", default="")
    sensitive_tools = ExactJSONField(null=True)  # the names that its holder declared as such
    heard_at = models.DateTimeField(null=True)
    lapses = models.PositiveSmallIntegerField(default=0, db_default=0)  # since the last acceptance
    wanted_since = models.DateTimeField(null=True)  # it waits for an agent to take it up
    offered_until = models.DateTimeField(null=True)  # one agent has been told of that
    woken_at = models.DateTimeField(null=True)  # its source was last told of that
    wake_pause = models.DurationField(null=True)  # until it is told again

    objects = RunQuerySet.as_manager()

    class Meta:
        indexes = [
            Index(fields=["lane", "due_at"], condition=Q(due_at__isnull=False), name="run_claim"),
            Index(fields=["status", "id"], include=["workflow", "source"], name="run_counted"),
            Index(fields=["workflow"], name="run_workflow"),
            # Over all rows, since PostgreSQL keeps no statistics from a partial index
            Index(Lower("subject"), name="run_subject"),
            GinIndex(fields=["addresses"], condition=~Q(addresses=[]), name="run_addresses"),
            GinIndex(
                fields=["metadata_pairs"], condition=~Q(metadata_pairs=[]), name="run_metadata"
            ),
            Index(fields=["emptied", "ended_at"], condition=Q(due_at=None), name="run_retention"),
            Index(fields=["id"], condition=Q(test=True), name="run_tests"),
            Index(fields=["task_id"], condition=~Q(task_id=""), name="run_task"),
            Index(
                fields=["report_due_at"],
                condition=Q(report_due_at__isnull=False),
                name="run_report_due",
            ),
            Index(
                fields=["hold"],
                condition=Q(hold__isnull=False, ended_at__isnull=True),
                name="run_hold",
            ),
            Index(
                fields=["workflow", "wanted_since"],
                condition=Q(wanted_since__isnull=False),
                name="run_wanted",
            ),
            Index(fields=["id"], condition=Q(stopping__isnull=False), name="run_stopping"),
            # For the queue's measures, which must not read the runs that sleep or idle
            Index(
                fields=["waiting_since"],
                condition=Q(waiting_since__isnull=False),
                name="run_queued",
            ),
            # Likewise for the held runs: one that its agent has left to wait keeps its `hold`
            Index(fields=["held_until"], condition=Q(held_until__isnull=False), name="run_held"),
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
        """The run's page."""
        return with_prefix(f"/runs/{self.run_id}/")

    @property
    def name(self) -> str:
        """The id that its owner knows it by."""
        return self.task_id or self.run_id

    @property
    def metadata(self) -> dict[str, str]:
        """Stored as `name=value` pairs, of which PostgreSQL keeps an index and statistics."""
        return from_pairs(self.metadata_pairs)

    @metadata.setter
    def metadata(self, metadata: dict[str, str]) -> None:
        self.metadata_pairs = [pair(name, value) for name, value in metadata.items()]

    @property
    def kind(self) -> RunKind:
        """The one place that tells the kinds apart. A run that is closed is a list of steps."""
        if self.task_id:
            return RunKind.REPORTED
        if self.coded:
            return RunKind.WORKFLOW
        if self.guarded:
            return RunKind.GUARDED
        if self.open:
            return RunKind.OPEN
        return RunKind.STEP_LIST

    @property
    def goes_on(self) -> bool:
        """Whether it may take a further step of its task."""
        return self.status == RunStatus.RUNNING and not self.stopping

    @property
    def is_final(self) -> bool:
        """Whether it has a status from which no transition leads."""
        return self.status in (RunStatus.SUCCEEDED, RunStatus.COMPENSATED)

    @property
    def held(self) -> bool:
        """Whether an agent's process holds it, as far as Nixie has noticed."""
        return self.held_until is not None

    @property
    def waits(self) -> bool:
        """Whether one of its steps waits for an approval, a time or a signal."""
        return self.status == RunStatus.RUNNING and self.steps.filter(waiting=True).exists()

    @property
    def shown_status(self) -> str:
        """Its status as pages and the API give it."""
        if self.waits:
            return WAITING
        return self.status

    @property
    def cancelling(self) -> bool:
        """Whether it is cancelled, and still has a call in flight."""
        return self.stopping is not None and self.stopping["reason"] == StopReason.CANCELLED

    @property
    def expired(self) -> bool:
        """Whether its deadline has passed."""
        return self.expires_at is not None and self.expires_at <= timezone.now()


class RemovedRun(models.Model):
    """Keeps the id taken, so that a late resubmission cannot repeat the run's effects."""

    run_id = models.CharField(max_length=128, primary_key=True)

    @staticmethod
    def concealed(run_id: str) -> str:
        """What is stored in place of an id that named a person who was erased."""
        return f"sha256:{digest(run_id)}"

    @classmethod
    def among(cls, run_ids: list[str]) -> list[str]:
        """Those of these ids that are taken."""
        by_stored = {cls.concealed(run_id): run_id for run_id in run_ids}
        stored = cls.objects.filter(run_id__among=[*run_ids, *by_stored])
        return [by_stored.get(name, name) for name in stored.values_list("pk", flat=True)]

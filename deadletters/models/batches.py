"""Batches, and the rules that start them."""

from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.utils import timezone

from deadletters.models.letters import Letter
from evidence.access import Actor, Role
from evidence.fields import ExactJSONField
from evidence.models import StopReason
from evidence.prefix import with_prefix
from evidence.teams.owned import Owned


class BatchAction(models.TextChoices):
    """What can be done to a letter by plan."""

    REPLAY = "replay"
    COMPENSATE = "compensate"
    DISCARD = "discard"
    RESOLVE = "resolve"  # only in a batch, whose plans come from a provider's list


class BatchStatus(models.TextChoices):
    """Only `deadletters.batches.transitions` writes it, and has the table of allowed moves."""

    PREVIEW = "preview"
    AWAITING_APPROVAL = "awaiting_approval", "Awaiting approval"
    RUNNING = "running"
    PAUSED = "paused"
    HALTED = "halted"
    STOPPED = "stopped"
    DONE = "done"


UNENDED = (
    BatchStatus.AWAITING_APPROVAL,
    BatchStatus.RUNNING,
    BatchStatus.PAUSED,
    BatchStatus.HALTED,
)


class Ending(models.TextChoices):
    """How a batch ended, where its status alone would mislead."""

    DECLINED = "declined"  # a request, by a second operator
    WITHDRAWN = "withdrawn"  # a request, by its owner
    FAILURES = "failures", "Ended with failures"
    DOUBT = "doubt", "Ended with doubt"
    ALL_SKIPPED = "all_skipped", "Nothing done"


class Batch(models.Model):
    """One action on a frozen set of letters. A request for approval is a batch, even of one."""

    action = models.CharField(max_length=20, choices=BatchAction)
    status = models.CharField(max_length=20, choices=BatchStatus, default=BatchStatus.PREVIEW)
    ending = models.CharField(max_length=20, choices=Ending, blank=True, db_default="", default="")
    scope = models.TextField()  # how the letters were chosen, in words
    single = models.BooleanField(db_default=False, default=False)  # asked for on its one letter
    options = ExactJSONField(default=dict)
    totals = ExactJSONField(default=dict)  # see batches.totals
    work = ExactJSONField(null=True)  # each `workflow` and `source` that its letters have
    reason = models.TextField(blank=True)
    rate = models.FloatField()  # letters a second, at most
    owner = models.CharField(max_length=160)
    owner_user_id = models.BigIntegerField(null=True)
    rule_id = models.BigIntegerField(null=True)  # no foreign key: the cap outlives a rule
    trial = models.BooleanField(default=False, db_default=False)  # a rule tests a provider with it
    approved_by = models.CharField(max_length=160, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    wave = models.PositiveIntegerField(default=1)
    wave_size = models.PositiveIntegerField(default=1)
    next_at = models.DateTimeField(default=timezone.now)  # under the rate
    halt_reason = models.TextField(blank=True)

    class Meta:
        verbose_name_plural = "batches"
        indexes = [Index(fields=["status"], name="batch_by_status")]
        constraints = [
            CheckConstraint(condition=Q(status__in=BatchStatus.values), name="batch_status"),
            CheckConstraint(
                condition=~Q(approved_by=models.F("owner")), name="batch_second_person"
            ),
        ]

    def __str__(self) -> str:
        return f"batch {self.pk}"

    def get_absolute_url(self) -> str:
        """Its page."""
        return with_prefix(f"/batches/{self.pk}/")

    @property
    def audit_target(self) -> str:
        """What audit entries know it by. They are never rewritten, so this is fixed."""
        return f"batch {self.pk}"

    @property
    def state(self) -> str:
        """What a person is shown: its ending, or else its status."""
        return self.ending or self.status

    @property
    def state_in_words(self) -> str:
        """The label of its `state`."""
        return self.get_ending_display() or self.get_status_display()

    def actor(self) -> Actor:
        """Its owner, acting through it."""
        return Actor(self.owner, Role.OPERATOR, self.audit_target, self.owner_user_id)


class ItemState(models.TextChoices):
    """What has become of one letter in a batch."""

    WAITING = "waiting"
    STARTED = "started", "In progress"
    SUCCEEDED = "succeeded"
    HANDED_BACK = "handed_back", "Handed back"  # to a source that promises no report
    RUN_WAITS = "run_waits", "Reached a wait"  # for an approval, a time or a signal
    FAILED = "failed", "Failed again"
    DOUBT = "doubt", "In doubt"
    HELD = "held", "Held back"  # by the preview
    SKIPPED = "skipped"  # it changed after the preview
    STOPPED = "stopped", "Not started"


class BatchItem(models.Model):
    """One letter in a batch, with the plan that was previewed for it."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="items", db_index=False)
    letter = models.ForeignKey(Letter, models.CASCADE, related_name="batch_items")
    plan_hash = models.CharField(max_length=64)
    state = models.CharField(max_length=20, choices=ItemState)
    wave = models.PositiveIntegerField(default=0)
    blocker: Any = ExactJSONField(null=True)  # why it was held back or skipped
    verdicts = ExactJSONField(null=True)  # in a batch that settles doubt; see `plans.Verdict`
    refusal = models.TextField(blank=True)  # of a skipped one, as it was worded then

    class Meta:
        indexes = [
            Index(fields=["batch", "state", "id"], name="item_progress"),
            Index(fields=["batch", "wave"], name="item_wave"),
            Index(fields=["batch"], condition=Q(state="started"), name="item_in_progress"),
        ]
        constraints = [UniqueConstraint(fields=["batch", "letter"], name="item_once")]


class Condition(models.TextChoices):
    """What a rule waits for."""

    RECOVERED = "recovered", "The provider has recovered"
    DELAY = "delay", "The delay has passed"
    EXPIRED = "expired", "The run has expired"


class Rule(Owned):
    """Starts batches by itself. A blank field matches anything."""

    name = models.CharField(max_length=100, unique=True)
    enabled = models.BooleanField(default=False)
    version = models.PositiveIntegerField(default=1)  # switching on binds to what was shown
    owner_user_id = models.BigIntegerField(null=True)  # who switched it on

    workflow = models.CharField(max_length=128, blank=True)
    tool = models.CharField(max_length=128, blank=True)
    provider = models.CharField(max_length=128, blank=True)
    reason = models.CharField(max_length=32, choices=StopReason, blank=True)
    error_code = models.CharField(max_length=128, blank=True)
    max_age = models.DurationField(null=True, blank=True)

    condition = models.CharField(max_length=20, choices=Condition, default=Condition.RECOVERED)
    delay = models.DurationField(null=True, blank=True)  # since the letter was written
    action = models.CharField(
        max_length=20,
        choices=[(BatchAction.REPLAY, "Replay"), (BatchAction.DISCARD, "Discard")],
        default=BatchAction.REPLAY,
    )
    cap = models.PositiveSmallIntegerField(  # replays of one run, by all rules together
        default=5, validators=[MinValueValidator(1), MaxValueValidator(20)]
    )

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"rule {self.pk}"

    def get_absolute_url(self) -> str:
        """Its page."""
        return with_prefix(f"/rules/{self.pk}/")

    @property
    def audit_target(self) -> str:
        """What audit entries know it by. They are never rewritten, so this is fixed."""
        return f"rule {self.pk}"

    def actor(self) -> Actor:
        """Whoever switched it on answers for it, and so cannot approve its requests."""
        return Actor(f"{self.name} (rule)", Role.OPERATOR, self.audit_target, self.owner_user_id)

"""A letter changes only while its run's row is locked."""

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.utils import timezone

from evidence.access import Actor, Role
from evidence.fields import ExactJSONField
from evidence.models import Reason, Run, Step


class LetterStatus(models.TextChoices):
    PENDING_REVIEW = "pending_review", "To review"
    COMPENSATING = "compensating"
    REPLAYED = "replayed"
    RESOLVED = "resolved"
    COMPENSATED = "compensated"
    DISCARDED = "discarded"


class Stage(models.TextChoices):
    LLM_CALL = "llm_call", "Model call"
    TOOL_CALL = "tool_call", "Tool call"
    VALIDATION = "validation"
    UNKNOWN = "unknown"


OPEN = (LetterStatus.PENDING_REVIEW, LetterStatus.COMPENSATING)


class Claimable(models.Model):
    claimed_by = models.CharField(max_length=160, blank=True)
    claimed_until = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    @property
    def holder(self) -> str:
        """Who has a claim that has not lapsed."""
        return self.claimed_by if self.claimed_until and self.claimed_until > timezone.now() else ""


class Cause(Claimable):
    """Letters with the same workflow, tool and error."""

    fingerprint = models.CharField(max_length=64, unique=True)
    workflow = models.CharField(max_length=128)
    tool = models.CharField(max_length=128, blank=True)
    provider = models.CharField(max_length=128, blank=True)
    reason = models.CharField(max_length=32, choices=Reason)
    error_code = models.CharField(max_length=128, blank=True)
    pattern = models.TextField(blank=True)  # the message without its ids, numbers and addresses
    test = models.BooleanField(default=False)  # test runs have causes of their own
    alerted = models.BooleanField(default=False)  # it is no longer new
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"cause {self.pk}"

    def get_absolute_url(self) -> str:
        return f"/causes/{self.pk}/"

    @property
    def place(self) -> str:
        return " › ".join(filter(None, [self.workflow, self.tool or self.provider]))

    @property
    def title(self) -> str:
        return " in ".join(filter(None, [self.get_reason_display(), self.place]))


class Letter(Claimable):
    run = models.ForeignKey(Run, models.PROTECT, related_name="letters")
    previous = models.OneToOneField("self", models.PROTECT, null=True, related_name="next")
    cause = models.ForeignKey(Cause, models.PROTECT, related_name="letters", db_index=False)
    status = models.CharField(
        max_length=20, choices=LetterStatus, default=LetterStatus.PENDING_REVIEW
    )
    version = models.PositiveIntegerField(default=1)  # grows with each change, to catch stale tabs
    created_at = models.DateTimeField(default=timezone.now)
    arrived_at = models.DateTimeField(default=timezone.now)  # later, if it came from elsewhere
    settled_at = models.DateTimeField(null=True)

    # The failure
    step = models.ForeignKey(Step, models.PROTECT, null=True, related_name="+")
    reason = models.CharField(max_length=32, choices=Reason)
    stage = models.CharField(max_length=20, choices=Stage)
    error_code = models.CharField(max_length=128, blank=True)
    error_message = models.TextField(blank=True)
    traceback = models.TextField(blank=True)
    retry_count = models.PositiveIntegerField(default=0)
    compensation_error = models.TextField(blank=True)
    payload_problem = models.TextField(blank=True)  # why its reporter could not give it whole
    rule_replays = models.PositiveSmallIntegerField(default=0)  # of this and earlier letters

    # The trace, kept up to date while the letter is open
    completed_steps = ExactJSONField(default=list)
    trace_known = models.BooleanField(default=True)  # if not, more steps may have been completed
    last_checkpoint = models.CharField(max_length=128, blank=True)
    effects = models.PositiveIntegerField(default=0)  # accepted, and not undone
    doubt = models.BooleanField(default=False)

    class Meta:
        indexes = [
            Index(fields=["status", "id"], name="letter_tabs"),
            Index(fields=["cause", "status", "id"], name="letter_by_cause"),
            Index(fields=["cause", "created_at"], name="letter_seen"),
            Index(fields=["reason", "status"], name="letter_reason"),
            Index(fields=["stage", "status"], name="letter_stage"),
            Index(fields=["status"], condition=Q(doubt=True), name="letter_doubt"),
            Index(fields=["status"], condition=Q(effects=0), name="letter_no_effects"),
            Index(fields=["created_at"], name="letter_created"),
            Index(fields=["created_at"], condition=Q(status__in=OPEN), name="letter_waiting"),
            Index(fields=["arrived_at"], name="letter_arrived"),
            Index(fields=["settled_at"], name="letter_settled"),
        ]
        constraints = [
            UniqueConstraint(fields=["run"], condition=Q(status__in=OPEN), name="letter_one_open"),
            CheckConstraint(condition=Q(status__in=LetterStatus.values), name="letter_status"),
            CheckConstraint(
                condition=Q(status__in=OPEN, settled_at__isnull=True)
                | ~Q(status__in=OPEN) & Q(settled_at__isnull=False),
                name="letter_is_open_or_settled",
            ),
        ]

    def __str__(self) -> str:
        return f"letter {self.pk}"

    def get_absolute_url(self) -> str:
        return f"/dead-letters/{self.pk}/"

    @property
    def pending(self) -> bool:
        return self.status == LetterStatus.PENDING_REVIEW

    @property
    def held_by(self) -> str:
        """Who has claimed this letter, or its whole cause."""
        return (self.holder or self.cause.holder) if self.status in OPEN else ""


class Note(models.Model):
    letter = models.ForeignKey(Letter, models.CASCADE, null=True, related_name="notes")
    cause = models.ForeignKey(Cause, models.CASCADE, null=True, related_name="notes")
    author = models.CharField(max_length=160)
    text = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        constraints = [
            CheckConstraint(
                condition=Q(letter__isnull=True) ^ Q(cause__isnull=True),
                name="note_has_one_subject",
            )
        ]


class BatchAction(models.TextChoices):
    REPLAY = "replay"
    COMPENSATE = "compensate"
    DISCARD = "discard"


class BatchStatus(models.TextChoices):
    PREVIEW = "preview"
    AWAITING_APPROVAL = "awaiting_approval", "Awaiting approval"
    RUNNING = "running"
    PAUSED = "paused"
    HALTED = "halted"
    STOPPED = "stopped"
    DONE = "done"


class Batch(models.Model):
    """One action on a frozen set of letters. A request for approval is a batch, even of one."""

    action = models.CharField(max_length=20, choices=BatchAction)
    status = models.CharField(max_length=20, choices=BatchStatus, default=BatchStatus.PREVIEW)
    scope = models.TextField()  # how the letters were chosen, in words
    options = ExactJSONField(default=dict)
    totals = ExactJSONField(default=dict)
    reason = models.TextField(blank=True)
    rate = models.FloatField()  # letters a second, at most
    owner = models.CharField(max_length=160)
    owner_user_id = models.BigIntegerField(null=True)
    rule_id = models.BigIntegerField(null=True)  # no foreign key: the cap outlives a rule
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
        return f"/batches/{self.pk}/"

    def actor(self) -> Actor:
        return Actor(self.owner, Role.OPERATOR, str(self), self.owner_user_id)


class ItemState(models.TextChoices):
    WAITING = "waiting"
    STARTED = "started", "In progress"
    SUCCEEDED = "succeeded"
    HANDED_BACK = "handed_back", "Handed back"  # to a source that promises no report
    FAILED = "failed", "Failed again"
    DOUBT = "doubt", "In doubt"
    HELD = "held", "Held back"  # by the preview
    SKIPPED = "skipped"  # it changed after the preview
    STOPPED = "stopped", "Not started"


class BatchItem(models.Model):
    batch = models.ForeignKey(Batch, models.CASCADE, related_name="items", db_index=False)
    letter = models.ForeignKey(Letter, models.CASCADE, related_name="batch_items")
    plan_hash = models.CharField(max_length=64)
    state = models.CharField(max_length=20, choices=ItemState)
    wave = models.PositiveIntegerField(default=0)
    note = models.TextField(blank=True)

    class Meta:
        indexes = [
            Index(fields=["batch", "state", "id"], name="item_progress"),
            Index(fields=["batch", "wave"], name="item_wave"),
            Index(fields=["batch"], condition=Q(state="started"), name="item_in_progress"),
        ]
        constraints = [UniqueConstraint(fields=["batch", "letter"], name="item_once")]


class Condition(models.TextChoices):
    RECOVERED = "recovered", "The provider has recovered"
    DELAY = "delay", "The delay has passed"
    EXPIRED = "expired", "The run has expired"


class Rule(models.Model):
    """Starts batches by itself. A blank field matches anything."""

    name = models.CharField(max_length=100, unique=True)
    enabled = models.BooleanField(default=False)
    version = models.PositiveIntegerField(default=1)  # switching on binds to what was shown
    owner_user_id = models.BigIntegerField(null=True)  # who switched it on

    workflow = models.CharField(max_length=128, blank=True)
    tool = models.CharField(max_length=128, blank=True)
    provider = models.CharField(max_length=128, blank=True)
    reason = models.CharField(max_length=32, choices=Reason, blank=True)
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
        return f"/rules/{self.pk}/"

    def actor(self) -> Actor:
        """Whoever switched it on answers for it, and so cannot approve its requests."""
        return Actor(f"{self.name} (rule)", Role.OPERATOR, str(self), self.owner_user_id)


class AuditEntry(models.Model):
    """Append-only, by trigger. It names what it is about, with no foreign key and no payload."""

    id = models.BigIntegerField(primary_key=True)  # 1, 2, 3 … without gaps
    at = models.DateTimeField(db_index=True)
    actor = models.CharField(max_length=160)
    via = models.CharField(max_length=160)
    action = models.CharField(max_length=40)
    target = models.CharField(max_length=200)  # "letter 12", "batch 3", "user ana"
    run_id = models.CharField(max_length=128, blank=True)
    reason = models.TextField(blank=True)
    detail = ExactJSONField(default=dict)
    hash = models.CharField(max_length=64)  # of this entry and the hash before it

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [
            Index(fields=["target"], name="audit_target"),
            Index(fields=["run_id"], name="audit_run"),
            Index(fields=["actor"], name="audit_actor"),
            Index(fields=["via"], name="audit_via"),
            Index(fields=["action"], opclasses=["varchar_pattern_ops"], name="audit_action"),
        ]

    def __str__(self) -> str:
        return f"entry {self.pk}"

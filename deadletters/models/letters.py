"""Letters, their causes and notes. A letter changes only while its run's row is locked."""

from django.db import models
from django.db.models import CheckConstraint, Index, Q, UniqueConstraint
from django.utils import timezone

from evidence.fields import ExactJSONField
from evidence.models import SAID_NO, Run, Step, StopReason
from evidence.prefix import with_prefix


class LetterStatus(models.TextChoices):
    """Only `deadletters.transitions` writes it, and has the table of allowed moves."""

    PENDING_REVIEW = "pending_review", "To review"
    COMPENSATING = "compensating"
    REPLAYED = "replayed"
    RESOLVED = "resolved"
    COMPENSATED = "compensated"
    DISCARDED = "discarded"


class Stage(models.TextChoices):
    """Where in its work a run failed."""

    LLM_CALL = "llm_call", "Model call"
    TOOL_CALL = "tool_call", "Tool call"
    VALIDATION = "validation"
    UNKNOWN = "unknown"


OPEN = (LetterStatus.PENDING_REVIEW, LetterStatus.COMPENSATING)


class Claimable(models.Model):
    """Something that one operator may say they are working on."""

    claimed_by = models.CharField(max_length=160, blank=True)
    claimed_until = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    @property
    def own_claimant(self) -> str:
        """Who has a claim on this very row that has not lapsed."""
        if self.claimed_until and self.claimed_until > timezone.now():
            return self.claimed_by
        return ""


class Cause(Claimable):
    """Letters with the same workflow, tool and error."""

    fingerprint = models.CharField(max_length=64, unique=True)
    workflow = models.CharField(max_length=128)
    source = models.CharField(max_length=128, blank=True, db_default="", default="")  # as its runs'
    tool = models.CharField(max_length=128, blank=True)
    provider = models.CharField(max_length=128, blank=True)
    reason = models.CharField(max_length=32, choices=StopReason)
    error_code = models.CharField(max_length=128, blank=True)
    pattern = models.TextField(blank=True)  # the message without its ids, numbers and addresses
    test = models.BooleanField(default=False)  # test runs have causes of their own
    owner = models.CharField(max_length=160, blank=True, db_default="", default="")
    ticket = models.TextField(blank=True, db_default="", default="")  # a web address
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"cause {self.pk}"

    def get_absolute_url(self) -> str:
        """Its page."""
        return with_prefix(f"/causes/{self.pk}/")

    @property
    def audit_target(self) -> str:
        """What audit entries know it by. They are never rewritten, so this is fixed."""
        return f"cause {self.pk}"

    @property
    def place(self) -> str:
        """The workflow and the tool, in words."""
        return " › ".join(filter(None, [self.workflow, self.tool or self.provider]))

    @property
    def title(self) -> str:
        """What went wrong and where, in words."""
        return " in ".join(filter(None, [self.get_reason_display(), self.place]))


class Letter(Claimable):
    """One stop of one run, and what became of it."""

    AUDIT_PREFIX = "letter "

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
    reason = models.CharField(max_length=32, choices=StopReason)
    stage = models.CharField(max_length=20, choices=Stage)
    error_code = models.CharField(max_length=128, blank=True)
    error_message = models.TextField(blank=True)
    traceback = models.TextField(blank=True)
    # The stored step that its workflow's code no longer asked for
    differs_at = models.CharField(max_length=100, blank=True, db_default="", default="")
    difference = models.TextField(blank=True, db_default="", default="")  # the lines of a diff
    keepable = ExactJSONField(null=True)  # the ids of the finished steps, if only those differ
    retry_count = models.PositiveIntegerField(default=0)
    compensation_error = models.TextField(blank=True)
    payload_problem = models.TextField(blank=True)  # why its reporter could not give it whole
    rule_replays = models.PositiveSmallIntegerField(default=0)  # of this and earlier letters
    rule_trials = models.PositiveIntegerField(default=0, db_default=0)  # likewise; not capped

    # The trace, kept up to date while the letter is open
    completed_steps = ExactJSONField(default=list)
    trace_known = models.BooleanField(default=True)  # if not, more steps may have been completed
    last_checkpoint = models.CharField(max_length=128, blank=True)
    effects = models.PositiveIntegerField(default=0)  # accepted, and not undone
    # Of a letter from elsewhere, where its completed steps are not just the effects that stand.
    # Lists of names, under "read_steps", "undone_steps" and "earlier_effects"; and under
    # "details", what its record said of each effect.
    effect_trace = ExactJSONField(null=True)
    doubt = models.BooleanField(default=False)

    class Meta:
        indexes = [
            Index(fields=["status", "id"], name="letter_tabs"),
            Index(fields=["cause", "status", "id"], name="letter_by_cause"),
            # With the cause in an index, a team's letters are counted without being read.
            Index(fields=["status", "cause"], name="letter_counted"),
            Index(fields=["reason", "status", "cause"], name="letter_by_reason"),
            Index(fields=["stage", "status", "cause"], name="letter_by_stage"),
            Index(fields=["status"], condition=Q(doubt=True), name="letter_doubt"),
            Index(fields=["status"], condition=Q(effects=0), name="letter_no_effects"),
            Index(fields=["status", "cause"], condition=Q(effects__gt=0), name="letter_effects"),
            Index(
                fields=["status"], condition=~Q(compensation_error=""), name="letter_undo_failed"
            ),
            Index(fields=["cause", "created_at"], name="letter_seen"),
            Index(fields=["created_at"], name="letter_created"),
            Index(fields=["created_at"], condition=Q(status__in=OPEN), name="letter_waiting"),
            Index(fields=["arrived_at", "cause"], name="letter_came_in"),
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
        """Its page."""
        return with_prefix(f"/dead-letters/{self.pk}/")

    @property
    def audit_target(self) -> str:
        """What audit entries know it by. They are never rewritten, so this is fixed."""
        return f"{self.AUDIT_PREFIX}{self.pk}"

    @property
    def pending(self) -> bool:
        """Whether it waits for a person."""
        return self.status == LetterStatus.PENDING_REVIEW

    @property
    def compensation_in_doubt(self) -> bool:
        """Whether its compensation stopped, and nobody knows yet if that was a failure."""
        return bool(self.compensation_error) and self.doubt

    def traced(self, kind: str) -> list[str]:
        """The names of one kind in its `effect_trace`."""
        return (self.effect_trace or {}).get(kind, [])

    def standing_among(self, completed: list[str]) -> list[str]:
        """The names of the effects that stand, for steps that were completed elsewhere."""
        without = {*self.traced("read_steps"), *self.traced("undone_steps")}
        return self.traced("earlier_effects") + [name for name in completed if name not in without]

    @property
    def said_no(self) -> bool:
        """Whether its run was cancelled or declined, so that only a person's replay resumes it."""
        return self.reason in SAID_NO

    @property
    def diverged(self) -> bool:
        """Whether its run stopped at a call that may be an earlier one reworded."""
        return self.reason == StopReason.DIVERGED

    @property
    def claimant(self) -> str:
        """Who has claimed this open letter, or its whole cause."""
        if self.status not in OPEN:
            return ""
        return self.own_claimant or self.cause.own_claimant


class Note(models.Model):
    """What an operator wrote on a letter or a cause."""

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

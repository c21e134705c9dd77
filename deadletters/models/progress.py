"""How far the tasks have come that are running elsewhere."""

from django.db import models
from django.db.models import Index, Q

from deadletters.models.letters import Letter
from evidence.fields import ExactJSONField


class ProgressStatus(models.TextChoices):
    """What became of a task's latest try."""

    RUNNING = "running"
    LOST = "lost"  # its process is gone, or has gone silent
    RETRIED = "retried"
    SUCCEEDED = "succeeded"
    IGNORED = "ignored"  # it ended on purpose, neither as a success nor as a failure
    FAILED = "failed"


class TaskProgress(models.Model):
    """One task as it was sent, over all its retries and deliveries. It is no run until it fails."""

    id = models.CharField(max_length=64, primary_key=True)
    status = models.CharField(max_length=20, choices=ProgressStatus)
    holder = models.CharField(max_length=64)  # the one try that may take steps
    heard_at = models.DateTimeField()
    heard_by = models.IntegerField(null=True)  # PostgreSQL's id of the connection that noted it
    missed_at = models.DateTimeField(null=True)  # when its silence was first noticed
    retries = models.PositiveIntegerField(default=0)
    revision = models.PositiveIntegerField(default=0)  # of the trace
    message_id = models.CharField(max_length=64, blank=True)  # of its first try, if it has one
    key = models.CharField(max_length=128, blank=True)  # of the replay or the undo that it is
    comes_back = models.BooleanField(default=False)  # its broker delivers it again if it is lost
    trace = ExactJSONField(default=dict)  # a record's `executionTrace`
    record = ExactJSONField(null=True)  # the rest of it, for as long as it may be lost
    letter = models.ForeignKey(Letter, models.SET_NULL, null=True, related_name="+")

    class Meta:
        indexes = [
            Index(fields=["holder"], condition=Q(record__isnull=False), name="progress_open"),
            Index(fields=["heard_at"], name="progress_heard"),
        ]

    def __str__(self) -> str:
        return f"progress {self.pk}"

    @property
    def has_ended(self) -> bool:
        """Whether its holder has said how the try ended."""
        return self.status not in (ProgressStatus.RUNNING, ProgressStatus.LOST)

    @property
    def has_doubt(self) -> bool:
        """Whether a step was begun and not finished."""
        return bool(self.trace.get("unknownSteps"))

    def drop_content(self) -> None:
        """It can no longer be lost. Only a retry still needs what its steps returned."""
        self.record = None
        if self.status != ProgressStatus.RETRIED:
            self.trace.pop("stepResults", None)

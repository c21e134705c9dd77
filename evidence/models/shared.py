"""What the processes of one deployment share."""

from datetime import datetime

from django.contrib.postgres.fields import ArrayField
from django.db import models


class Provider(models.Model):
    """The state that all workers share about one provider, or about a workflow's pause."""

    name = models.CharField(max_length=160, primary_key=True)
    failures = models.PositiveIntegerField(default=0)  # transient ones, in a row
    open_until = models.DateTimeField(null=True)  # set from the breaker's opening to its closing
    trial_until = models.DateTimeField(null=True)
    next_call_at = models.DateTimeField(null=True)  # under a rate limit
    paused = models.BooleanField(default=False)
    resumed_at = models.DateTimeField(null=True)  # if its breaker was open at the last resume
    declared = models.BooleanField(default=False, db_default=False)  # by an agent, for its tool

    def __str__(self) -> str:
        return self.name

    def is_barred(self, now: datetime) -> bool:
        """Whether its breaker is open, and it is too early for a trial."""
        return self.open_until is not None and self.open_until > now

    def is_on_trial(self, now: datetime) -> bool:
        """Whether one call is testing if its breaker may close."""
        return self.trial_until is not None and self.trial_until > now


class Heartbeat(models.Model):
    """When a worker or a scheduler was last alive."""

    name = models.CharField(max_length=300, primary_key=True)
    role = models.CharField(max_length=20)  # "worker" or "scheduler"
    seen_at = models.DateTimeField()
    # What a worker is limited to. None stands for all.
    tools = ArrayField(models.TextField(), null=True)
    workflows = ArrayField(models.TextField(), null=True)
    # What a worker's configuration has, as the names of lanes: see evidence.lanes
    knows = ArrayField(models.TextField(), default=list, db_default=[])

    def calls(self, tool: str) -> bool:
        """Whether this worker calls that tool."""
        return self.tools is None or tool in self.tools

    def takes(self, workflow: str) -> bool:
        """Whether this worker takes runs of that workflow."""
        return self.workflows is None or workflow in self.workflows

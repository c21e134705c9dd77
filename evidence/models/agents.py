"""What is kept about agents that run in their own process."""

from django.db import models
from django.db.models import UniqueConstraint
from django.utils import timezone

from evidence.fields import ExactJSONField
from evidence.models.runs import Run
from evidence.models.steps import Step


class ServingAgent(models.Model):
    """A process that takes up the runs of one workflow."""

    process = models.UUIDField()
    name = models.CharField(max_length=128)
    workflow = models.CharField(max_length=128)
    seen_at = models.DateTimeField()
    until = models.DateTimeField()  # when it counts as gone, unless it is heard again

    class Meta:
        constraints = [UniqueConstraint(fields=["process", "workflow"], name="agent_serves_once")]


class DivergenceVerdict(models.TextChoices):
    """A person's word on a call that may be an earlier one in other words."""

    SAME = "same", "The same call"
    NEW = "new", "A new call"


class Divergence(models.Model):
    """A resumed run asked for a new call, while an earlier effect of that tool was unmet."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="divergences")
    tool = models.CharField(max_length=128)
    payload = ExactJSONField(null=True)  # what was asked for
    created_at = models.DateTimeField(default=timezone.now)
    verdict = models.CharField(max_length=10, choices=DivergenceVerdict, blank=True)
    # The step that answers the call: the earlier one or, once it has been made, the new one.
    step = models.ForeignKey(Step, models.CASCADE, null=True, related_name="+")
    asked_as = models.CharField(max_length=64, blank=True)  # the call that it binds, in this hold

    class Meta:
        ordering = ["id"]

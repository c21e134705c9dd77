"""The totals of what models cost. They outlive the runs, and name no person."""

from django.db import models
from django.db.models import UniqueConstraint

from deadletters.models import Spent

FOR_GOOD = 0  # in place of a grain: one total of all time


class PromptRollup(Spent):
    """A stretch of the calls with one model, prompt version and outcome."""

    grain = models.PositiveIntegerField()  # its length in seconds
    start = models.DateTimeField()
    workflow = models.CharField(max_length=128)
    provider = models.CharField(max_length=128, blank=True)
    model = models.CharField(max_length=128, blank=True)
    prompt_version = models.CharField(max_length=128, blank=True)
    outcome = models.CharField(max_length=20)
    runs = models.BigIntegerField(default=0)  # whose first such call is among these
    failed_runs = models.BigIntegerField(default=0)  # those of them that have failed since
    sample_data = models.BooleanField(default=False)  # made up, and labelled so in charts

    class Meta:
        constraints = [
            UniqueConstraint(
                fields=[
                    "grain",
                    "start",
                    "workflow",
                    "provider",
                    "model",
                    "prompt_version",
                    "outcome",
                    "sample_data",
                ],
                name="prompt_rollup_cell",
            )
        ]


class CauseRollup(Spent):
    """A stretch of the failures of one cause, and what their runs had spent until then."""

    grain = models.PositiveIntegerField()
    start = models.DateTimeField()
    workflow = models.CharField(max_length=128)
    provider = models.CharField(max_length=128, blank=True)  # the cause's
    cause = models.BigIntegerField()  # 0 for all that did not get a row of their own
    letters = models.BigIntegerField(default=0)
    sample_data = models.BooleanField(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["cause"], condition=models.Q(grain=FOR_GOOD), name="cause_total")
        ]
        constraints = [
            UniqueConstraint(
                fields=["grain", "start", "workflow", "provider", "cause", "sample_data"],
                name="cause_rollup_cell",
            )
        ]


class CostWatermark(models.Model):
    """One row, which says how far the calls have been priced."""

    until = models.DateTimeField()  # calls that ended, and letters that came, before it
    older_runs = models.BigIntegerField()  # runs up to this id came before, and are still to do
    prices = models.CharField(max_length=64, default="", db_default="")  # a digest of `[prices]`
    # Calls up to this id may have a price by those, and are still to look at.
    older_calls = models.BigIntegerField(default=0, db_default=0)

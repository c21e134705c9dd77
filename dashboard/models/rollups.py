"""The figures behind the charts."""

from django.db import models
from django.db.models import UniqueConstraint

from evidence.fields import ExactJSONField


class Rollup(models.Model):
    """A stretch of one measure. Charts read these, so their cost does not grow with history."""

    measure = models.CharField(max_length=40)
    grain = models.PositiveIntegerField()  # its length in seconds
    start = models.DateTimeField()
    workflow = models.CharField(max_length=128, blank=True)
    source = models.CharField(max_length=128, blank=True, db_default="", default="")
    provider = models.CharField(max_length=128, blank=True)
    line = models.CharField(max_length=300, blank=True)
    count = models.BigIntegerField(default=0)  # how many things were measured
    total = models.FloatField(default=0)  # the sum of their values
    peak = models.FloatField(default=0)  # the largest
    waits = ExactJSONField(null=True)  # of the queue: the runs that had waited longest
    sample_data = models.BooleanField(default=False)  # made up, and labelled so in charts

    class Meta:
        constraints = [
            UniqueConstraint(
                fields=["grain", "measure", "start", "workflow", "source", "provider", "line"],
                name="rollup_cell",
            )
        ]


class Watermark(models.Model):
    """One row. What happened before `until` has been rolled up, once."""

    until = models.DateTimeField()

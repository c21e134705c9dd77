"""What each call of a model used and cost."""

from django.db import models
from django.db.models import Index, Q

from evidence.models import Run


class CallOutcome(models.TextChoices):
    """What a model's call came to."""

    ANSWERED = "answered"
    INVALID = "invalid_output", "Invalid output"  # it answered, and the answer was of no use
    FAILED = "failed"


class Spent(models.Model):
    """The columns that add up, from one call to any total. `Spend` has the same names."""

    calls = models.BigIntegerField(default=0)
    no_usage = models.BigIntegerField(default=0)  # calls that may have run, and gave no tokens
    no_price = models.BigIntegerField(default=0)  # calls with tokens whose price is not known
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cache_read_tokens = models.BigIntegerField(default=0)  # a part of the input
    cache_write_tokens = models.BigIntegerField(default=0)  # likewise
    reasoning_tokens = models.BigIntegerField(default=0)  # a part of the output
    known_usd = models.FloatField(default=0)  # of the calls that have both tokens and a price

    class Meta:
        abstract = True


class ModelCall(Spent):
    """One attempt of a model's step. The scheduler writes it, and a known price then stays."""

    id = models.BigIntegerField(primary_key=True)  # the attempt's
    # Without a constraint, so that writing it takes no lock on a run that is at work.
    run = models.ForeignKey(Run, models.CASCADE, related_name="model_calls", db_constraint=False)
    at = models.DateTimeField()  # when it began
    workflow = models.CharField(max_length=128)
    provider = models.CharField(max_length=128, blank=True)
    tool = models.CharField(max_length=128)
    model = models.CharField(max_length=128, blank=True)  # as it was asked for
    prompt_version = models.CharField(max_length=128, blank=True)
    outcome = models.CharField(max_length=20, choices=CallOutcome)

    # How the rollups count it: see dashboard.costs.accounting
    first = models.BooleanField(default=False)  # of its run, with this model and prompt
    model_kept = models.BooleanField(default=True)  # or else it is among the "others"
    prompt_kept = models.BooleanField(default=True)
    stopped_by = models.BigIntegerField(null=True)  # the cause of its run's next failure

    class Meta:
        indexes = [
            Index(fields=["at"], name="model_call_time"),
            Index(
                fields=["workflow", "tool", "id"], condition=Q(no_usage=0), name="model_call_usual"
            ),
        ]

"""How many letters are to review, at the same cost however many there are.

Triggers on the letters keep the tallies, in the transaction of each change. Each change adds a row
for its cause, and folds into it the rows that no other transaction holds. So nobody waits, a cause
has only a few rows, and their sum is exact.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.apps.registry import Apps
from django.db import models
from django.db.models import OuterRef, QuerySet, Subquery, Sum

from deadletters.models import Cause


class Tally(models.Model):
    """A part of one cause's counts. It may be below zero."""

    id = models.BigAutoField(primary_key=True)
    cause_id = models.BigIntegerField()
    workflow = models.CharField(max_length=128)  # these two are its cause's
    source = models.CharField(max_length=128)
    letters = models.IntegerField()
    effects = models.IntegerField()
    doubt = models.IntegerField()

    objects: Any = models.Manager()

    class Meta:
        # Unknown to `dumpdata`, since loading the letters counts them again
        apps = Apps()
        app_label = "deadletters"

    def __str__(self) -> str:
        return f"tally {self.pk}"


class ToReview(NamedTuple):
    """A number of letters to review, and how many of them have effects and are in doubt."""

    letters: int = 0
    with_effects: int = 0
    in_doubt: int = 0


_SUMS = {
    "size": Sum("letters", default=0),
    "with_effects": Sum("effects", default=0),
    "in_doubt": Sum("doubt", default=0),
}


def total() -> ToReview:
    """Of all causes."""
    return ToReview(*Tally.objects.aggregate(**_SUMS).values())


def of_causes(causes: Iterable[int] | QuerySet[Cause]) -> ToReview:
    """Of these causes together."""
    return ToReview(*Tally.objects.filter(cause_id__in=causes).aggregate(**_SUMS).values())


def causes() -> set[int]:
    """The ids of the causes that have letters to review, and maybe of a few that just had."""
    return set(Tally.objects.values_list("cause_id", flat=True))


def largest(limit: int) -> dict[int, ToReview]:
    """By id, the causes that have most letters to review, largest first."""
    causes = Tally.objects.values_list("cause_id").annotate(**_SUMS).filter(size__gt=0)
    largest_first = causes.order_by("-size", "-cause_id")[:limit]
    return {cause_id: ToReview(*counts) for cause_id, *counts in largest_first}


def by_source() -> Counter[str]:
    """The number of letters to review from each source."""
    return Counter(dict(Tally.objects.values_list("source").annotate(Sum("letters"))))


def by_provider() -> Counter[str]:
    """The number of letters to review of each provider."""
    provider = Subquery(Cause.objects.filter(pk=OuterRef("cause_id")).values("provider"))
    return Counter(dict(Tally.objects.values_list(provider).annotate(Sum("letters"))))

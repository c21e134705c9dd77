"""The calls that wait for approval, as pages and alerts read them: at the same cost however many
there are."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet

from evidence.models import Approval

COUNT_UP_TO = 999
IN_NAVIGATION = 99  # every page counts so many


class Count(NamedTuple):
    """A number that is not counted to its end."""

    size: int
    more: bool

    @classmethod
    def of(cls, size: int, limit: int = COUNT_UP_TO) -> "Count":
        """Any size past the limit reads the same."""
        return cls(min(size, limit), more=size > limit)

    def __bool__(self) -> bool:
        return self.size > 0

    def __str__(self) -> str:
        if self.more:
            return f"{self.size:,}+"
        return f"{self.size:,}"


def oldest_first() -> QuerySet[Approval]:
    """In the order of their index."""
    return Approval.objects.answerable().order_by("pk")


def count(*, besides: int = 0) -> Count:
    """For the navigation: how many there are, with so many other requests `besides`."""
    return Count.of(besides + oldest_first()[: IN_NAVIGATION + 1].count(), IN_NAVIGATION)


def oldest_asked_at() -> datetime | None:
    """Since when the oldest has waited."""
    return oldest_first().values_list("asked_at", flat=True).first()

"""Numbers that are not counted to their end, so that they cost the same however large they are."""

from typing import NamedTuple

from django.db.models import QuerySet


class Count(NamedTuple):
    """So many, or with `more` over so many."""

    size: int
    more: bool = False

    @classmethod
    def of(cls, size: int, limit: int) -> "Count":
        """Any size past the limit reads the same."""
        return cls(min(size, limit), more=size > limit)

    def __bool__(self) -> bool:
        return self.size > 0

    def __str__(self) -> str:
        if self.more:
            return f"{self.size:,}+"
        return f"{self.size:,}"


def count_up_to(limit: int, rows: QuerySet, *, besides: int = 0) -> Count:
    """The number of these rows, with so many other things `besides`."""
    return Count.of(besides + rows[: limit + 1].count(), limit)

"""Numbers that are not counted to their end, so that they cost the same however large they are."""

from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connection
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


def count_each_up_to(limit: int, sets: dict[str, QuerySet]) -> dict[str, Count]:
    """As `count_up_to` for several sets of rows, in one statement."""
    columns = []
    parameters: list[Any] = []
    for rows in sets.values():
        try:
            statement, its_parameters = rows.values("pk")[: limit + 1].query.sql_with_params()
        except EmptyResultSet:
            columns.append("0")
        else:
            columns.append(f"(SELECT count(*) FROM ({statement}) found)")
            parameters += its_parameters
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(columns)}", parameters)
        sizes = cursor.fetchone()
    return {name: Count.of(size, limit) for name, size in zip(sets, sizes, strict=True)}

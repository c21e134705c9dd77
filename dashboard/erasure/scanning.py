"""Reads whole tables for a text, with one row in memory at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.db import connection
from django.db.models import F, Func, QuerySet, TextField, Value
from django.db.models.functions import Cast

from dashboard.erasure.columns import Table

ROWS_AT_ONCE = 20  # one may have ten megabytes


def matching(rows: QuerySet, columns: list[str], test: Callable[[str], bool]) -> list[Any]:
    """The keys of the rows for which the text of these columns passes the test."""
    if not columns:
        return []
    texts = [Cast(column, TextField()) for column in columns]
    joined = Func(Value(" "), *texts, function="concat_ws", output_field=TextField())
    statement, parameters = rows.values_list("pk", joined).query.sql_with_params()
    with connection.cursor() as cursor, connection.wrap_database_errors:
        return [pk for pk, text in cursor.stream(statement, parameters) if test(text)]


def read(table: Table, keys: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """These rows' erasable columns, with `pk`, `its_run` and `its_step`."""
    nothing = Value(None, output_field=TextField())
    owners = {
        "its_run": F(table.run) if table.run else nothing,
        "its_step": F(table.step) if table.step else nothing,
    }
    for chunk in in_chunks(keys, ROWS_AT_ONCE):
        yield from table.rows.filter(pk__in=chunk).values("pk", *table.erased, **owners)


def in_chunks(keys: Iterable[Any], size: int = 500) -> Iterator[list[Any]]:
    """In order, so many at a time."""
    ordered = sorted(keys)
    for start in range(0, len(ordered), size):
        yield ordered[start : start + size]

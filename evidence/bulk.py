"""Many new rows at once."""

from collections.abc import Iterable
from typing import Any, TypeVar

from django.db import connection
from django.db.models import Model

from evidence.fields import ExactJSONField

Row = TypeVar("Row", bound=Model)
_IDS = "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id'))) FROM generate_series(1, %s)"


def insert(given: Iterable[Row]) -> list[Row]:
    """As `bulk_create`, by COPY. The ORM would spend several times as long on its SQL."""
    if not (rows := list(given)):
        return rows
    table, fields = rows[0]._meta.db_table, rows[0]._meta.fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    parts: list[Any] = [
        (f.attname, isinstance(f, ExactJSONField) and f.get_prep_value) for f in fields
    ]
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if rows[0].pk is None:
            cursor.execute(_IDS, [table, len(rows)])
            for row, (pk,) in zip(rows, cursor.fetchall(), strict=True):
                row.pk = pk
        with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
            for values in map(vars, rows):
                copy.write_row(
                    [dump(values[name]) if dump else values[name] for name, dump in parts]
                )
    return rows

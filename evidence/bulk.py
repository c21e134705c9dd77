"""Many rows at once, where the ORM's time for each would add up to seconds."""

from collections.abc import Iterable
from typing import Any, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState
from psycopg import adapters, pq

from evidence.fields import ExactJSONField

Row = TypeVar("Row", bound=Model)
_TIME = adapters.types["timestamptz"].oid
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


def read(rows: QuerySet[Row], *deferred: str) -> list[Row]:
    """As `list(rows.defer(*deferred))`, with times parsed in C and no call of a constructor."""
    names = [field.attname for field in rows.model._meta.fields if field.name not in deferred]
    found: list[Row] = []
    try:
        statement = rows.values_list(*names).query.sql_with_params()
    except EmptyResultSet:
        return found
    with connection.cursor() as cursor:
        cursor.adapters.register_loader(_TIME, adapters.get_loader(_TIME, pq.Format.TEXT))
        cursor.execute(*statement)
        for values in cursor.fetchall():
            row = object.__new__(rows.model)
            row.__dict__ = dict(zip(names, values, strict=True), _state=ModelState())
            row._state.adding, row._state.db = False, "default"
            found.append(row)
    return found

"""Rows in great numbers, where the ORM's time for each would add up to seconds."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from django.db import connection
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState
from psycopg import adapters, pq

from evidence.fields import ExactJSONField

Row = TypeVar("Row", bound=Model)
_TIME = adapters.types["timestamptz"].oid
_IDS = "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id'))) FROM generate_series(1, %s)"


def new(model: type[Row], /, **given: Any) -> Row:
    """As `model(**given)`, without working out the same defaults for each row."""
    constants, factories = _defaults(model)
    row = object.__new__(model)
    attributes = row.__dict__ = dict(constants, _state=ModelState())
    for name, factory in factories.items():
        if name not in given:
            attributes[name] = factory()
    for name, value in given.items():
        if name in constants or name in factories:
            attributes[name] = value
        else:  # a related row, or a property
            setattr(row, name, value)
    return row


def copy(row: Row) -> Row:
    """As `copy.copy(row)`, without the round of pickling. The two share their related rows."""
    twin = object.__new__(type(row))
    twin.__dict__ = dict(vars(row))
    return twin


@cache
def _defaults(model: type[Model]) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
    """By column: the defaults that are always the same, and the functions that make the others."""
    constants = {}
    factories = {}
    for field in model._meta.fields:
        if field.has_default() and callable(field.default):
            factories[field.attname] = field.default
        else:
            constants[field.attname] = field.get_default()
    return constants, factories


def insert(given: Iterable[Row]) -> list[Row]:
    """As `bulk_create`, by COPY. The ORM would spend several times as long on its SQL."""
    rows = list(given)
    if not rows:
        return rows
    table = rows[0]._meta.db_table
    fields = rows[0]._meta.fields
    columns = ", ".join(f'"{field.column}"' for field in fields)
    names = [field.attname for field in fields]
    json_fields = [
        (position, field)
        for position, field in enumerate(fields)
        if isinstance(field, ExactJSONField)
    ]
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if rows[0].pk is None:  # COPY returns no ids, so they are drawn beforehand
            cursor.execute(_IDS, [table, len(rows)])
            for row, (pk,) in zip(rows, cursor.fetchall(), strict=True):
                row.pk = pk
        with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                attributes = vars(row)
                values = [attributes[name] for name in names]
                for position, field in json_fields:
                    values[position] = field.get_prep_value(values[position])
                copy.write_row(values)
    return rows


def read(rows: QuerySet[Row], *deferred: str) -> list[Row]:
    """As `list(rows.defer(*deferred))`, with times parsed in C and no call of a constructor."""
    names = [field.attname for field in rows.model._meta.fields if field.name not in deferred]
    with connection.execute_wrapper(_with_quick_times):
        all_values = list(rows.values_list(*names))
    instances: list[Row] = []
    for values in all_values:
        row = object.__new__(rows.model)
        row.__dict__ = dict(zip(names, values, strict=True), _state=ModelState())
        row._state.adding = False
        row._state.db = "default"
        instances.append(row)
    return instances


def _with_quick_times(execute: Any, sql: str, parameters: Any, many: bool, context: Any) -> Any:
    context["cursor"].adapters.register_loader(_TIME, adapters.get_loader(_TIME, pq.Format.TEXT))
    return execute(sql, parameters, many, context)


def relate(row: Model, **related: Model) -> None:
    """Give a row that was just read the rows that it refers to, without the ORM's checks."""
    row._state.fields_cache = related

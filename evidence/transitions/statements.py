"""How the hot writes reach PostgreSQL: one prepared statement for each commit.

A write is one JSON row. Its statement first locks the run by its lease, so a write whose lease is
lost changes nothing. It can be sent twice, for when a commit's answer is lost, and together with
other writes, of the same run or of others.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, Self, TypeVar

import psycopg
from django.db import connection
from django.db.models import Model
from pydantic_core import to_json

from evidence.fields import ExactJSONField
from evidence.models import Run
from evidence.values import dumps

Row = TypeVar("Row", bound=Model)


class Columns:
    """Some columns of a model, as they travel in a JSON row. Their own JSON travels as text."""

    def __init__(self, model: type[Model], names: Collection[str]) -> None:
        fields = [field for field in model._meta.fields if field.attname in names]
        self._json = [field.attname for field in fields if isinstance(field, ExactJSONField)]
        self.types = {field.attname: field.cast_db_type(connection) for field in fields}
        self.types |= dict.fromkeys(self._json, "text")
        # In SQL: to declare the row, to name the table's columns, and to give their values.
        self.declared = ", ".join(f"{name} {sql_type}" for name, sql_type in self.types.items())
        self.names = ", ".join(self.types)
        self.values = ", ".join(self._value(name) for name in self.types)

    @classmethod
    def of(cls, model: type[Model], *, without: Collection[str]) -> Self:
        """All but some."""
        return cls(model, [name for name in _names(model, "") if name not in without])

    def row(self, instance: Model) -> dict[str, Any]:
        """The instance's values, ready to be written as JSON."""
        row = {name: getattr(instance, name) for name in self.types}
        for name in self._json:
            if row[name] is not None:
                row[name] = dumps(row[name])
        return row

    def _value(self, name: str) -> str:
        if name in self._json:
            return f"{name}::json"
        return name


class Statement:
    """A write's SQL, in its two forms.

    `columns` declares the row's fields; JSON values travel as text. `body` continues a WITH clause
    whose `leased` has the rows that hold their lease and pass `where`. It returns `ticket` and an
    id, as its first columns, for each row that it wrote.
    """

    def __init__(self, *, columns: dict[str, Any], body: str, where: str = "true") -> None:
        declared = ", ".join(f"{name} {sql_type}" for name, sql_type in columns.items())

        # LATERAL has each run found by its id. With a join, a planner that has no statistics yet
        # takes `where` to be rare, and reads every run for each write.
        def form(*, limit: str, skip: str) -> str:
            return f"""
                WITH leased AS MATERIALIZED (
                    SELECT sent.*, run.revision AS latest_revision, run.open, run.run_id AS name
                    FROM (
                        SELECT * FROM ROWS FROM (
                            json_to_recordset(%(rows)s) AS (lease uuid, run_id bigint, {declared})
                        ) WITH ORDINALITY AS numbered(lease, run_id, {", ".join(columns)}, ticket)
                        {limit}
                    ) sent
                    CROSS JOIN LATERAL (
                        SELECT revision, open, run_id FROM evidence_run run
                        WHERE run.id = sent.run_id AND sent.lease IN (run.lease, run.hold)
                            AND {where}
                        FOR NO KEY UPDATE {skip}
                    ) run
                ), {body}
            """

        # Alone, a write waits for its run. The limit tells the planner that it has one row.
        self.alone = form(limit="LIMIT 1", skip="")
        self.together = form(limit="", skip="SKIP LOCKED")


# Sends one row, and returns the id that was written, or None.
Writer = Callable[[Statement, str], int | None]


def row_for(run: Run, fields: dict[str, Any], *, by_agent: bool = False) -> str:
    """A write's row, under the lease that `run` has or, for an agent's call, under its hold."""
    lease = run.lease
    if by_agent:
        lease = run.hold
    return to_json(fields | {"run_id": run.pk, "lease": lease}).decode()


def write_alone(statement: Statement, row: str) -> int | None:
    """The Writer that uses this thread's connection, and so joins its transaction."""
    written = execute(statement.alone, rows=f"[{row}]")
    if not written:
        return None
    _ticket, written_id, *_ = written[0]
    return written_id


def columns_of(model: type[Model], without: str = "") -> str:
    """A model's columns, as `read` expects them."""
    table = model._meta.db_table
    return ", ".join(f"{table}.{name}" for name in _names(model, without))


def read(model: type[Row], sql: str, *, without: str = "", **parameters: Any) -> list[Row]:
    """The rows of prepared SQL that selects `columns_of(model, without)`."""
    names = _names(model, without)
    return [model.from_db("default", names, row) for row in execute(sql, **parameters)]


@cache
def _names(model: type[Model], without: str) -> list[str]:
    return [field.attname for field in model._meta.fields if field.name != without]


def execute(sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
    """Run prepared SQL on Django's connection, whose own cursors cannot prepare."""
    connection.ensure_connection()
    connection.connection.prepare_threshold = 5  # Django's None would overrule `prepare` below
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        cursor.execute(sql, parameters, prepare=True)
        if cursor.rownumber is None:  # no result; `description` would take long to say so
            return []
        return cursor.fetchall()

"""Django's SQL compilers, which add the present reach to each SELECT, UPDATE and DELETE.

Subqueries, related objects and the admin all pass through them. The condition is on the table
that a query starts from; a join only leads from a team's row to the rows that go with it.
"""

from contextlib import suppress
from typing import Any

from django.core.exceptions import FullResultSet
from django.db.backends.postgresql import compiler
from django.db.backends.postgresql.compiler import SQLAggregateCompiler, SQLInsertCompiler
from django.db.backends.postgresql.operations import DatabaseOperations
from django.db.backends.signals import connection_created
from django.db.models.sql.datastructures import BaseTable
from django.db.models.sql.where import WhereNode

from dashboard.access.scoping import shortcuts, tables
from dashboard.access.scoping.shortcuts import Left
from evidence import teams
from evidence.config import config
from evidence.errors import ConfigError
from evidence.teams import Reach

__all__ = [
    "SQLAggregateCompiler",
    "SQLCompiler",
    "SQLDeleteCompiler",
    "SQLInsertCompiler",
    "SQLUpdateCompiler",
]
MOST_FOUND = 50_000  # ids of one table; any others are just checked again


def install() -> None:
    """On PostgreSQL's own backend, so that no setting of DATABASES can leave it out."""
    DatabaseOperations.compiler_module = __name__
    connection_created.connect(_spare_the_jit)


def _spare_the_jit(connection: Any, **_: Any) -> None:
    """PostgreSQL overrates the conditions' look-ups, and compiles for longer than a query runs."""
    with suppress(ConfigError):  # which whoever needs the configuration will name
        if config().teams:
            connection.connection.execute("SET jit = off")


class SQLCompiler(compiler.SQLCompiler):
    """For SELECT."""

    where: Any = None  # it stays so for a compiler that only writes a constraint

    def pre_sql_setup(self, with_col_aliases: bool = False) -> Any:
        """A query with HAVING alone has no WHERE to add to."""
        prepared = super().pre_sql_setup(with_col_aliases=with_col_aliases)
        self.where = self.where or WhereNode()
        return prepared

    def compile(self, node: Any) -> Any:
        """A part of the statement."""
        if node is self.where:
            return _where_within_reach(self, node)
        return super().compile(node)

    def execute_sql(self, *args: Any, **options: Any) -> Any:
        """Rows that are fetched all at once, as a list of chunks, are noted as found."""
        result = super().execute_sql(*args, **options)
        if teams.current() is not None and isinstance(result, list):
            first_column = self.select[0][0]
            table = shortcuts.work_listed_by(self.query, first_column)
            if table and len(teams.found(table)) < MOST_FOUND:
                teams.found(table).update(row[0] for chunk in result for row in chunk)
        return result


class _Writing:
    query: Any

    def compile(self, node: Any) -> Any:
        """A write over several tables finds its rows by a SELECT."""
        if node is self.query.where:
            return _where_within_reach(self, node)
        return super().compile(node)  # type: ignore[misc]


class SQLUpdateCompiler(_Writing, compiler.SQLUpdateCompiler):
    """For UPDATE."""


class SQLDeleteCompiler(_Writing, compiler.SQLDeleteCompiler):
    """For DELETE."""


def _where_within_reach(statement: Any, where: WhereNode) -> Any:
    conditions = _conditions(statement, where)
    if not conditions:
        return where.as_sql(statement, statement.connection)
    try:
        own, parameters = where.as_sql(statement, statement.connection)
    except FullResultSet:
        return " AND ".join(conditions), []
    return " AND ".join([f"({own})", *conditions]), parameters


def _conditions(statement: Any, where: WhereNode) -> list[str]:
    reach = teams.current()
    if reach is None:
        return []
    query = statement.query
    conditions = []
    for alias, table in query.alias_map.items():
        is_a_start = isinstance(table, BaseTable) and query.alias_refcount[alias]
        if is_a_start and (condition := _condition(statement, where, alias, reach)):
            conditions.append(condition.replace("%", "%%"))
    return conditions


def _condition(statement: Any, where: WhereNode, alias: str, reach: Reach) -> str | None:
    query = statement.query
    if not tables.is_scoped(query.alias_map[alias].table_name):
        return None
    is_select = isinstance(statement, SQLCompiler)
    deciding = alias
    if is_select:  # a write has no joins, whatever its query lists
        deciding = shortcuts.deciding_row(query, alias)
    left = shortcuts.left_by(where, query, {alias, deciding}, reach)
    if is_select and left == Left.OWN:
        return None
    table = query.alias_map[deciding].table_name
    row = statement.quote_name_unless_alias(deciding)
    return tables.condition(table, row, reach, few=left != Left.ANY)

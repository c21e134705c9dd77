"""Spares PostgreSQL the checks that a query has made already. Planning one takes longer than most
queries of a page do, and it misleads the planner about the number of rows."""

from collections.abc import Collection
from enum import IntEnum
from typing import Any

from django.db.models.expressions import Col
from django.db.models.lookups import Exact, In
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import Join
from django.db.models.sql.query import Query
from django.db.models.sql.where import AND, OR, WhereNode

from dashboard.access.scoping import tables
from evidence import teams
from evidence.fields import AmongIds
from evidence.teams import Reach

# Whoever has one of these has the rows that go with it. No team ever loses one.
_WORK = {"evidence_run", "evidence_step", "deadletters_cause", "deadletters_batch"}
_WITH_FEW_ROWS = {"evidence_run", "evidence_step"}
_EQUALITIES = (Exact, In, AmongIds)


class Left(IntEnum):
    """Which rows a condition leaves, from the narrowest to the widest."""

    OWN = 0  # only rows within reach
    FEW = 1  # the rows with some ids, or those of some runs or steps
    ANY = 2


def deciding_row(query: Any, alias: str) -> str:
    """The alias of the joined row that decides whose this row is, or else its own."""
    rows = tables.ROWS[query.alias_map[alias].table_name]
    if not isinstance(rows, tables.WithIts):
        return alias
    for joined, join in query.alias_map.items():
        if not (isinstance(join, Join) and query.alias_refcount[joined]):
            continue
        link = (join.parent_alias, join.join_cols, join.table_name, join.join_type)
        if link == (alias, ((rows.column, "id"),), rows.table, INNER):
            return deciding_row(query, joined)
    return alias


def left_by(condition: Any, query: Any, aliases: set[str], reach: Reach) -> Left:
    """Which rows the query's own condition leaves.

    `aliases` are of the row that the query starts from, and of the one that decides whose it is.
    """
    if isinstance(condition, _EQUALITIES):
        column = condition.lhs
        if isinstance(column, Col) and column.alias in aliases:
            return _left_by_values(column, condition.rhs, query, reach)
    elif isinstance(condition, WhereNode) and condition.children and not condition.negated:
        parts = [left_by(part, query, aliases, reach) for part in condition.children]
        if condition.connector == AND:
            return min(parts)
        if condition.connector == OR:
            return max(parts)
    return Left.ANY


def work_listed_by(query: Any, column: Any) -> str | None:
    """The query's own table, if that is of _WORK and this column of the result holds its ids."""
    if query.combinator or query.explain_info:
        return None
    if not (isinstance(column, Col) and column.target.primary_key):
        return None
    table = query.model._meta.db_table
    if table in _WORK and column.alias == query.base_table:
        return table
    return None


def _left_by_values(column: Any, values: Any, query: Any, reach: Reach) -> Left:
    field = column.target
    table = query.alias_map[column.alias].table_name
    work = _work_identified_by(column)
    if work and _decides(table, field):
        are_own = _are_own_ids(query, work, values)
    else:
        are_own = _are_among(values, tables.own_names(table, field.column, reach))
    if are_own:
        return Left.OWN
    if (field.unique or work in _WITH_FEW_ROWS) and not isinstance(values, Query):
        return Left.FEW
    return Left.ANY


def _decides(table: str, field: Any) -> bool:
    """A letter goes with its cause alone. One from before there were teams may lack a source."""
    rows = tables.ROWS[table]
    return not isinstance(rows, tables.WithIts) or field.primary_key or field.column == rows.column


def _are_own_ids(query: Any, work: str, values: Any) -> bool:
    if isinstance(values, Col):
        is_of_the_outer_row = values.alias in query.external_aliases
        return is_of_the_outer_row and _work_identified_by(values) == work
    if isinstance(values, Query):
        return _work_of_subquery(values) == work
    return _are_among(values, teams.found(work))


def _are_among(values: Any, own: set[int] | frozenset[str]) -> bool:
    if isinstance(values, int | str):
        return values in own
    return isinstance(values, Collection) and own.issuperset(values)


def _work_of_subquery(subquery: Any) -> str | None:
    """One that looks at the outer row may itself rely on that row's check."""
    if len(subquery.select) != 1 or subquery.get_external_cols():
        return None
    return work_listed_by(subquery, subquery.select[0])


def _work_identified_by(column: Any) -> str | None:
    """The table of _WORK whose id the column holds."""
    field = column.target
    if field.is_relation:
        field = field.target_field
    if field.primary_key and field.model._meta.db_table in _WORK:
        return field.model._meta.db_table
    return None

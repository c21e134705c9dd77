"""Spares PostgreSQL the checks that a query has made already. Planning one takes longer than most
queries of a page do, and it misleads the planner about the number of rows."""

from typing import Any

from django.db.models.expressions import Col
from django.db.models.lookups import Exact, In
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import Join
from django.db.models.sql.query import Query
from django.db.models.sql.where import AND, OR, WhereNode

from dashboard.access.scoping import found, tables
from evidence.fields import AmongIds
from evidence.teams import Reach

# Whoever has one of these has the rows that refer to it, and those that they refer to.
_WORK = {"evidence_run", "evidence_step", "deadletters_cause"}


def deciding_row(query: Any, alias: str) -> str:
    """The alias of the joined row that decides whose this row is, or else its own."""
    rows = tables.ROWS.get(query.alias_map[alias].table_name)
    if not isinstance(rows, tables.WithIts):
        return alias
    for joined, join in query.alias_map.items():
        if not (isinstance(join, Join) and query.alias_refcount[joined]):
            continue
        link = (join.parent_alias, join.join_cols, join.table_name, join.join_type)
        if link == (alias, ((rows.column, "id"),), rows.table, INNER):
            return deciding_row(query, joined)
    return alias


def keeps_within(reach: Reach, query: Any, aliases: set[str], condition: Any) -> bool:
    """Whether the query's own condition leaves only rows within reach.

    `aliases` are of the row that the query starts from, and of the one that decides whose it is.
    """
    if isinstance(condition, WhereNode):
        if condition.negated or not condition.children:
            return False
        parts = (keeps_within(reach, query, aliases, part) for part in condition.children)
        if condition.connector == AND:
            return any(parts)
        return condition.connector == OR and all(parts)
    if not isinstance(condition, Exact | In | AmongIds):
        return False
    if not (isinstance(condition.lhs, Col) and condition.lhs.alias in aliases):
        return False
    return _has_own_values(reach, query, condition.lhs, condition.rhs)


def _has_own_values(reach: Reach, query: Any, column: Any, values: Any) -> bool:
    work = _work_identified_by(column)
    if isinstance(values, Col):  # of the outer query's row
        is_outer = values.alias in query.external_aliases
        return is_outer and work is not None and work == _work_identified_by(values)
    if isinstance(values, Query):
        return work is not None and work == _work_of_subquery(values)
    if isinstance(values, int | str):
        values = [values]
    if not isinstance(values, list | tuple | set):
        return False
    if work:
        return found.ids(work, reach).issuperset(values)
    table = query.alias_map[column.alias].table_name
    return tables.own_names(table, column.target.column, reach).issuperset(values)


def _work_of_subquery(subquery: Any) -> str | None:
    """One that looks at the outer row may itself rely on that row's check."""
    if len(subquery.select) != 1 or subquery.get_external_cols():
        return None
    return work_listed_by(subquery, subquery.select[0])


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


def _work_identified_by(column: Any) -> str | None:
    """The table of _WORK whose id the column holds."""
    field = column.target
    if field.is_relation:
        field = field.target_field
    table = field.model._meta.db_table
    if field.primary_key and table in _WORK:
        return table
    return None

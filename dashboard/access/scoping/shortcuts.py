"""Spares PostgreSQL the look-ups that a query has made already. Planning one takes longer than
most queries of a page do."""

from typing import Any

from django.db.models.expressions import Col
from django.db.models.lookups import Exact
from django.db.models.sql.constants import INNER
from django.db.models.sql.datastructures import Join
from django.db.models.sql.where import AND

from dashboard.access.scoping import tables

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


def goes_with_the_outer_row(query: Any, alias: str) -> bool:
    """Whether a subquery takes only rows of the outer row's own run, step or cause."""
    if not query.external_aliases or query.where.connector != AND or query.where.negated:
        return False
    if query.alias_map[alias].table_name not in tables.ROWS:
        return False
    return any(_ties(lookup, alias, query.external_aliases) for lookup in query.where.children)


def _ties(lookup: Any, alias: str, outer_aliases: dict[str, bool]) -> bool:
    if not isinstance(lookup, Exact):
        return False
    own, outer = lookup.lhs, lookup.rhs
    if not (isinstance(own, Col) and isinstance(outer, Col)):
        return False
    if own.alias != alias or outer.alias not in outer_aliases:
        return False
    return _identified_by(own) in _WORK and _identified_by(own) == _identified_by(outer)


def _identified_by(column: Any) -> str | None:
    """The table whose id the column holds."""
    field = column.target
    if field.is_relation:
        field = field.target_field
    return field.model._meta.db_table if field.primary_key else None

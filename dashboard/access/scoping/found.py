"""The runs, steps, causes and batches that queries have found within the present reach.

None of them ever changes hands, so what goes with one needs no second check.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from typing import NamedTuple

from evidence.teams import Reach

MOST = 50_000  # ids of one table; the others are just checked again


class _Found(NamedTuple):
    reach: Reach
    ids: defaultdict[str, set[int]]  # by table


_found: ContextVar[_Found | None] = ContextVar("found", default=None)


def ids(table: str, reach: Reach) -> set[int]:
    """Each time that a reach is set, it begins with none."""
    found = _found.get()
    if found is None or found.reach is not reach:
        found = _Found(reach, defaultdict(set))
        _found.set(found)
    return found.ids[table]


def add(table: str, reach: Reach, new_ids: Iterable[int]) -> None:
    """For rows that a query within this reach has returned."""
    known = ids(table, reach)
    if len(known) < MOST:
        known.update(new_ids)

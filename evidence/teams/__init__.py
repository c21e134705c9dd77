"""Which teams' work the code that is running may reach.

A request, a rule or a report sets a reach. While one is set, `dashboard.access.scoping` keeps
every query of the ORM inside it. Without one, as in the engine and in commands, all is reached.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from evidence.config import config
from evidence.errors import Forbidden


@dataclass(frozen=True)
class Reach:
    """Some teams, with their workflows and sources. A run is theirs if it has one of either."""

    teams: frozenset[str]
    workflows: frozenset[str]
    sources: frozenset[str]
    other_teams: frozenset[str]  # the rest of those in nixie.toml

    @classmethod
    def of(cls, names: Collection[str]) -> Self:
        """A name that nixie.toml no longer has adds nothing."""
        known = {name: team for name, team in config().teams.items() if name in names}
        return cls(
            teams=frozenset(known),
            workflows=frozenset(name for team in known.values() for name in team.workflows),
            sources=frozenset(name for team in known.values() for name in team.sources),
            other_teams=frozenset(config().teams.keys() - known.keys()),
        )


_reach: ContextVar[Reach | None] = ContextVar("reach", default=None)
_found: ContextVar[defaultdict[str, set[int]] | None] = ContextVar("found", default=None)


def current() -> Reach | None:
    """None stands for all work."""
    return _reach.get()


def found(table: str) -> set[int]:
    """The ids of this table that queries have found since the present reach was set."""
    by_table = _found.get()
    assert by_table is not None, "no reach is set"
    return by_table[table]


def names() -> list[str]:
    """The present teams, to store on what is made for them. Empty if all work is reached."""
    reach = current()
    if reach is None:
        return []
    return sorted(reach.teams)


def former(teams: Collection[str]) -> list[str]:
    """Those of these teams that nixie.toml no longer has."""
    return [team for team in teams if team not in config().teams]


def switch_to(teams: Collection[str] | None) -> None:
    """Change the reach until the enclosing `reaching` ends."""
    _reach.set(None if teams is None else Reach.of(teams))
    _found.set(defaultdict(set))


@contextmanager
def reaching(teams: Collection[str] | None) -> Iterator[None]:
    """Reach the work of these teams, or with None all work.

    What counts is where a queryset is evaluated, not where it is built."""
    before = current()
    found_before = _found.get()
    switch_to(teams)
    try:
        yield
    finally:
        _reach.set(before)
        _found.set(found_before)


def everything() -> AbstractContextManager[None]:
    """For what all teams share, such as a provider's limit. Show no row that is read in it."""
    return reaching(None)


def over_all_work(rows: QuerySet) -> RawSQL:
    """A subquery that is spared the checks. It may only narrow a query that has them."""
    with everything():
        return RawSQL(*rows.query.sql_with_params())


@contextmanager
def on_behalf_of(teams: Collection[str]) -> Iterator[None]:
    """Narrow the reach to the teams that own a rule or a report, if any do."""
    reach = current()
    if not teams:
        yield
        return
    with reaching(teams if reach is None else reach.teams.intersection(teams)):
        yield


def has_workflow(name: str) -> bool:
    """Whether the workflow of exactly this name is within reach."""
    reach = current()
    return reach is None or name in reach.workflows


def configured_sources() -> list[str]:
    """Those of `[sources]` that are within reach."""
    reach = current()
    return [name for name in config().sources if reach is None or name in reach.sources]


def has_run(*, workflow: str, source: str) -> bool:
    """For a run that was read by raw SQL."""
    reach = current()
    return reach is None or workflow in reach.workflows or source in reach.sources


def require_any_reach() -> None:
    """Raise Forbidden for someone who is in teams, but in none that is left."""
    reach = current()
    if reach is not None and not reach.teams:
        raise Forbidden("None of your teams is in nixie.toml any more.")


def require_workflow(name: str) -> None:
    """Raise Forbidden unless the workflow is within reach."""
    require_any_reach()
    if not has_workflow(name):
        raise Forbidden(f"{name[:128]!r} is not a workflow of your team.")


def require_report(*, workflow: str, source: str) -> None:
    """A team reports for its own sources, and puts nothing on another team's desk."""
    reach = current()
    if reach is None:
        return
    require_any_reach()
    if not source:
        own = ", ".join(sorted(reach.sources)) or "none"
        raise Forbidden(f"It names no source. Those of your team: {own}.")
    if source not in reach.sources:
        raise Forbidden(f"{source!r} is not a source of your team.")
    if any(workflow in team.workflows for team in config().teams.values()):
        require_workflow(workflow)


def require_everything(deed: str) -> None:
    """Raise Forbidden within a team's reach, for a deed that bears on all teams."""
    if current() is not None:
        raise Forbidden(f"Only someone who is in no team may {deed}, as that bears on all teams.")

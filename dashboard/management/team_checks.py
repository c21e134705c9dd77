"""What `nixie check --deploy` says about teams."""

from collections.abc import Iterator
from typing import Any

from django.core import checks

from dashboard.models import Schedule, Token, User
from dashboard.runtime import database, home
from dashboard.runtime.cluster import Cluster
from deadletters.models import Rule
from evidence import teams
from evidence.catalog import catalog
from evidence.config import config
from evidence.teams.tools import has_a_list


def check_teams(**_: Any) -> list[checks.CheckMessage]:
    """Warnings, as each of these may be meant."""
    warnings = [*_workflows_without_a_list(), *_work_of_no_team()]
    if home.database_is_private() and not Cluster(home.path()).data.exists():
        return warnings
    with database.running():
        if database.is_migrated():
            warnings += [*_tokens_without_a_team(), *_former_teams()]
    return warnings


def _workflows_without_a_list() -> Iterator[checks.CheckMessage]:
    for name, team in config().teams.items():
        if unlisted := [workflow for workflow in team.workflows if not has_a_list(workflow)]:
            yield checks.Warning(
                f"teams.{name}.workflows: these have no list of tools: {', '.join(unlisted)}",
                hint="The team may use every tool that no list names. Set [workflows.NAME] tools.",
                id="nixie.W003",
            )


def _work_of_no_team() -> Iterator[checks.CheckMessage]:
    """This is also how a misspelt name in a team's table shows."""
    if not config().teams:
        return
    taken = teams.Reach.of(config().teams)
    left_over = {
        "workflows": {*config().workflows, *catalog().workflows} - taken.workflows,
        "sources": config().sources.keys() - taken.sources,
    }
    for key, names in left_over.items():
        if names:
            yield checks.Warning(
                f"No team has these {key}, so none sees their work: {', '.join(sorted(names))}",
                hint=f"Add each to [teams.NAME] {key}, spelt exactly so.",
                id="nixie.W004",
            )


def _tokens_in_use() -> list[Token]:
    unrevoked = Token.objects.filter(revoked_at=None).select_related("user").order_by("name")
    return [token for token in unrevoked if not token.expired]


def _tokens_without_a_team() -> Iterator[checks.CheckMessage]:
    names = [token.name for token in _tokens_in_use() if token.actor().teams is None]
    if names and config().teams:
        yield checks.Warning(
            f"These tokens have no team, and reach the work of all: {', '.join(names)}",
            hint="Replace each with one from: nixie token add NAME --role ROLE --team TEAM",
            id="nixie.W001",
        )


def _former_teams() -> Iterator[checks.CheckMessage]:
    in_use: list[Any] = [
        *User.objects.filter(is_active=True),
        *_tokens_in_use(),
        *Rule.objects.all(),
        *Schedule.objects.all(),
    ]
    for row in in_use:
        if former := teams.former(row.teams):
            name = row.name if isinstance(row, Rule) else row
            yield checks.Warning(
                f"The {row._meta.verbose_name} {name} has a team that nixie.toml lacks, and "
                f"reaches none of its work: {', '.join(former)}",
                id="nixie.W002",
            )

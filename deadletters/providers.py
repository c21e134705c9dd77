"""An operator pauses a provider, whose steps then wait, or resumes it."""

from django.db import transaction

from deadletters import audit
from deadletters.models import Cause
from deadletters.pauses import Switch
from evidence import providers, teams
from evidence.access import Actor
from evidence.errors import NotFound
from evidence.teams import tools as team_tools


@transaction.atomic
def pause(name: str, *, actor: Actor, reason: str) -> None:
    """Let no call go to this provider."""
    reason = _admit(name, actor, reason)
    _switch(name).pause(actor, reason)


@transaction.atomic
def resume(name: str, *, actor: Actor, reason: str) -> None:
    """Let the calls that have waited go out."""
    reason = _admit(name, actor, reason)
    _switch(name).resume(actor, reason)


def within_reach() -> list[str]:
    """The providers to show. A team has those of its tools, and of its letters."""
    names = providers.names()
    if teams.current() is None:
        return names
    own = {tool.provider for tool in team_tools.within_reach().values()}
    own.update(
        Cause.objects.filter(provider__in=names).values_list("provider", flat=True).distinct()
    )
    return [name for name in names if name in own]


def _switch(name: str) -> Switch:
    return Switch("provider", name, row_name=name)


def _admit(name: str, actor: Actor, reason: str) -> str:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    if name not in within_reach():
        raise NotFound(f"There is no provider {name!r}.")
    teams.require_everything("pause or resume a provider")
    return reason

"""An operator pauses a whole workflow, whose calls then wait, or resumes it."""

from django.db import transaction

from deadletters import audit
from deadletters.pauses import Switch
from evidence import lanes, providers, teams
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import NotFound
from evidence.models import Run
from evidence.values import storable_text


@transaction.atomic
def pause(name: str, *, actor: Actor, reason: str) -> None:
    """Let no run of this workflow begin a call. Compensations go on."""
    reason = _admit(name, actor, reason)
    _switch(name).pause(actor, reason)


@transaction.atomic
def resume(name: str, *, actor: Actor, reason: str) -> None:
    """Let the calls that have waited go out."""
    reason = _admit(name, actor, reason)
    _switch(name).resume(actor, reason)


def _switch(name: str) -> Switch:
    return Switch("workflow", name, row_name=lanes.of_workflow(name))


def _admit(name: str, actor: Actor, reason: str) -> str:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    known = {*catalog().workflows, *config().workflows, *providers.paused_workflows()}
    for team in config().teams.values():
        known.update(team.workflows)
    exists = name in known or Run.objects.filter(workflow=storable_text(name)).exists()
    if not (exists and teams.has_workflow(name)):
        raise NotFound(f"There is no workflow {name[:128]!r}.")
    return reason

"""An operator pauses a whole workflow, whose calls then wait, or resumes it."""

from django.db import transaction

from deadletters import audit, wording
from evidence import lanes, providers
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import Conflict, NotFound
from evidence.models import Run
from evidence.values import storable_text


@transaction.atomic
def pause(name: str, *, actor: Actor, reason: str) -> None:
    """Let no run of this workflow begin a call. Compensations go on."""
    reason = _admit(name, actor, reason)
    if not providers.set_paused(lanes.of_workflow(name), True):
        raise _lost_race(name, "is already paused")
    audit.record(actor, "workflow.pause", target=f"workflow {name}", reason=reason)


@transaction.atomic
def resume(name: str, *, actor: Actor, reason: str) -> None:
    """Let the calls that have waited go out."""
    reason = _admit(name, actor, reason)
    if not providers.set_paused(lanes.of_workflow(name), False):
        raise _lost_race(name, "is not paused")
    audit.record(actor, "workflow.resume", target=f"workflow {name}", reason=reason)


def _lost_race(name: str, state: str) -> Conflict:
    deeds = {"workflow.pause": "paused it", "workflow.resume": "resumed it"}
    return Conflict(wording.with_last_entry(f"{name} {state}.", f"workflow {name}", deeds))


def _admit(name: str, actor: Actor, reason: str) -> str:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    known = {*catalog().workflows, *config().workflows, *providers.paused_workflows()}
    if name not in known and not Run.objects.filter(workflow=storable_text(name)).exists():
        raise NotFound(f"There is no workflow {name[:128]!r}.")
    return reason

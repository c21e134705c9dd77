"""An operator pauses a provider, whose steps then wait, or resumes it."""

from django.db import transaction

from deadletters import audit, wording
from evidence import providers
from evidence.access import Actor
from evidence.errors import Conflict, NotFound


@transaction.atomic
def pause(name: str, *, actor: Actor, reason: str) -> None:
    """Let no call go to this provider."""
    reason = _admit(name, actor, reason)
    if not providers.set_paused(name, True):
        raise _lost_race(name, "is already paused")
    audit.record(actor, "provider.pause", target=f"provider {name}", reason=reason)


@transaction.atomic
def resume(name: str, *, actor: Actor, reason: str) -> None:
    """Let the calls that have waited go out."""
    reason = _admit(name, actor, reason)
    if not providers.set_paused(name, False):
        raise _lost_race(name, "is not paused")
    audit.record(actor, "provider.resume", target=f"provider {name}", reason=reason)


def _lost_race(name: str, state: str) -> Conflict:
    deeds = {"provider.pause": "paused it", "provider.resume": "resumed it"}
    return Conflict(wording.with_last_entry(f"{name} {state}.", f"provider {name}", deeds))


def _admit(name: str, actor: Actor, reason: str) -> str:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    if name not in providers.names():
        raise NotFound(f"There is no provider {name!r}.")
    return reason

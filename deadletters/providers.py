"""An operator pauses a provider, whose steps then wait, or resumes it."""

from django.db import transaction

from deadletters import audit
from deadletters.pauses import Switch
from evidence import providers
from evidence.access import Actor
from evidence.errors import NotFound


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


def _switch(name: str) -> Switch:
    return Switch("provider", name, row_name=name)


def _admit(name: str, actor: Actor, reason: str) -> str:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    if name not in providers.names():
        raise NotFound(f"There is no provider {name!r}.")
    return reason

"""Who sees to a cause, and its ticket. Unlike a claim, neither lapses."""

from typing import Any

from django.db import transaction

from deadletters import audit
from deadletters.models import Cause
from evidence.access import Actor
from evidence.context.urls import web_url
from evidence.errors import Invalid
from evidence.masking import mask_text

LONGEST_OWNER = 160


@transaction.atomic
def assign(
    cause: Cause, *, actor: Actor, owner: str | None = None, ticket: str | None = None
) -> Cause:
    """The cause after the change. An empty text removes a value, and None leaves it as it is."""
    actor.require("settle letters")
    wanted: dict[str, Any] = {}
    if owner is not None:
        wanted["owner"] = _checked_owner(owner.strip())
    if ticket is not None:
        wanted["ticket"] = _checked_ticket(ticket.strip())
    cause = Cause.objects.select_for_update(no_key=True).get(pk=cause.pk)
    changes = {name: value for name, value in wanted.items() if value != getattr(cause, name)}
    if changes:
        vars(cause).update(changes)
        cause.save(update_fields=list(changes))
        removed = [name for name, value in changes.items() if not value]
        audit.record(actor, "cause.assign", target=cause.audit_target, removed=removed, **changes)
    return cause


def _checked_owner(owner: str) -> str:
    if len(owner) > LONGEST_OWNER:
        raise Invalid("owner", f"is longer than {LONGEST_OWNER} characters")
    if not owner.isprintable():
        raise Invalid("owner", "must be one line of plain text")
    return mask_text(owner)[:LONGEST_OWNER]


def _checked_ticket(ticket: str) -> str:
    if not ticket:
        return ""
    try:
        web_url(ticket)
    except ValueError as error:
        raise Invalid("ticket", str(error)) from None
    if mask_text(ticket) != ticket:
        raise Invalid("ticket", "seems to hold a secret; give the address without it")
    return ticket

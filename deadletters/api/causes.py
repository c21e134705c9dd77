"""Reading causes, and giving one an owner and a ticket."""

from datetime import datetime

from ninja import Router, Schema

from deadletters import causes
from deadletters.api.batches import Limit
from deadletters.context import ownership, runbooks
from deadletters.filters import Page, page
from deadletters.models import Cause
from evidence.requests import Request
from evidence.routes import ApiRequest

router = Router(tags=["causes"])


class CauseOut(Schema):
    """The letters with the same workflow, tool and error."""

    id: int
    workflow: str
    tool: str
    provider: str
    reason: str
    error_code: str
    pattern: str
    test: bool
    owner: str
    ticket: str
    created_at: datetime


class WholeCauseOut(CauseOut):
    """A cause, with the addresses of its runbooks by what they are for."""

    runbooks: dict[str, str]

    @staticmethod
    def resolve_runbooks(cause: Cause) -> dict[str, str]:
        """Those of its tool, its source and its workflow."""
        return runbooks.of_cause(cause)


class Causes(Schema):
    """A page of causes."""

    items: list[CauseOut]
    next_cursor: str | None


class Assignment(Request):
    """An empty string removes a value. One that is left out stays as it is."""

    owner: str | None = None
    ticket: str | None = None


@router.get("/causes", response=Causes)
def list_causes(request: ApiRequest, limit: Limit = 50, cursor: str = "") -> Page:
    """Newest first, with those that have no open letter."""
    request.auth.require("read letters")
    return page(Cause.objects.all(), cursor, limit)


@router.get("/causes/{id}", response=WholeCauseOut)
def get_cause(request: ApiRequest, id: int) -> Cause:
    """One cause."""
    request.auth.require("read letters")
    return causes.get(id)


@router.post("/causes/{id}/assign", response=WholeCauseOut)
def assign_cause(request: ApiRequest, id: int, body: Assignment) -> Cause:
    """Say who sees to the cause, and give the web address of its ticket."""
    request.auth.require("settle letters")
    return ownership.assign(
        causes.get(id), actor=request.auth, owner=body.owner, ticket=body.ticket
    )

"""Previewing and steering batches."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Query, Router, Schema, Status
from pydantic import Field

from deadletters import batches
from deadletters.filters import Page, page
from deadletters.models import Batch, BatchAction, ItemState
from deadletters.plans import Options
from evidence.api import ApiRequest
from evidence.errors import Invalid
from evidence.requests import Moment, Request

router = Router(tags=["batches"])

Limit = Annotated[int, Query(ge=1, le=1000)]


class BatchOut(Schema):
    id: int
    action: str
    status: str
    scope: str
    totals: dict[str, Any]
    progress: dict[str, int]
    needs_approval: str | None
    owner: str
    approved_by: str
    reason: str
    rate: float
    wave: int
    halt_reason: str
    created_at: datetime

    @staticmethod
    def resolve_progress(batch: Batch) -> dict[str, int]:
        return batches.progress(batch)

    @staticmethod
    def resolve_needs_approval(batch: Batch) -> str | None:
        return batches.approval_needed(batch) or None


class Batches(Schema):
    items: list[BatchOut]
    next_cursor: str | None


class ItemOut(Schema):
    letter_id: int
    state: str
    wave: int
    note: str


class Items(Schema):
    items: list[ItemOut]
    next_cursor: str | None


class Why(Request):
    reason: str


class Preview(Request):
    action: BatchAction
    ids: list[int] | None = Field(None, max_length=batches.MAX_LETTERS)
    filter: dict[str, str | int] | None = None
    resend: bool = False
    may_repeat: bool = False
    expires_at: Moment | None = None


class Confirm(Why):
    rate: float | None = None


@router.post("/batches", response={201: BatchOut})
def preview_batch(request: ApiRequest, body: Preview) -> Status:
    """Freeze a set of letters and total the consequences. Nothing happens until it is confirmed."""
    if (body.ids is None) == (not body.filter):
        raise Invalid("filter", "give either ids or a filter")
    letters, scope = batches.selection(body.ids, body.filter or {})
    options = Options(resend=body.resend, may_repeat=body.may_repeat, expires_at=body.expires_at)
    batch = batches.preview(body.action, letters, actor=request.auth, scope=scope, options=options)
    return Status(201, batch)


@router.get("/batches", response=Batches)
def list_batches(request: ApiRequest, limit: Limit = 20, cursor: str = "") -> Page:
    request.auth.require("read letters")
    return page(Batch.objects.defer("options"), cursor, limit)


@router.get("/batches/{id}", response=BatchOut)
def get_batch(request: ApiRequest, id: int) -> Batch:
    request.auth.require("read letters")
    return batches.find(id)


@router.get("/batches/{id}/letters", response=Items)
def list_items(
    request: ApiRequest,
    id: int,
    state: ItemState | None = None,
    limit: Limit = 50,
    cursor: str = "",
) -> Page:
    """Each letter's outcome."""
    request.auth.require("read letters")
    items = batches.find(id).items.all()
    return page(items.filter(state=state) if state else items, cursor, limit)


@router.post("/batches/{id}/confirm", response=BatchOut)
def confirm_batch(request: ApiRequest, id: int, body: Confirm) -> Batch:
    return batches.confirm(id, actor=request.auth, reason=body.reason, rate=body.rate)


@router.post("/batches/{id}/{control}", response=BatchOut)
def control_batch(
    request: ApiRequest, id: int, control: Literal["approve", "pause", "resume", "stop"], body: Why
) -> Batch:
    return batches.CONTROLS[control](id, actor=request.auth, reason=body.reason)

"""Previewing and steering batches."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Query, Router, Schema, Status
from pydantic import Field

from deadletters import wording
from deadletters.batches import controls, listings, previews, settling, waits
from deadletters.batches.totals import Totals
from deadletters.filters import Page, page
from deadletters.models import Batch, BatchAction, BatchItem, ItemState
from deadletters.plans import Options
from evidence.errors import Invalid
from evidence.requests import Moment, Request
from evidence.routes import ApiRequest

router = Router(tags=["batches"])

Limit = Annotated[int, Query(ge=1, le=1000)]


class BlockerOut(Schema):
    """Why something is not allowed. A program reads this, and a person the sentence beside it."""

    code: str
    facts: dict[str, Any]


class WaitOut(Schema):
    """Some of a batch's letters, and what they wait for."""

    code: str
    letters: int
    name: str
    words: str
    error: str
    next_at: datetime | None


class BatchOut(Schema):
    """A batch. In `totals`, `held` counts by words, and `blockers` by codes.

    `ending` is empty unless the status would mislead: a batch that is `done` may have ended with
    `failures`, `doubt` or `all_skipped`, and a request is `declined` or `withdrawn`."""

    id: int
    action: str
    status: str
    ending: str
    scope: str
    totals: dict[str, Any]
    progress: dict[str, int]
    needs_approval: str | None
    approval: BlockerOut | None
    owner: str
    approved_by: str
    reason: str
    rate: float
    expires_at: str | None
    wave: int
    waits_for: list[WaitOut]
    halt_reason: str
    created_at: datetime

    @staticmethod
    def resolve_totals(batch: Batch) -> dict[str, Any]:
        """The stored totals, with the words beside the codes."""
        in_words = Totals.from_json(batch.totals).held_in_words
        return batch.totals | {"held": in_words, "blockers": batch.totals["held"]}

    @staticmethod
    def resolve_progress(batch: Batch) -> dict[str, int]:
        """Its letters, counted by state."""
        return controls.progress(batch)

    @staticmethod
    def resolve_expires_at(batch: Batch) -> str | None:
        """The new deadline that it gives."""
        return batch.options.get("expires_at")

    @staticmethod
    def resolve_waits_for(batch: Batch) -> list[waits.Wait]:
        """What holds it up."""
        return waits.of(batch)

    @staticmethod
    def resolve_approval(batch: Batch) -> Any:
        """Why a second operator must agree."""
        return Totals.from_json(batch.totals).needs_approval

    @staticmethod
    def resolve_needs_approval(batch: Batch) -> str | None:
        """The same in words."""
        if approval := Totals.from_json(batch.totals).needs_approval:
            return wording.because(approval)
        return None


class Batches(Schema):
    """A page of batches."""

    items: list[BatchOut]
    next_cursor: str | None


class ItemOut(Schema):
    """What has become of one letter in a batch."""

    letter_id: int
    state: str
    wave: int
    note: str
    blocker: BlockerOut | None
    verdicts: list[dict[str, str]] | None

    @staticmethod
    def resolve_note(item: BatchItem) -> str:
        """The blocker in words."""
        return controls.note_of(item)


class Items(Schema):
    """A page of a batch's letters."""

    items: list[ItemOut]
    next_cursor: str | None


class Why(Request):
    """Every intervention has a reason, which goes on record."""

    reason: str


class Preview(Request):
    """An action, and the letters by `ids` or by `filter`.

    `resolve` takes the provider's `list`: CSV, or one id a line. A step that it does not name stays
    in doubt, unless `absent` is `rejected`."""

    action: BatchAction
    ids: list[int] | None = Field(None, max_length=previews.MAX_LETTERS)
    filter: dict[str, str | int] | None = None
    resend: bool = False
    may_repeat: bool = False
    keep_sent: bool = False
    expires_at: Moment | None = None
    listed: str | None = Field(None, alias="list")
    provider: str = ""
    absent: Literal["unknown", "rejected"] = "unknown"
    then: Literal["continue", "hold"] = "continue"


class Confirm(Why):
    """`rate` is in letters a second."""

    rate: float | None = None


@router.post("/batches", response={201: BatchOut})
def preview_batch(request: ApiRequest, body: Preview) -> Status:
    """Freeze a set of letters and total the consequences. Nothing happens until it is confirmed."""
    if body.ids is not None and not body.filter:
        letters, scope = previews.by_ids(body.ids)
    elif body.filter and body.ids is None:
        letters, scope = previews.by_filter(body.filter)
    else:
        raise Invalid("filter", "give either ids or a filter")
    if body.action == BatchAction.RESOLVE:
        evidence = settling.Evidence(
            listings.from_text(body.listed or ""),
            provider=body.provider,
            complete=body.absent == "rejected",
            then=body.then,
        )
        batch = previews.preview_verdicts(letters, evidence, actor=request.auth, scope=scope)
        return Status(201, batch)
    if body.listed is not None:
        raise Invalid("list", "is only for the action resolve")
    options = Options(
        **body.model_dump(include={"resend", "may_repeat", "keep_sent", "expires_at"})
    )
    batch = previews.preview(body.action, letters, actor=request.auth, scope=scope, options=options)
    return Status(201, batch)


@router.get("/batches", response=Batches)
def list_batches(request: ApiRequest, limit: Limit = 20, cursor: str = "") -> Page:
    """Newest first."""
    request.auth.require("read letters")
    return page(Batch.objects.all(), cursor, limit)


@router.get("/batches/{id}", response=BatchOut)
def get_batch(request: ApiRequest, id: int) -> Batch:
    """One batch, with its progress."""
    request.auth.require("read letters")
    return controls.find(id)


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
    items = controls.find(id).items.all()
    if state:
        items = items.filter(state=state)
    return page(items, cursor, limit)


@router.post("/batches/{id}/confirm", response=BatchOut)
def confirm_batch(request: ApiRequest, id: int, body: Confirm) -> Batch:
    """Start a previewed batch, or ask for its approval."""
    return controls.confirm(id, actor=request.auth, reason=body.reason, rate=body.rate)


@router.post("/batches/{id}/{control}", response=BatchOut)
def control_batch(
    request: ApiRequest, id: int, control: Literal["approve", "pause", "resume", "stop"], body: Why
) -> Batch:
    """Stopping a batch that awaits approval declines it."""
    return controls.CONTROLS[control](id, actor=request.auth, reason=body.reason)

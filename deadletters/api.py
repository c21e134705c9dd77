"""The HTTP API for letters and batches."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Query, Router, Schema, Status
from pydantic import Field

from deadletters import actions, batches, cases, edits, handback, intake, plans, records
from deadletters.filters import LetterFilter, Page, page
from deadletters.models import Batch, BatchAction, ItemState, Letter
from deadletters.plans import Options
from evidence.api import ApiRequest
from evidence.errors import Invalid
from evidence.masking import mask
from evidence.requests import Moment, Payload, Request
from evidence.values import loads

router = Router()

Limit = Annotated[int, Query(ge=1, le=1000)]


class LetterOut(Schema):
    id: int
    run_id: str = Field(validation_alias="run.name")
    source: str = Field(validation_alias="run.source")
    workflow: str = Field(validation_alias="run.workflow")
    test: bool = Field(validation_alias="run.test")
    status: str
    reason: str
    stage: str
    error_code: str
    error_message: str
    retry_count: int
    completed_steps: list[str]
    trace_known: bool
    last_checkpoint: str | None
    effects: int
    doubt: bool
    cause_id: int
    previous_id: int | None
    compensation_error: str
    version: int
    created_at: datetime

    @staticmethod
    def resolve_last_checkpoint(letter: Letter) -> str | None:
        return letter.last_checkpoint or None


class Letters(Schema):
    items: list[LetterOut]
    next_cursor: str | None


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


class Taken(Schema):
    id: int | None  # None once retention has removed the letter, or if the record joined another
    run_id: str
    status: str | None
    result: intake.Result


class AllTaken(Schema):
    items: list[Taken]


class Why(Request):
    reason: str


class Act(Why):
    version: int | None = None


class Planned(Act):
    plan_hash: str | None = None


class Replay(Planned, Options):
    pass


class Resolve(Act):
    outcome: Literal["accepted", "rejected"]
    provider_message_id: str | None = Field(None, max_length=256)
    result: Payload = None
    then: Literal["continue", "hold"] = "continue"


class Preview(Request):
    action: BatchAction
    ids: list[int] | None = Field(None, max_length=batches.MAX_LETTERS)
    filter: dict[str, str | int] | None = None
    resend: bool = False
    may_repeat: bool = False
    expires_at: Moment | None = None


class Confirm(Why):
    rate: float | None = None


MAX_RECORDS = 1000
_RECORDS = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"type": ["object", "array"]}}},
    }
}
ACTED = {200: LetterOut, 202: BatchOut}  # 202: a second operator must approve the returned batch


@router.get("/dead-letters", response=Letters, tags=["letters"])
def list_letters(request: ApiRequest, limit: Limit = 50, cursor: str = "") -> Page:
    """Newest first. Filters: status, run_id, q, reason, stage, cause, workflow, tool, provider,
    source, doubt, effects, test, since, until."""
    request.auth.require("read letters")
    given = {name: value for name, value in request.GET.items() if name not in ("limit", "cursor")}
    return page(LetterFilter.select(given).select_related("run").defer("run__input"), cursor, limit)


@router.post(
    "/dead-letters",
    response={200: Taken | AllTaken, 201: Taken | AllTaken},
    tags=["intake"],
    openapi_extra=_RECORDS,
)
def report(request: ApiRequest) -> Status:
    """Take in one interchange record, or a list of up to 1,000: all of it or, if one is bad, none.
    201 if that made a letter. Sending it again makes no second one."""
    request.auth.require("submit runs")
    try:
        body = loads(request.body)
    except ValueError as error:
        raise Invalid("body", str(error)) from None
    many = isinstance(body, list)
    if many and len(body) > MAX_RECORDS:
        raise Invalid("body", f"holds more than {MAX_RECORDS:,} records")
    given = (
        [records.read(one, str(at)) for at, one in enumerate(body)]
        if many
        else [records.read(body)]
    )
    arrivals = intake.take(given, actor=request.auth)
    statuses = dict(
        Letter.objects.filter(pk__in=[a.letter_id for a in arrivals]).values_list("pk", "status")
    )
    items = [
        {
            "id": a.letter_id,
            "run_id": a.record.task_id,
            "status": statuses.get(a.letter_id or 0),
            "result": a.result,
        }
        for a in arrivals
    ]
    added = any(arrival.result == intake.Result.ADDED for arrival in arrivals)
    return Status(201 if added else 200, {"items": items} if many else items[0])


@router.post("/replays/{key}/succeeded", tags=["intake"])
def replay_succeeded(request: ApiRequest, key: str) -> dict[str, str]:
    """The replay with this key ran to its end. A failure is reported as a new record."""
    run = handback.succeeded(key, actor=request.auth)
    return {"run_id": run.name, "status": run.status}


@router.get("/dead-letters/{id}", response=LetterOut, tags=["letters"])
def get_letter(request: ApiRequest, id: int) -> Letter:
    request.auth.require("read letters")
    return cases.get(id).letter


@router.get("/dead-letters/{id}/record", tags=["letters"])
def get_record(request: ApiRequest, id: int) -> dict[str, Any]:
    """The letter in its interchange form."""
    request.auth.require("read letters")
    return records.write([cases.get(id).letter])[0]


@router.get("/dead-letters/{id}/plan", tags=["letters"])
def get_plan(
    request: ApiRequest,
    id: int,
    from_step: str = "",
    resend: bool = False,
    action: BatchAction = BatchAction.REPLAY,
) -> dict[str, Any]:
    request.auth.require("read letters")
    options = Options(from_step=from_step or None, resend=resend)
    return plans.as_json(plans.plan(action, cases.get(id), options))


@router.post("/dead-letters/{id}/plan", tags=["letters"])
def plan_edit(request: ApiRequest, id: int, body: Options) -> dict[str, Any]:
    """The replay plan for these options, with the diff of an edited payload. Changes nothing."""
    request.auth.require("settle letters")
    case = cases.get(id)
    plan = plans.replay_plan(case, edits.checked(case, body))
    step = plans.editable_step(case)
    return plans.as_json(plan) | {
        "payload": step and mask(step.payload),
        "diff": edits.diff_of(plan),
    }


@router.post("/dead-letters/{id}/replay", response=ACTED, tags=["letters"])
def replay(request: ApiRequest, id: int, body: Replay) -> Status:
    """Without `plan_hash`, only a plan that repeats nothing runs."""
    options = Options(**{name: getattr(body, name) for name in Options.model_fields})
    return _act(request, BatchAction.REPLAY, id, body, options)


@router.post("/dead-letters/{id}/compensate", response=ACTED, tags=["letters"])
def compensate(request: ApiRequest, id: int, body: Planned) -> Status:
    return _act(request, BatchAction.COMPENSATE, id, body)


@router.post("/dead-letters/{id}/discard", response=ACTED, tags=["letters"])
def discard(request: ApiRequest, id: int, body: Planned) -> Status:
    return _act(request, BatchAction.DISCARD, id, body)


@router.post("/dead-letters/{id}/restore", response=LetterOut, tags=["letters"])
def restore(request: ApiRequest, id: int, body: Act) -> Letter:
    request.auth.require("settle letters")
    with cases.locked(id, body.version) as case:
        actions.restore(case, actor=request.auth, reason=body.reason)
    return case.letter


@router.post("/dead-letters/{id}/resolve", response=LetterOut, tags=["letters"])
def resolve(request: ApiRequest, id: int, body: Resolve) -> Letter:
    request.auth.require("settle letters")
    with cases.locked(id, body.version) as case:
        verdict = {name: value for name, value in body if name != "version" and value is not None}
        actions.resolve(case, actor=request.auth, **verdict)
    return case.letter


@router.post("/batches", response={201: BatchOut}, tags=["batches"])
def preview_batch(request: ApiRequest, body: Preview) -> Status:
    """Freeze a set of letters and total the consequences. Nothing happens until it is confirmed."""
    if (body.ids is None) == (not body.filter):
        raise Invalid("filter", "give either ids or a filter")
    letters, scope = batches.selection(body.ids, body.filter or {})
    options = Options(resend=body.resend, may_repeat=body.may_repeat, expires_at=body.expires_at)
    batch = batches.preview(body.action, letters, actor=request.auth, scope=scope, options=options)
    return Status(201, batch)


@router.get("/batches", response=Batches, tags=["batches"])
def list_batches(request: ApiRequest, limit: Limit = 20, cursor: str = "") -> Page:
    request.auth.require("read letters")
    return page(Batch.objects.defer("options"), cursor, limit)


@router.get("/batches/{id}", response=BatchOut, tags=["batches"])
def get_batch(request: ApiRequest, id: int) -> Batch:
    request.auth.require("read letters")
    return batches.find(id)


@router.get("/batches/{id}/letters", response=Items, tags=["batches"])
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


@router.post("/batches/{id}/confirm", response=BatchOut, tags=["batches"])
def confirm_batch(request: ApiRequest, id: int, body: Confirm) -> Batch:
    return batches.confirm(id, actor=request.auth, reason=body.reason, rate=body.rate)


@router.post("/batches/{id}/{control}", response=BatchOut, tags=["batches"])
def control_batch(
    request: ApiRequest, id: int, control: Literal["approve", "pause", "resume", "stop"], body: Why
) -> Batch:
    return batches.CONTROLS[control](id, actor=request.auth, reason=body.reason)


def _act(
    request: ApiRequest, action: str, id: int, body: Planned, options: Options | None = None
) -> Status:
    seen: dict[str, Any] = {"plan_hash": body.plan_hash, "version": body.version}
    asked = batches.act(action, id, actor=request.auth, reason=body.reason, options=options, **seen)
    return Status(202, asked) if asked else Status(200, cases.get(id).letter)

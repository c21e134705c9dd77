"""Reading and settling letters."""

from datetime import datetime
from typing import Any, Literal

from ninja import Router, Schema, Status
from pydantic import Field

from deadletters import actions, batches, cases, edits, plans
from deadletters.api.batches import BatchOut, Limit, Why
from deadletters.filters import LetterFilter, Page, page
from deadletters.models import BatchAction, Letter
from deadletters.outside import records
from deadletters.plans import Options
from evidence.api import ApiRequest
from evidence.masking import mask
from evidence.requests import Payload

router = Router(tags=["letters"])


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


ACTED = {200: LetterOut, 202: BatchOut}  # 202: a second operator must approve the returned batch


@router.get("/dead-letters", response=Letters)
def list_letters(request: ApiRequest, limit: Limit = 50, cursor: str = "") -> Page:
    """Newest first. Filters: status, run_id, q, reason, stage, cause, workflow, tool, provider,
    source, doubt, effects, test, since, until."""
    request.auth.require("read letters")
    given = {name: value for name, value in request.GET.items() if name not in ("limit", "cursor")}
    return page(LetterFilter.select(given).select_related("run").defer("run__input"), cursor, limit)


@router.get("/dead-letters/{id}", response=LetterOut)
def get_letter(request: ApiRequest, id: int) -> Letter:
    request.auth.require("read letters")
    return cases.get(id).letter


@router.get("/dead-letters/{id}/record")
def get_record(request: ApiRequest, id: int) -> dict[str, Any]:
    """The letter in its interchange form."""
    request.auth.require("read letters")
    return records.write([cases.get(id).letter])[0]


@router.get("/dead-letters/{id}/plan")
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


@router.post("/dead-letters/{id}/plan")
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


@router.post("/dead-letters/{id}/replay", response=ACTED)
def replay(request: ApiRequest, id: int, body: Replay) -> Status:
    """Without `plan_hash`, only a plan that repeats nothing runs."""
    options = Options(**{name: getattr(body, name) for name in Options.model_fields})
    return _act(request, BatchAction.REPLAY, id, body, options)


@router.post("/dead-letters/{id}/compensate", response=ACTED)
def compensate(request: ApiRequest, id: int, body: Planned) -> Status:
    return _act(request, BatchAction.COMPENSATE, id, body)


@router.post("/dead-letters/{id}/discard", response=ACTED)
def discard(request: ApiRequest, id: int, body: Planned) -> Status:
    return _act(request, BatchAction.DISCARD, id, body)


@router.post("/dead-letters/{id}/restore", response=LetterOut)
def restore(request: ApiRequest, id: int, body: Act) -> Letter:
    request.auth.require("settle letters")
    with cases.locked(id, body.version) as case:
        actions.restore(case, actor=request.auth, reason=body.reason)
    return case.letter


@router.post("/dead-letters/{id}/resolve", response=LetterOut)
def resolve(request: ApiRequest, id: int, body: Resolve) -> Letter:
    request.auth.require("settle letters")
    with cases.locked(id, body.version) as case:
        verdict = {name: value for name, value in body if name != "version" and value is not None}
        actions.resolve(case, actor=request.auth, **verdict)
    return case.letter


def _act(
    request: ApiRequest, action: str, id: int, body: Planned, options: Options | None = None
) -> Status:
    seen: dict[str, Any] = {"plan_hash": body.plan_hash, "version": body.version}
    asked = batches.act(action, id, actor=request.auth, reason=body.reason, options=options, **seen)
    return Status(202, asked) if asked else Status(200, cases.get(id).letter)

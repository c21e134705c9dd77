"""Reading and answering the calls that wait for a person's yes."""

from datetime import datetime
from typing import Any

from ninja import Query, Router, Schema
from pydantic import Field

from deadletters import approvals
from deadletters.api.batches import Limit, Why
from evidence.masking import mask, mask_metadata
from evidence.models import Approval, ApprovalStatus
from evidence.requests import Payload, Request
from evidence.routes import ApiRequest
from evidence.values import MAX_ID, storable_text

router = Router(tags=["approvals"])


class ApprovalOut(Schema):
    """One call that waits, or has waited, for a person's yes."""

    id: int
    run_id: str = Field(validation_alias="step.run.run_id")
    workflow: str = Field(validation_alias="step.run.workflow")
    subject: str = Field(validation_alias="step.run.subject")
    metadata: dict[str, str]  # its run's
    step_id: str
    tool: str = Field(validation_alias="step.tool")
    intent: str = Field(validation_alias="step.intent")
    rationale: str = Field(validation_alias="step.rationale")
    payload: Any
    status: str = Field(validation_alias="shown_status")
    asked_at: datetime
    deadline: datetime | None
    ended_at: datetime | None
    answered_by: str
    reason: str
    edited: bool

    @staticmethod
    def resolve_step_id(approval: Approval) -> str:
        """The id that the run's code gave the step."""
        return approval.step.step_id

    @staticmethod
    def resolve_metadata(approval: Approval) -> dict[str, str]:
        """With its secrets masked."""
        return mask_metadata(approval.step.run.metadata)

    @staticmethod
    def resolve_payload(approval: Approval) -> Any:
        """With its secrets masked."""
        return mask(approval.step.payload)


class Approvals(Schema):
    """A page of approvals, the oldest first."""

    items: list[ApprovalOut]
    next_cursor: str | None


class Yes(Request):
    """A `payload` replaces the one that was asked about."""

    reason: str = ""
    payload: Payload = None


@router.get("/approvals", response=Approvals)
def list_approvals(
    request: ApiRequest,
    run_id: str | None = None,
    ended: bool = False,
    cursor: int = Query(0, ge=0, le=MAX_ID),
    limit: Limit = 100,
) -> dict[str, Any]:
    """The calls that wait for an answer or, with `ended`, those that no longer do."""
    chosen = Approval.objects.answerable()
    if ended:
        chosen = Approval.objects.exclude(status=ApprovalStatus.PENDING)
    if run_id is None:
        request.auth.require("read letters")
    else:
        request.auth.require("read runs")
        chosen = chosen.filter(step__run__run_id=storable_text(run_id))
    with_runs = chosen.select_related("step__run").defer("step__result", "step__run__input")
    items = list(with_runs.filter(pk__gt=cursor)[: limit + 1])
    next_cursor = None
    if len(items) > limit:
        next_cursor = str(items[limit - 1].pk)
    return {"items": items[:limit], "next_cursor": next_cursor}


@router.get("/approvals/{id}", response=ApprovalOut)
def get_approval(request: ApiRequest, id: int) -> Approval:
    """One approval, whatever has become of it."""
    request.auth.require("read letters")
    return approvals.get(id)


@router.post("/approvals/{id}/approve", response=ApprovalOut)
def approve(request: ApiRequest, id: int, body: Yes) -> Approval:
    """Let the call go out. A second answer gets 409."""
    return approvals.approve(id, actor=request.auth, reason=body.reason, payload=body.payload)


@router.post("/approvals/{id}/decline", response=ApprovalOut)
def decline(request: ApiRequest, id: int, body: Why) -> Approval:
    """Refuse the call. A second answer gets 409."""
    return approvals.decline(id, actor=request.auth, reason=body.reason)

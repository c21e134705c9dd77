"""Stopping work that is under way: one run for good, or a workflow for a while."""

from typing import Any, Literal

from ninja import Router, Schema

from deadletters import cancellations, workflows
from deadletters.api.batches import Why
from evidence import submissions
from evidence.api import RunOut, describe_run
from evidence.routes import ApiRequest

router = Router(tags=["runs"])


class WorkflowOut(Schema):
    """How a workflow stands."""

    name: str
    paused: bool


@router.post("/runs/{run_id}/cancel", response=RunOut)
def cancel_run(request: ApiRequest, run_id: str, body: Why) -> dict[str, Any]:
    """Start no further step. The run becomes a letter once its calls in flight are recorded."""
    cancellations.cancel(run_id, actor=request.auth, reason=body.reason)
    return describe_run(submissions.find_run(run_id), request.auth)


@router.post("/workflows/{path:name}/{control}", response=WorkflowOut)
def control_workflow(
    request: ApiRequest, name: str, control: Literal["pause", "resume"], body: Why
) -> dict[str, Any]:
    """While a workflow is paused, its runs begin no call."""
    if control == "pause":
        workflows.pause(name, actor=request.auth, reason=body.reason)
    else:
        workflows.resume(name, actor=request.auth, reason=body.reason)
    return {"name": name, "paused": control == "pause"}

"""Stopping work that is under way: runs for good, or a workflow for a while."""

from typing import Any, Literal

from ninja import Router, Schema
from pydantic import Field

from deadletters import cancellations, workflows
from deadletters.api.batches import Why
from evidence import submissions
from evidence.api import RunOut, describe_run
from evidence.errors import Invalid
from evidence.models import Run
from evidence.requests import Request
from evidence.routes import ApiRequest
from evidence.values import storable_text

router = Router(tags=["runs"])


class WorkflowOut(Schema):
    """How a workflow stands."""

    name: str
    paused: bool


class Chosen(Request):
    """Runs by `run_ids`, or by a `filter`: status, workflow, q, wants_agent, metadata.NAME."""

    run_ids: list[str] | None = Field(None, min_length=1, max_length=cancellations.MAX_RUNS)
    filter: dict[str, str] | None = None


class Cancel(Chosen, Why):
    """Which runs, and why."""


class Cancellation(Schema):
    """The runs that are cancelled, or would be. With `more`, further runs match the filter."""

    run_ids: list[str]
    left_alone: dict[str, str]
    more: bool


@router.post("/cancellations/preview", response=Cancellation)
def preview_cancellation(request: ApiRequest, body: Chosen) -> Cancellation:
    """Changes nothing. To cancel exactly these runs, send their `run_ids`."""
    request.auth.require("cancel runs")
    return _selected(body)


@router.post("/cancellations", response=Cancellation)
def cancel_runs(request: ApiRequest, body: Cancel) -> Cancellation:
    """Cancel up to 500 runs, the oldest first."""
    request.auth.require("cancel runs")
    chosen = _selected(body)
    too_late = cancellations.cancel_each(chosen.run_ids, actor=request.auth, reason=body.reason)
    return Cancellation(
        run_ids=[run_id for run_id in chosen.run_ids if run_id not in too_late],
        left_alone=chosen.left_alone | too_late,
        more=chosen.more,
    )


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


def _selected(body: Chosen) -> Cancellation:
    named = [storable_text(run_id, 200) for run_id in body.run_ids or []]
    if named and body.filter is None:
        selection = cancellations.among(Run.objects.filter(run_id__in=named))
    elif body.filter is not None and not named:
        selection = cancellations.matching(body.filter)
    else:
        raise Invalid("filter", "give either run_ids or a filter")
    run_ids = [run.run_id for run in selection.runs]
    for run_id in set(named) - set(run_ids):
        selection.left_alone.setdefault(run_id, "There is no such run.")
    return Cancellation(run_ids=run_ids, left_alone=selection.left_alone, more=selection.more)

"""Reading and settling letters."""

from datetime import datetime
from typing import Any, Literal

from ninja import Router, Schema, Status
from pydantic import Field

from deadletters import actions, edits, stopped_runs, verdicts, wording
from deadletters.api.batches import BatchOut, Limit, Why
from deadletters.batches import single
from deadletters.context import links
from deadletters.filters import LetterFilter, Page, page, with_runs_and_causes
from deadletters.kinds import StoppedRun
from deadletters.models import BatchAction, Letter
from deadletters.outside import exporting
from deadletters.plans import Options, Plan
from deadletters.spending import estimates
from evidence.masking import mask, mask_metadata
from evidence.requests import Payload
from evidence.routes import ApiRequest

router = Router(tags=["letters"])


class LetterOut(Schema):
    """One stop of one run, and what became of it."""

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
    owner: str = Field(validation_alias="cause.owner")
    ticket: str = Field(validation_alias="cause.ticket")
    metadata: dict[str, str]  # its run's
    links: dict[str, str]  # addresses by their labels
    previous_id: int | None
    compensation_error: str
    keepable: list[str] | None  # the steps that a replay with keep_sent would let stand
    version: int
    created_at: datetime

    @staticmethod
    def resolve_last_checkpoint(letter: Letter) -> str | None:
        """None where no step was completed."""
        return letter.last_checkpoint or None

    @staticmethod
    def resolve_metadata(letter: Letter) -> dict[str, str]:
        """With its secrets masked."""
        return mask_metadata(letter.run.metadata)

    @staticmethod
    def resolve_links(letter: Letter) -> dict[str, str]:
        """Those of `[links]` for which its run has the values."""
        return links.of_run(letter.run)


class Letters(Schema):
    """A page of letters."""

    items: list[LetterOut]
    next_cursor: str | None


class Act(Why):
    """With `version`, the action is refused if the letter has changed since."""

    version: int | None = None


class Planned(Act):
    """With `plan_hash`, the action is refused if its plan has changed since."""

    plan_hash: str | None = None


class Replay(Planned, Options):
    """How to replay, and why."""


class Resolve(Act):
    """A verdict on a step in doubt, or on a call that diverged."""

    outcome: Literal["accepted", "rejected", "same", "new"]
    step_id: str | None = None
    provider_message_id: str | None = Field(None, max_length=256)
    result: Payload = None
    then: Literal["continue", "hold"] = "continue"


ACTED = {200: LetterOut, 202: BatchOut}  # 202: a second operator must approve the returned batch


@router.get("/dead-letters", response=Letters)
def list_letters(request: ApiRequest, limit: Limit = 50, cursor: str = "") -> Page:
    """Newest first. Filters: status, run_id, q, reason, stage, cause, workflow, tool, provider,
    source, doubt, effects, test, since, until, metadata.NAME."""
    request.auth.require("read letters")
    # Clients send an argument that is None as a parameter without a value.
    given = {name: value for name, value in request.GET.items() if value}
    given.pop("limit", None)
    given.pop("cursor", None)
    return page(with_runs_and_causes(LetterFilter.select(given)), cursor, limit)


@router.get("/dead-letters/{id}", response=LetterOut)
def get_letter(request: ApiRequest, id: int) -> Letter:
    """One letter."""
    request.auth.require("read letters")
    return stopped_runs.get(id).letter


@router.get("/dead-letters/{id}/record")
def get_record(request: ApiRequest, id: int) -> dict[str, Any]:
    """The letter in its interchange form."""
    request.auth.require("read letters")
    return exporting.records([stopped_runs.get(id).letter])[0]


@router.get("/dead-letters/{id}/plan")
def get_plan(
    request: ApiRequest,
    id: int,
    from_step: str = "",
    resend: bool = False,
    action: Literal["replay", "compensate", "discard"] = "replay",
) -> dict[str, Any]:
    """What an action would do now, and its `plan_hash`."""
    request.auth.require("read letters")
    options = Options(from_step=from_step or None, resend=resend)
    stopped = stopped_runs.get(id)
    return _as_json(stopped, stopped.plan(action, options))


@router.post("/dead-letters/{id}/plan")
def plan_edit(request: ApiRequest, id: int, body: Options) -> dict[str, Any]:
    """The replay plan for these options, with the diff of an edited payload. Changes nothing."""
    request.auth.require("settle letters")
    stopped = stopped_runs.get(id)
    plan = stopped.plan(BatchAction.REPLAY, edits.checked(stopped, body))
    step = stopped.editable_step()
    return _as_json(stopped, plan) | {
        "payload": step and mask(step.payload),
        "diff": edits.diff_of(stopped, plan.options),
    }


@router.post("/dead-letters/{id}/replay", response=ACTED)
def replay(request: ApiRequest, id: int, body: Replay) -> Status:
    """Without `plan_hash`, only a plan that repeats nothing runs."""
    options = Options(**{name: getattr(body, name) for name in Options.model_fields})
    return _act(request, BatchAction.REPLAY, id, body, options)


@router.post("/dead-letters/{id}/compensate", response=ACTED)
def compensate(request: ApiRequest, id: int, body: Planned) -> Status:
    """Undo the run's effects, latest first."""
    return _act(request, BatchAction.COMPENSATE, id, body)


@router.post("/dead-letters/{id}/discard", response=ACTED)
def discard(request: ApiRequest, id: int, body: Planned) -> Status:
    """Give the run up. Its effects stand."""
    return _act(request, BatchAction.DISCARD, id, body)


@router.post("/dead-letters/{id}/restore", response=LetterOut)
def restore(request: ApiRequest, id: int, body: Act) -> Letter:
    """Bring a discarded letter back to review."""
    request.auth.require("settle letters")
    with stopped_runs.locked(id, body.version) as stopped:
        actions.undo_discard(stopped, actor=request.auth, reason=body.reason)
    return stopped.letter


@router.post("/dead-letters/{id}/resolve", response=LetterOut)
def resolve(request: ApiRequest, id: int, body: Resolve) -> Letter:
    """Say whether a step in doubt happened: `accepted` or `rejected`. It is the first, unless
    `step_id` names another. Of a call that diverged, say `same` (as `step_id`) or `new`."""
    request.auth.require("settle letters")
    verdict = {name: value for name, value in body if name != "version" and value is not None}
    with stopped_runs.locked(id, body.version) as stopped:
        verdicts.give(stopped, actor=request.auth, **verdict)
    return stopped.letter


def _act(
    request: ApiRequest, action: str, id: int, body: Planned, options: Options | None = None
) -> Status:
    request_for_approval = single.act(
        action,
        id,
        actor=request.auth,
        reason=body.reason,
        options=options,
        plan_hash=body.plan_hash,
        version=body.version,
    )
    if request_for_approval:
        return Status(202, request_for_approval)
    return Status(200, stopped_runs.get(id).letter)


def _as_json(stopped: StoppedRun, plan: Plan) -> dict[str, Any]:
    steps = [
        {"step_id": line.step.step_id, "tool": line.tool or line.step.tool, "mark": line.treatment}
        for line in plan.lines
    ]
    approval = plan.needs_approval
    estimate = estimates.of(stopped, plan)
    return {
        "plan_hash": plan.hash,
        "steps": steps,
        "repeats_effect": bool(plan.repeats),
        "edits": {line.step.step_id: line.edit for line in plan.lines if line.edit},
        "will_ask": [line.step.step_id for line in plan.will_ask],
        "stops_again_at": plan.misfit and plan.misfit.step_id,
        "blocked": plan.blocker and wording.sentence(plan.blocker),
        "blocker": plan.blocker and plan.blocker.as_json(),
        "needs_approval": approval and wording.because(approval),
        "approval": approval and approval.as_json(),
        "model_spend": estimate and estimate.as_json(),
    }

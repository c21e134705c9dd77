"""The HTTP API for agents."""

from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import Any

from django.db import transaction
from ninja import Router, Schema, Status
from pydantic import BaseModel, ConfigDict

from evidence import finding, submissions
from evidence.access import Actor, Role
from evidence.masking import mask, mask_metadata
from evidence.models import WAITING, Attempt, Run, RunStatus, Step
from evidence.requests import ManyRunsRequest, RunRequest, SignalRequest, StepRequest
from evidence.routes import ApiRequest, Reply, Wait, light
from evidence.waiting import signals

router = Router(tags=["runs"])


# Not ninja's Schema, which takes several times as long to read a row.
class AttemptOut(BaseModel):
    """One call of a step."""

    model_config = ConfigDict(from_attributes=True)

    number: int
    started_at: datetime
    ended_at: datetime | None
    outcome: str
    code: str
    message: str
    detail: Any


class StepOut(BaseModel):
    """A step, with its evidence."""

    run_id: str
    step_id: str
    intent: str
    tool: str
    idempotency_key: str
    status: str
    undone: bool
    waiting: bool  # for an approval, a time or a signal
    wake_at: datetime | None
    provider_message_id: str | None
    attempts: int
    evidence: list[AttemptOut]
    result: Any
    created_at: datetime


class AddedStepOut(StepOut):
    """A step, and how its run stands."""

    run_status: str


class RunOut(BaseModel):
    """A run, with its steps."""

    run_id: str
    workflow: str
    version: str  # of a Python workflow that has several
    subject: str
    metadata: dict[str, str]
    status: str
    open: bool
    test: bool
    emptied: bool
    erased: str  # "whole" or "part", if a person's data was erased from it
    guarded: bool
    wanted_since: datetime | None  # it waits for its agent to take it up
    heard_at: datetime | None  # from its agent
    expires_at: datetime | None
    created_at: datetime
    result: Any  # what its code returned
    steps: list[StepOut]
    superseded_steps: list[StepOut]


class SubmittedOut(BaseModel):
    """One of many runs. It is not `created` if an earlier request has started it."""

    run_id: str
    created: bool


class ManyRunsOut(BaseModel):
    """The runs of a request, in its order."""

    runs: list[SubmittedOut]


class SignalOut(Schema):
    """A signal that a run has received."""

    signal_id: str
    name: str
    at: datetime


@light(router, "/runs", response={200: RunOut, 201: RunOut})
def start_run(request: ApiRequest, body: RunRequest) -> Reply:
    """Start a run. The same body again gets 200; another body under that id gets 409."""
    request.auth.require("submit runs")
    run, created, new_steps = submissions.submit(body)
    if created:
        return Reply(_run(run, new_steps, [], request.auth), 201)
    return Reply(describe_run(run, request.auth))


@router.post("/bulk/runs", response=ManyRunsOut)
def start_runs(request: ApiRequest, body: ManyRunsRequest) -> dict[str, Any]:
    """Start up to 1,000 runs in one commit. If one is refused, none is started."""
    request.auth.require("submit runs")
    submitted = submissions.submit_all(body.runs)
    runs = [{"run_id": each.run.run_id, "created": each.created} for each in submitted]
    return {"runs": runs}


@router.get("/runs/{run_id}", response=RunOut)
def get_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """A run's status, and each step with its evidence."""
    request.auth.require("read runs")
    return describe_run(submissions.find_run(run_id), request.auth)


@light(router, "/runs/{run_id}/steps", response={200: AddedStepOut, 201: AddedStepOut})
def add_step(request: ApiRequest, run_id: str, body: StepRequest, wait: Wait = 0) -> Reply:
    """Add a step to an open run, and wait up to `wait` seconds (60 at most) for its receipt."""
    request.auth.require("submit runs")
    step, created = submissions.add_step(run_id, body)
    if created:
        return _added(step, [], request.auth, status=201)
    return _added(step, finding.attempts_of(step), request.auth, status=200)


@router.post("/runs/{run_id}/close", response=RunOut)
def close_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """Say that an open run will get no more steps."""
    request.auth.require("submit runs")
    return describe_run(submissions.close_run(run_id), request.auth)


@router.post("/runs/{run_id}/signals", response={200: SignalOut, 201: SignalOut})
def send_signal(request: ApiRequest, run_id: str, body: SignalRequest) -> Status:
    """Give a run news that its code waits for, now or later. A repeated `signal_id` gets 200."""
    request.auth.require("submit runs")
    with transaction.atomic():
        run = submissions.find_run(run_id, lock=True)
        signal, created = signals.receive(run, body, sender=request.auth.name)
    return Status(_status(created=created), signal)


def _added(step: Step, attempts: list[Attempt], actor: Actor, *, status: int) -> Reply:
    answer = _step(step, step.run.name, attempts, actor) | {"run_status": step.run.status}
    body = AddedStepOut.model_validate(answer).model_dump()
    if step.accepted or step.run.status != RunStatus.RUNNING:
        return Reply(body, status)
    return Reply(body, status, again=partial(_added_now, step, actor, status=status))


def _added_now(added: Step, actor: Actor, *, status: int) -> Reply:
    """The step as it is now. A replay may have given it a new row."""
    run = submissions.find_run(added.run.run_id)
    step = finding.current_step(run, added.step_id)
    if step is None:
        step = run.steps.filter(step_id=added.step_id).latest("generation")
    return _added(step, finding.attempts_of(step), actor, status=status)


def _status(*, created: bool) -> int:
    if created:
        return 201
    return 200


def describe_run(run: Run, actor: Actor) -> dict[str, Any]:
    """The fields of RunOut."""
    steps = finding.steps_of(run)
    return _run(run, steps, finding.attempts_of(*steps), actor)


def _run(run: Run, steps: list[Step], attempts: list[Attempt], actor: Actor) -> dict[str, Any]:
    by_step = defaultdict(list)
    for attempt in attempts:
        by_step[attempt.step_id].append(attempt)
    current = []
    superseded = []
    for step in steps:
        answer = _step(step, run.name, by_step[step.pk], actor)
        if step.superseded:
            superseded.append(answer)
        else:
            current.append(answer)
    answer = vars(run) | {
        "run_id": run.name,
        "metadata": mask_metadata(run.metadata),
        "result": _as_seen_by(actor, run.result),
        "steps": current,
        "superseded_steps": superseded,
    }
    if any(step["waiting"] for step in current) and run.status == RunStatus.RUNNING:
        answer["status"] = WAITING
    return RunOut.model_validate(answer).model_dump()


def _step(step: Step, run_id: str, attempts: list[Attempt], actor: Actor) -> dict[str, Any]:
    return vars(step) | {
        "run_id": run_id,
        "undone": step.undone_at is not None,
        "provider_message_id": step.provider_message_id or None,
        "evidence": attempts,
        "result": _as_seen_by(actor, step.result),
    }


def _as_seen_by(actor: Actor, result: Any) -> Any:
    if actor.role == Role.AGENT:  # an agent acts on its results, so it gets them as they are
        return result
    return mask(result)

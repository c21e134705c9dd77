"""The HTTP API for agents."""

from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import Any

from django.db import transaction
from ninja import Router, Schema, Status

from evidence import submissions
from evidence.access import Actor, Role
from evidence.masking import mask, mask_metadata
from evidence.models import WAITING, Attempt, Run, RunStatus, Step
from evidence.requests import RunRequest, SignalRequest, StepRequest
from evidence.routes import ApiRequest, Reply, Wait, light
from evidence.waiting import signals

router = Router(tags=["runs"])


class AttemptOut(Schema):
    """One call of a step."""

    number: int
    started_at: datetime
    ended_at: datetime | None
    outcome: str
    code: str
    message: str
    detail: Any


class StepOut(Schema):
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


class RunOut(Schema):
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


class SignalOut(Schema):
    """A signal that a run has received."""

    signal_id: str
    name: str
    at: datetime


@router.post("/runs", response={200: RunOut, 201: RunOut})
def start_run(request: ApiRequest, body: RunRequest) -> Status:
    """Start a run. The same body again gets 200; another body under that id gets 409."""
    request.auth.require("submit runs")
    run, created = submissions.submit(body)
    return Status(_status(created=created), describe_run(run, request.auth))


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
    return _added(step, run_id, request.auth, status=_status(created=created))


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


def _added(added: Step, run_id: str, actor: Actor, *, status: int) -> Reply:
    """The step as it is now. A replay may have given it a new row."""
    its_rows = Step.objects.filter(run=added.run_id, step_id=added.step_id).select_related("run")
    step = its_rows.defer("payload", "run__input").latest("generation")
    answer = _step(step, run_id, list(step.evidence.all()), actor)
    body = AddedStepOut.model_validate(answer | {"run_status": step.run.status}).model_dump()
    if step.accepted or step.run.status != RunStatus.RUNNING:
        return Reply(body, status)
    return Reply(body, status, again=partial(_added, added, run_id, actor, status=status))


def _status(*, created: bool) -> int:
    if created:
        return 201
    return 200


def describe_run(run: Run, actor: Actor) -> dict[str, Any]:
    """The fields of RunOut."""
    attempts = defaultdict(list)
    for attempt in Attempt.objects.filter(step__run=run).defer("reply"):
        attempts[attempt.step_id].append(attempt)
    current = []
    superseded = []
    for step in run.steps.defer("payload"):
        answer = _step(step, run.name, attempts[step.pk], actor)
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
    return answer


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

"""The HTTP API for agents."""

import threading
import time
from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any

from django.db import connection
from django.http import HttpRequest
from ninja import Query, Router, Schema, Status

from evidence import runs
from evidence.access import Actor, Role
from evidence.masking import mask
from evidence.models import Attempt, Run, RunStatus, Step, StepStatus
from evidence.requests import RunRequest, StepRequest

router = Router(tags=["runs"])

MAX_WAIT = 60
# A wait holds one of the web process's threads; past this many, a request is answered at once.
_waiters = threading.BoundedSemaphore(48)


class ApiRequest(HttpRequest):
    auth: Actor


class AttemptOut(Schema):
    number: int
    started_at: datetime
    ended_at: datetime | None
    outcome: str
    code: str
    message: str
    detail: Any


class StepOut(Schema):
    run_id: str
    step_id: str
    intent: str
    tool: str
    idempotency_key: str
    status: str
    undone: bool
    provider_message_id: str | None
    attempts: int
    evidence: list[AttemptOut]
    result: Any
    created_at: datetime


class AddedStepOut(StepOut):
    run_status: str


class RunOut(Schema):
    run_id: str
    workflow: str
    subject: str
    status: str
    open: bool
    test: bool
    emptied: bool
    expires_at: datetime | None
    created_at: datetime
    steps: list[StepOut]
    superseded_steps: list[StepOut]


@router.post("/runs", response={200: RunOut, 201: RunOut})
def start_run(request: ApiRequest, body: RunRequest) -> Status:
    """Start a run. The same body again gets 200; another body under that id gets 409."""
    request.auth.require("submit runs")
    run, created = runs.submit(body)
    return Status(201 if created else 200, _run(run, request.auth))


@router.get("/runs/{run_id}", response=RunOut)
def get_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    request.auth.require("read runs")
    return _run(runs.find_run(run_id), request.auth)


@router.post("/runs/{run_id}/steps", response={200: AddedStepOut, 201: AddedStepOut})
def add_step(
    request: ApiRequest,
    run_id: str,
    body: StepRequest,
    wait: Annotated[float, Query(ge=0, le=3600)] = 0,
) -> Status:
    """Add a step to an open run, and wait up to `wait` seconds (60 at most) for its receipt."""
    request.auth.require("submit runs")
    step, created = runs.add_step(run_id, body)
    current = Step.objects.filter(run=step.run_id, step_id=step.step_id, superseded=False)
    waiting = current.filter(run__status=RunStatus.RUNNING).exclude(status=StepStatus.ACCEPTED)
    if wait and _waiters.acquire(blocking=False):
        try:
            started = time.monotonic()
            while waiting.exists() and (waited := time.monotonic() - started) < min(wait, MAX_WAIT):
                if waited > 2:
                    connection.close()
                time.sleep(min(0.01 + waited / 5, 0.5))
        finally:
            _waiters.release()
    step = current.select_related("run").defer("payload", "run__input").get()
    out = _step(step, run_id, list(step.evidence.all()), request.auth)
    return Status(201 if created else 200, out | {"run_status": step.run.status})


@router.post("/runs/{run_id}/close", response=RunOut)
def close_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """Say that an open run will get no more steps."""
    request.auth.require("submit runs")
    return _run(runs.close_run(run_id), request.auth)


def _run(run: Run, actor: Actor) -> dict[str, Any]:
    attempts = defaultdict(list)
    for attempt in Attempt.objects.filter(step__run=run).defer("reply"):
        attempts[attempt.step_id].append(attempt)
    steps: dict[bool, list[dict[str, Any]]] = {False: [], True: []}
    for step in run.steps.defer("payload"):
        steps[step.superseded].append(_step(step, run.name, attempts[step.pk], actor))
    return vars(run) | {"run_id": run.name, "steps": steps[False], "superseded_steps": steps[True]}


def _step(step: Step, run_id: str, attempts: list[Attempt], actor: Actor) -> dict[str, Any]:
    return vars(step) | {
        "run_id": run_id,
        "undone": step.undone_at is not None,
        "provider_message_id": step.provider_message_id or None,
        "evidence": attempts,
        # An agent acts on its results, so it gets them as they are.
        "result": step.result if actor.role == Role.AGENT else mask(step.result),
    }

"""The HTTP API for agents."""

import threading
import time
from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any

from django.db import connection
from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Query, Router, Schema, Status

from evidence import submissions
from evidence.access import Actor, Role
from evidence.masking import mask
from evidence.models import Attempt, Run, RunStatus, Step
from evidence.requests import RunRequest, StepRequest

router = Router(tags=["runs"])

MAX_WAIT = 60
# A wait holds one of the web process's threads; past this many, a request is answered at once.
_waiters = threading.BoundedSemaphore(48)


class ApiRequest(HttpRequest):
    """A request whose token has been checked."""

    auth: Actor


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
    run, created = submissions.submit(body)
    return _answer(_run(run, request.auth), created=created)


@router.get("/runs/{run_id}", response=RunOut)
def get_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """A run's status, and each step with its evidence."""
    request.auth.require("read runs")
    return _run(submissions.find_run(run_id), request.auth)


@router.post("/runs/{run_id}/steps", response={200: AddedStepOut, 201: AddedStepOut})
def add_step(
    request: ApiRequest,
    run_id: str,
    body: StepRequest,
    wait: Annotated[float, Query(ge=0, le=3600)] = 0,
) -> Status:
    """Add a step to an open run, and wait up to `wait` seconds (60 at most) for its receipt."""
    request.auth.require("submit runs")
    step, created = submissions.add_step(run_id, body)
    its_row = Step.objects.current().filter(run=step.run_id, step_id=step.step_id)
    if wait:
        _wait_while(its_row.unfinished().filter(run__status=RunStatus.RUNNING), min(wait, MAX_WAIT))
    step = its_row.select_related("run").defer("payload", "run__input").get()
    answer = _step(step, run_id, list(step.evidence.all()), request.auth)
    return _answer(answer | {"run_status": step.run.status}, created=created)


@router.post("/runs/{run_id}/close", response=RunOut)
def close_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """Say that an open run will get no more steps."""
    request.auth.require("submit runs")
    return _run(submissions.close_run(run_id), request.auth)


def _wait_while(rows: QuerySet, seconds: float) -> None:
    if not _waiters.acquire(blocking=False):
        return
    try:
        started = time.monotonic()
        while rows.exists() and (waited := time.monotonic() - started) < seconds:
            if waited > 2:
                connection.close()
            time.sleep(min(0.01 + waited / 5, 0.5))
    finally:
        _waiters.release()


def _answer(body: dict[str, Any], *, created: bool) -> Status:
    if created:
        return Status(201, body)
    return Status(200, body)


def _run(run: Run, actor: Actor) -> dict[str, Any]:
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
    return vars(run) | {"run_id": run.name, "steps": current, "superseded_steps": superseded}


def _step(step: Step, run_id: str, attempts: list[Attempt], actor: Actor) -> dict[str, Any]:
    result = step.result
    if actor.role != Role.AGENT:  # an agent acts on its results, so it gets them as they are
        result = mask(result)
    return vars(step) | {
        "run_id": run_id,
        "undone": step.undone_at is not None,
        "provider_message_id": step.provider_message_id or None,
        "evidence": attempts,
        "result": result,
    }

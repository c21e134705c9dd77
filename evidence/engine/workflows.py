"""Runs a Python workflow from its top, giving it the stored results of finished steps."""

import inspect
import threading
from collections import deque
from copy import deepcopy
from datetime import datetime
from typing import Any, NoReturn

from django.db import connection
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from evidence.catalog import catalog
from evidence.engine.calls import unexpected
from evidence.engine.flight import Flight, Halt
from evidence.errors import problems
from evidence.models import Step, StepStatus, StopReason
from evidence.requests import StepRequest
from evidence.runs import Failure
from evidence.steps import fingerprint, new_step
from evidence.values import MAX_STEPS


class WorkflowRun:
    """The `run` that a workflow function receives."""

    def __init__(self, flight: Flight) -> None:
        self.run_id = flight.run.run_id
        self.subject = flight.run.subject
        self._flight = flight
        current = [step for step in flight.steps if not step.superseded and not step.undoes_id]
        self._stored = deque(step for step in current if not step.provisional)
        self._provisional = {step.step_id: step for step in current if step.provisional}
        self._newest = {s.step_id: s for s in sorted(flight.steps, key=lambda s: s.generation)}
        self._asked: set[str] = set()
        self._thread = threading.current_thread()
        self._ended: BaseException | None = None

    def step(
        self,
        step_id: str,
        tool: str,
        payload: Any,
        *,
        intent: str | None = None,
        prompt_version: str | None = None,
        model: str | None = None,
        decided_at: datetime | None = None,
        rationale: str | None = None,
    ) -> Any:
        """Take one step and return its result, as JSON values."""
        if self._ended:
            raise Halt
        if threading.current_thread() is not self._thread or connection.in_atomic_block:
            raise RuntimeError("Call run.step in the workflow's own thread, outside a transaction.")
        decision = {"prompt_version": prompt_version, "model": model}
        decision |= {"decided_at": decided_at, "rationale": rationale}  # type: ignore[dict-item]
        if isinstance(payload, BaseModel):  # a JSON dump would send a secret's mask in its place
            payload = to_jsonable_python(_revealed(payload.model_dump(by_alias=True)), fallback=str)
        try:
            request = self._request(
                step_id=step_id, tool=tool, payload=payload, intent=intent, decision=decision
            )
            step = self._find(request)
            self._asked.add(step_id)
            self._flight.allow(0)
            if step.status != StepStatus.ACCEPTED:
                self._flight.perform(step)
        except BaseException as error:
            self._ended = error
            raise Halt from error
        return deepcopy(step.result)

    def execute(self) -> None:
        """Return if the function ran to its end and still fits its stored steps."""
        run = self._flight.run
        function = catalog().workflows.get(run.workflow)
        if function is None:
            self._stop(
                StopReason.WORKFLOW_CHANGED, "missing", f"No workflow is named {run.workflow!r}."
            )
        raised = None
        try:
            value = function(self, deepcopy(run.input))
            if inspect.iscoroutine(value) or inspect.isgenerator(value):
                value.close()
                raise TypeError("A workflow is a plain function: no async def, no yield.")
        except BaseException as error:
            raised = error
        # However the function dealt with it, a stop is a stop.
        if self._ended:
            raise self._ended
        if raised:
            failed = unexpected(raised)
            self._stop(StopReason.WORKFLOW_ERROR, failed.code, failed.message, failed.reply)
        if self._stored:
            self._changed(f"The code ended without asking for {self._stored[0].step_id!r}.")
        self._drop_unused()

    def _request(self, **fields: Any) -> StepRequest:
        try:
            request = StepRequest(**fields)
        except ValidationError as error:
            self._stop(StopReason.WORKFLOW_ERROR, "bad_step", f"run.step: {problems(error)}")
        if request.step_id in self._asked:
            self._stop(StopReason.WORKFLOW_ERROR, "bad_step", f"{request.step_id!r} is used twice.")
        if len(self._asked) >= MAX_STEPS:
            self._stop(
                StopReason.WORKFLOW_ERROR, "too_long", f"A run has at most {MAX_STEPS:,} steps."
            )
        return request

    def _find(self, request: StepRequest) -> Step:
        position = len(self._asked)
        if self._stored:
            step = self._stored[0]
            if step.step_id != request.step_id:
                self._changed(f"The code asks for {request.step_id!r}, not {step.step_id!r}.")
            if step.fingerprint != fingerprint(request):
                self._changed(f"The code asks for {step.step_id!r} with another tool or payload.")
            return self._stored.popleft()
        if left := self._provisional.pop(request.step_id, None):
            left.provisional = False
            left.superseded = left.fingerprint != fingerprint(request)
            left.position = left.position if left.superseded else position
            self._save([left])
            if not left.superseded:
                return left
        return new_step(self._flight.run, position, request, self._newest.get(request.step_id))

    def _drop_unused(self) -> None:
        for step in self._provisional.values():
            step.provisional, step.superseded = False, True
        if self._provisional:
            self._save(list(self._provisional.values()))

    def _save(self, steps: list[Step]) -> None:
        fields = ["provisional", "superseded", "position"]
        self._flight.commit(lambda: Step.objects.bulk_update(steps, fields))

    def _changed(self, message: str) -> NoReturn:
        self._stop(StopReason.WORKFLOW_CHANGED, "steps_differ", message)

    def _stop(self, reason: StopReason, code: str, message: str, trace: str = "") -> NoReturn:
        # A step that was waiting for its next try stops with the run, and keeps any doubt.
        waiting = next((step for step in self._stored if step.status != StepStatus.ACCEPTED), None)
        self._flight.stop(Failure(reason, code, message, waiting, trace))


def _revealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _revealed(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_revealed(part) for part in value]
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value

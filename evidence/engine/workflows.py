"""Runs a Python workflow from its top, giving it the stored results of finished steps."""

import inspect
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NoReturn, Protocol

from django.db import connection
from pydantic import ValidationError

from evidence import objects, refusals, step_ids
from evidence.calls import unexpected
from evidence.catalog import catalog
from evidence.engine.executor import Halt
from evidence.errors import problems
from evidence.letters import NO_SUCH_WORKFLOW, STEPS_DIFFER, Failure
from evidence.models import Run, Step, StopReason
from evidence.receipts import Refused
from evidence.requests import StepRequest, storable_payload
from evidence.steps import fingerprint, new_step
from evidence.tools import waits
from evidence.tools.base import Tool
from evidence.transitions import steps
from evidence.values import MAX_STEPS


class Carrier(Protocol):
    """What takes a workflow's steps: an executor, a dry run or a test's rehearsal."""

    run: Run
    steps: list[Step]
    in_code: bool  # of the workflow, and not of the engine

    def perform(self, step: Step, *, raise_refusal: bool = False) -> None:
        """Return once the step is accepted."""

    def wait(self, step: Step) -> None:
        """Return once a sleep, or a wait for a signal, is over."""

    def result_of(self, step: Step) -> Any:
        """The result of an accepted step, which the code may change."""

    def stop(self, failure: Failure) -> NoReturn:
        """Turn the run into a letter."""

    def commit(self, change: Callable[[], object]) -> None:
        """Make a change to the stored steps."""

    def note_progress(self) -> None:
        """The code has come to another step."""


class WorkflowRun:
    """The `run` that a workflow function receives."""

    def __init__(self, executor: Carrier, function: Callable[..., Any] | None = None) -> None:
        self._function = function or catalog().function_of(
            executor.run.workflow, executor.run.version
        )
        self.run_id = executor.run.run_id
        self.subject = executor.run.subject
        self._executor = executor
        forward = [step for step in executor.steps if step.is_forward]
        # The code must ask for these, in this order.
        self._expected = deque(step for step in forward if not step.provisional)
        # A replay left these for the code to take, if it asks for the very same call again.
        self._offered = {step.step_id: step for step in forward if step.provisional}
        oldest_first = sorted(executor.steps, key=lambda step: step.generation)
        self._newest = {step.step_id: step for step in oldest_first}
        self._asked: set[str] = set()
        self._refused: dict[Refused, Step] = {}
        # The finished steps that the code now asks for with another payload, and that payload.
        self._reworded: dict[str, Any] = {}
        self._thread = threading.current_thread()
        self._transactions = len(connection.atomic_blocks)
        self._ended_by: BaseException | None = None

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
        raise_refusal: bool = False,
    ) -> Any:
        """Take one step and return its result, as JSON values.

        With `raise_refusal`, a step that is certainly refused raises Refused, and the run goes on.
        """
        decision = {
            "prompt_version": prompt_version,
            "model": model,
            "decided_at": decided_at,
            "rationale": rationale,
        }
        fields = {
            "step_id": step_id,
            "tool": tool,
            "payload": payload,
            "intent": intent,
            "decision": decision,
        }
        return self._take(fields, partial(self._executor.perform, raise_refusal=raise_refusal))

    def sleep(self, step_id: str, seconds: float | timedelta) -> None:
        """Go on after this time, a year at most. Meanwhile the run holds no worker."""
        self._wait(step_id, waits.SLEEP, {"seconds": in_seconds(seconds)})

    def wait_for(self, step_id: str, name: str, timeout: float | timedelta | None = None) -> Any:
        """The data of the run's next signal of this name, or None if `timeout` passes first."""
        return self._wait(step_id, waits.WAIT_FOR, {"name": name, "timeout": in_seconds(timeout)})

    def execute(self) -> None:
        """Return if the function ran to its end and still fits its stored steps."""
        raised = self._call_function()
        self._executor.in_code = False
        # However the function dealt with it, a stop is a stop.
        if self._ended_by:
            raise self._ended_by
        if raised or not any(step.finished for step in self._expected):
            self._stop_if_reworded()
        if isinstance(raised, Refused) and raised in self._refused:
            self._executor.stop(refusals.as_failure(self._refused[raised]))
        if raised:
            failed = unexpected(raised)
            self._stop(StopReason.WORKFLOW_ERROR, failed.code, failed.message, trace=failed.reply)
        if self._expected:
            self._changed(f"The code ended without asking for {self._expected[0].step_id!r}.")
        if self._offered:
            self._retire(list(self._offered.values()))

    def _take(self, fields: dict[str, Any], do: Callable[[Step], None]) -> Any:
        """The result of the step with these fields. `do` is called unless it is accepted."""
        if self._ended_by:
            raise Halt
        in_transaction = len(connection.atomic_blocks) > self._transactions
        if threading.current_thread() is not self._thread or in_transaction:
            raise RuntimeError("Call run.step in the workflow's own thread, outside a transaction.")
        self._executor.in_code = False
        try:
            request = self._request(**fields)
            step = self._find(request)
            self._asked.add(request.step_id)
            self._executor.note_progress()
            if not step.accepted:
                do(step)
            return self._executor.result_of(step)
        except Refused as refused:
            self._refused[refused] = step
            raise
        except BaseException as error:
            self._ended_by = error
            raise Halt from error
        finally:
            self._executor.note_progress()
            self._executor.in_code = True

    def _wait(self, step_id: str, tool: Tool, payload: dict[str, Any]) -> Any:
        try:
            if not self._has_begun(step_id, tool, payload):
                waits.require_sound(tool, payload)
        except ValueError as error:
            raise ValueError(f"The wait {step_id!r} is not possible. {error}") from None
        fields = {"step_id": step_id, "tool": tool.name, "payload": payload}
        return self._take(fields, self._executor.wait)

    def _has_begun(self, step_id: str, tool: Tool, payload: dict[str, Any]) -> bool:
        """If so, its length no longer counts: the time left until a date may now be negative."""
        stored = self._newest.get(step_ids.stored(str(step_id)))
        if stored is None or stored.superseded:
            return False
        return stored.fingerprint == waits.fingerprint(tool.name, payload)

    def _call_function(self) -> BaseException | None:
        """Returns what it raised."""
        run = self._executor.run
        if self._function is None:
            missing = f"No workflow is named {run.workflow!r}."
            if run.workflow in catalog().workflows:
                missing = f"The workflow {run.workflow!r} no longer has version {run.version}."
            self._stop(StopReason.WORKFLOW_CHANGED, NO_SUCH_WORKFLOW, missing)
        self._executor.in_code = True
        try:
            value = self._function(self, deepcopy(run.input))
            if inspect.iscoroutine(value) or inspect.isgenerator(value):
                value.close()
                raise TypeError("A workflow is a plain function: no async def, no yield.")
        except BaseException as error:
            return error
        with suppress(Exception):  # the work is done, whatever became of its summary
            run.result = storable_payload(objects.as_result(value))
        return None

    def _request(self, **fields: Any) -> StepRequest:
        try:
            request = StepRequest(**fields)
        except ValidationError as error:
            self._stop(StopReason.WORKFLOW_ERROR, "bad_step", f"run.step: {problems(error)}")
        if request.step_id in self._asked:
            twice = f"{request.step_id!r} is used twice."
            self._stop(StopReason.WORKFLOW_ERROR, "bad_step", twice)
        if len(self._asked) >= MAX_STEPS:
            too_long = f"A run has at most {MAX_STEPS:,} steps."
            self._stop(StopReason.WORKFLOW_ERROR, "too_long", too_long)
        return request

    def _find(self, request: StepRequest) -> Step:
        """The stored step that answers this request, or else a new one."""
        if self._expected:
            return self._next_expected(request)
        self._stop_if_reworded()
        position = len(self._asked)
        if offered := self._offered.pop(request.step_id, None):
            if offered.fingerprint == fingerprint(request):
                self._executor.commit(partial(steps.take_offered, offered, position))
                return offered
            self._retire([offered])
        earlier = self._newest.get(request.step_id)
        return new_step(self._executor.run, position, request, after=earlier)

    def _next_expected(self, request: StepRequest) -> Step:
        step = self._expected[0]
        if not step.finished:
            self._stop_if_reworded()
        if step.step_id != request.step_id:
            self._changed(f"The code asks for {request.step_id!r}, not {step.step_id!r}.")
        if step.fingerprint == fingerprint(request):
            return self._expected.popleft()
        if step.tool != request.tool:
            self._changed(
                f"The code asks for {step.step_id!r} with {request.tool!r}, not {step.tool!r}."
            )
        if not step.finished:
            self._changed(_another_payload(step.step_id), {step.step_id: request.payload})
        if not step.kept:  # the code goes on through the finished steps, so that all are found
            self._reworded[step.step_id] = request.payload
        return self._expected.popleft()

    def _stop_if_reworded(self) -> None:
        for step_id in self._reworded:
            self._changed(_another_payload(step_id), keepable=True)

    def _retire(self, unused: list[Step]) -> None:
        rows = Step.objects.filter(pk__in=[step.pk for step in unused])
        self._executor.commit(partial(steps.retire, rows))

    def _changed(
        self, message: str, asked_now: dict[str, Any] | None = None, *, keepable: bool = False
    ) -> NoReturn:
        self._stop(
            StopReason.WORKFLOW_CHANGED,
            STEPS_DIFFER,
            message,
            differs_at=next(iter(self._reworded), None) or self._expected[0].step_id,
            asked_now=self._reworded | (asked_now or {}),
            keepable=keepable,
        )

    def _stop(self, reason: StopReason, code: str, message: str, **details: Any) -> NoReturn:
        # A step that was waiting for its next try stops with the run, and keeps any doubt.
        waiting = next((step for step in self._expected if not step.finished), None)
        self._executor.stop(Failure(reason, code, message, waiting, **details))


def _another_payload(step_id: str) -> str:
    return f"The code asks for {step_id!r} with another payload."


def in_seconds(time: float | timedelta | None) -> float | None:
    """A length of time, as a wait's payload has it."""
    if isinstance(time, timedelta):
        return time.total_seconds()
    return time

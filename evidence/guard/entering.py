"""An agent enters a run's guard, and leaves it."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone
from pydantic import ValidationError

from evidence import refusals, submissions
from evidence.config import config
from evidence.errors import Conflict, Invalid, Refusal, RunStopped, problems
from evidence.guard import holds, instructions, lapses
from evidence.guard.instructions import Instruction
from evidence.guard.messages import Error, HoldRequest, LeaveRequest
from evidence.letters import Failure
from evidence.models import Run, RunKind, RunStatus, Step, StepStatus, StopReason
from evidence.requests import RunRequest, storable_payload
from evidence.transitions import runs, steps
from evidence.values import digest


class Held(Conflict):
    """Another process holds the run."""

    code = "held"


class NotOffered(Conflict):
    """The run no longer waits for an agent."""

    code = "not_offered"


class OtherRun(Conflict):
    """The id belongs to a run that is not the one which the agent means."""

    code = "other_run"


def enter(run_id: str, request: HoldRequest) -> Run:
    """Hold the run, and start it if it is new. One that has succeeded is returned unheld."""
    with transaction.atomic():
        created = not request.offered and _start(run_id, request)
        run = holds.lock(run_id)
        if created:
            _grant(run, request)
            return run
        _require_same_run(run, request)
        if run.status == RunStatus.SUCCEEDED and not request.offered:
            return run
        if holds.confirm(run, request.hold):  # only the answer was lost
            return run
        if Run.objects.filter(pk=run.pk, held_until__lt=Now()).exists():
            lapses.end_hold(run)
            run = holds.lock(run_id)
        refusal = _refusal(run, request)
        if refusal is None:
            _take_over(run, request)
            return run
    raise refusal  # outside the transaction, which may have written a letter


@transaction.atomic
def leave(run_id: str, request: LeaveRequest) -> Instruction:
    """Let go of the run, as the outcome of the agent's code says."""
    run = holds.lock(run_id)
    if request.outcome == "interrupted":
        return _interrupt(run, request)
    if not holds.confirm(run, request.hold):
        return _left_before(run, request)
    run.heard_at = timezone.now()
    failures = lapses.end_open_attempts(run)
    holds.release(run)
    if failures:
        runs.stop(run, failures[0])
        return instructions.stop(run)
    if run.stopping:
        runs.finish_stopping(run)
        return instructions.stop(run)
    if request.error:
        runs.stop(run, _failure(run, request.error))
    elif run.status == RunStatus.COMPENSATING:
        submissions.revise(run)  # a worker sees which undo is next
    elif lapses.stop_in_doubt(run):
        return instructions.stop(run)
    elif request.outcome == "succeeded":
        _succeed(run, request.result)
    elif request.outcome == "waiting":
        _rest(run, request.waits)
    return instructions.GO_ON


def _start(run_id: str, request: HoldRequest) -> bool:
    fields = request.model_dump(include={"workflow", "input", "subject", "expires_at", "test"})
    try:
        asked = RunRequest(run_id=run_id, open=True, metadata=request.metadata, **fields)
    except ValidationError as error:
        raise Invalid("run", problems(error)) from None
    due_at = timezone.now() + timedelta(seconds=config().engine.abandon_after)
    return submissions.start_for_a_guard(asked, due_at=min(due_at, asked.expires_at or due_at))


def _require_same_run(run: Run, request: HoldRequest) -> None:
    was_open = run.kind == RunKind.STEP_LIST and run.heard_at is not None
    if run.kind not in (RunKind.GUARDED, RunKind.OPEN) and not was_open:
        raise OtherRun(f"Run {run.run_id} exists, and is not a run that an agent drives.")
    if run.workflow != request.workflow:
        raise OtherRun(f"Run {run.run_id} exists in the workflow {run.workflow!r}.")
    given = request.input is not None and not (run.emptied or run.erased)
    if given and digest(run.input) != digest(request.input):
        raise OtherRun(f"Run {run.run_id} exists with another input.")


def _refusal(run: Run, request: HoldRequest) -> Refusal | None:
    if run.held and not run.stopping:
        held = Held(f"Run {run.run_id} is held by {run.holder}.")
        held.facts = {"lease": config().engine.hold}
        return held
    if request.offered and (run.wanted_since is None or run.stopping):
        return NotOffered(f"Run {run.run_id} no longer waits for an agent.")
    if run.stopping or (run.status != RunStatus.RUNNING and not request.offered):
        return RunStopped(instructions.why_stopped(run))
    return None


def _grant(run: Run, request: HoldRequest) -> None:
    holds.grant(run, request.hold, holder=request.agent.name)
    if request.sensitive:  # a plan must know of them before the agent first calls one
        Run.objects.filter(pk=run.pk).update(sensitive_tools=request.sensitive)


def _take_over(run: Run, request: HoldRequest) -> None:
    """The code starts from its top, and has yet to meet the stored steps."""
    _grant(run, request)
    submissions.add_metadata(run, request.metadata, request.input)
    if run.status != RunStatus.RUNNING:
        return
    run.steps.current().filter(unmet=False).update(unmet=True)
    run.divergences.update(asked_as="")
    if not run.open:  # it was left with success, while a worker still had a call to make
        run.open = True
        submissions.revise(run)


def _interrupt(run: Run, request: LeaveRequest) -> Instruction:
    if run.hold != request.hold:
        return instructions.GO_ON
    if run.held:
        run.heard_at = timezone.now()
        lapses.end_hold(run)
    Run.objects.filter(pk=run.pk).update(hold=None)  # a late heartbeat must not take it back
    return instructions.GO_ON


def _left_before(run: Run, request: LeaveRequest) -> Instruction:
    """The same request may come twice, or from a process that only read a succeeded run."""
    if run.is_final:
        return instructions.GO_ON
    if run.hold == request.hold and run.ended_at is None and not run.stopping:
        return instructions.GO_ON
    return instructions.stop(run)


def _rest(run: Run, step_ids: list[str]) -> None:
    """The agent is wanted again when a wait ends. One may have ended while it was leaving."""
    still_waiting = run.steps.filter(waiting=True, step_id__in=step_ids)
    if not step_ids or still_waiting.count() < len(set(step_ids)):
        runs.want_agent(run)


def _failure(run: Run, error: Error) -> Failure:
    step = _failed_step(run, error)
    if step and step.refused and refusals.as_failure(step).reason == StopReason.DECLINED:
        return refusals.as_failure(step)
    return Failure(StopReason.WORKFLOW_ERROR, error.code, error.message, step, error.trace)


def _failed_step(run: Run, error: Error) -> Step | None:
    """The call that the code did not go on from: the one that it names, or its last."""
    if run.status == RunStatus.COMPENSATING:
        return run.steps.next_undo()
    current = run.steps.current()
    step = current.filter(step_id=error.step_id).first() or current.filter(unmet=False).last()
    if step and step.refused:
        return step
    if step and step.guarded and step.status in (StepStatus.REJECTED, StepStatus.RETRYABLE):
        return step
    return None


def _succeed(run: Run, result: Any) -> None:
    if result is not None:
        with suppress(ValueError):
            Run.objects.filter(pk=run.pk).update(result=storable_payload(result))
    its_own = run.steps.unfinished().filter(declared__isnull=False)
    steps.drop_waits(its_own)
    steps.retire(its_own.filter(status=StepStatus.PENDING))  # the code did not ask for them again
    for step in its_own.filter(status=StepStatus.RETRYABLE):
        steps.reject(step)
        step.save()
    run.open = False
    if not run.steps.unfinished().filter(declared=None, refusal=None).exists():
        runs.finish_closed(run)
    submissions.revise(run)

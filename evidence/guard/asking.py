"""An agent asks before each call. It is told to make it only once the attempt is committed."""

from django.db import transaction
from django.utils import timezone

from evidence import bulk, calls, finding, providers, recovery, step_ids, submissions
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.guard import gates, holds, instructions, matching
from evidence.guard.instructions import Instruction
from evidence.guard.messages import CallRequest
from evidence.letters import RESULT_NOT_KEPT, STEPS_DIFFER, Failure, expiry
from evidence.models import Run, RunStatus, Step, StepStatus, StopReason
from evidence.receipts import Rejected
from evidence.teams import tools as team_tools
from evidence.tools.base import Tool
from evidence.transitions import attempts, new_rows, runs, steps
from evidence.transitions.statements import columns_of, execute, read

ASK_AGAIN = 0.25  # seconds, while a provider is paused or full
_IS_DECLARED = "SELECT FROM evidence_provider WHERE name = %(name)s AND declared"
_WAITS_FOR_A_WORKER = f"""
    SELECT {columns_of(Step)} FROM evidence_step
    WHERE run_id = %(run)s AND waiting AND declared IS NULL ORDER BY position, id LIMIT 1
"""


@transaction.atomic
def ask(run_id: str, request: CallRequest) -> Instruction:
    """What the agent is to do about this call."""
    run = holds.lock(run_id)
    if run.status == RunStatus.SUCCEEDED:
        return _from_the_record(run, request)
    if run.stopping or not holds.confirm(run, request.hold):
        return instructions.stop(run)
    answer = _answer(run, request)
    if isinstance(answer, Failure):
        if answer.step and answer.step.pk is None:
            answer.step.save()
        runs.stop(run, answer)
        return instructions.stop_for(run, answer)
    return answer


def _from_the_record(run: Run, request: CallRequest) -> Instruction:
    """A run that has succeeded gives its stored results, and starts nothing new."""
    step = matching.recorded(run, request)
    if step is None or run.emptied or run.erased:
        return instructions.stop(run)
    if step.accepted and step.result_lost:
        return instructions.result_lost(run, step)
    if step.accepted:
        return instructions.reuse(step)
    if step.refused:
        return instructions.raise_again(step)
    return instructions.stop(run)


def _answer(run: Run, request: CallRequest) -> Instruction | Failure:
    team_tools.require_declared(request.tool, request.settings or {})
    if run.status == RunStatus.COMPENSATING:
        step: Step | Failure = _next_undo(run, request)
    elif not request.step_id.endswith(step_ids.UNDO):
        step = matching.step_for(run, request)
    else:
        raise Invalid("step_id", f"only an undo has an id that ends in {step_ids.UNDO}")
    if isinstance(step, Failure):
        return step
    if step.accepted and step.result_lost and step.had_effect:
        lost = f"The code needs the result of {step.tool}, which could not be stored."
        return Failure(StopReason.INVALID_OUTPUT, RESULT_NOT_KEPT, lost, step)
    if step.accepted and step.result_lost:  # a read can be made again
        step = steps.supersede(step)
    if step.accepted:
        return instructions.reuse(step)
    if step.refused:
        return instructions.raise_again(step)
    if request.declared is None or not step.guarded:
        return _leave_to_a_worker(run, step)
    if step.is_wait:
        return gates.wait(step)
    if step.status == StepStatus.RUNNING:
        return _under_way(step, request)
    return _begin(run, step, request)


def _next_undo(run: Run, request: CallRequest) -> Step:
    """The undo that is asked for, if its turn has come or it has been made."""
    undo = finding.current_step(run, request.step_id)
    waiting = run.steps.next_undo()
    if undo is None or not undo.is_undo or not (undo.accepted or undo == waiting):
        raise Invalid("step_id", "the run is being compensated, and this is not its next undo")
    return undo


def _leave_to_a_worker(run: Run, step: Step) -> Instruction | Failure:
    if step.guarded:
        changed = f"{step.step_id!r} was the agent's own call, and is now asked of a worker."
        return Failure(StopReason.WORKFLOW_CHANGED, STEPS_DIFFER, changed, differs_at=step.step_id)
    if step.pk is None:
        new_rows.store_step(step)
        submissions.revise(run)
    # A worker takes its steps in order, so one that waits holds up those after it.
    for held_up_by in read(Step, _WAITS_FOR_A_WORKER, run=run.pk):
        return instructions.waiting(held_up_by)
    return instructions.WAIT_FOR_A_WORKER


def _under_way(step: Step, request: CallRequest) -> Instruction:
    """The same ticket again means that only the answer was lost."""
    attempt = step.evidence.get(number=step.attempts)
    if attempt.ticket != request.ticket:
        return instructions.wait(ASK_AGAIN)
    seconds_left = (attempt.deadline - timezone.now()).total_seconds() - calls.GRACE
    return instructions.call(step, seconds=max(seconds_left, 0))


def _begin(run: Run, step: Step, request: CallRequest) -> Instruction | Failure:
    if step.pk and step.evidence.filter(ticket=request.ticket).exists():
        # That call has been given up since. With no time left, the agent asks anew.
        return instructions.call(step, seconds=0)
    if step.status == StepStatus.REJECTED:
        steps.try_again(step)
        step = run.steps.current().get(step_id=step.step_id)
    step.declared = request.settings or {}
    tool = catalog().guarded_tool(step.tool, step.declared)
    step.provider = tool.provider
    if not step.doubt:  # what an earlier call may have done does not change with the code
        step.effect = tool.effect
    if failure := _bar(run, step, tool):
        return failure
    if instead := gates.ask_approval(step, tool):
        return instead

    running = bulk.copy(step)
    steps.begin_call(running)
    seconds = tool.timeout + calls.GRACE
    if not providers.is_limited(tool) and attempts.begin(
        run, running, seconds=seconds, ticket=request.ticket
    ):
        return instructions.call(running, seconds=tool.timeout)
    bar = providers.admit(tool, step)
    if isinstance(bar, Failure):
        return bar
    if bar:
        step.save()  # so that the desk shows what the run waits for
        return instructions.wait(max(min(bar.seconds, 5), ASK_AGAIN))
    attempts.begin(run, running, seconds=seconds, ticket=request.ticket, admitted=True)
    return instructions.call(running, seconds=tool.timeout)


def _bar(run: Run, step: Step, tool: Tool) -> Failure | None:
    """Why this call may not be made at all."""
    if run.expired and not step.undoes_id:
        return expiry(step)
    try:
        catalog().guarded_action(step.scope, tool, step.payload)
        if not execute(_IS_DECLARED, name=tool.provider):
            providers.declare(tool.provider)
    except Rejected as error:
        return Failure(StopReason.INVALID_ACTION, error.receipt.code, str(error), step)
    return recovery.risk_of_repeat(run, step, tool)

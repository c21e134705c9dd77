"""An agent reports what its call came to, in time or late, and what a look-up found."""

from dataclasses import replace
from typing import Any

from django.db import transaction

from evidence import calls, live_calls, policy, providers, refusals
from evidence.catalog import catalog
from evidence.errors import NotFound
from evidence.guard import holds, instructions
from evidence.guard.instructions import Instruction
from evidence.guard.messages import LookupRequest, ReceiptRequest
from evidence.letters import Failure
from evidence.models import IN_PROGRESS, Attempt, EventKind, Run, Step, StepStatus, StopReason
from evidence.receipts import Outcome, Receipt
from evidence.reconciliation import events, late_results
from evidence.tools.base import Tool, id_in
from evidence.transitions import attempts, runs, steps
from evidence.transitions.statements import columns_of, read
from evidence.values import storable_json

MAX_SIDE_BYTES = 2**20  # of a receipt's detail or refusal

_OPEN_CALL = f"""
    SELECT {columns_of(Step)} FROM evidence_step
    JOIN evidence_attempt ON evidence_attempt.step_id = evidence_step.id
    WHERE ticket = %(ticket)s AND run_id = %(run)s AND ended_at IS NULL
"""


class UnknownTicket(NotFound):
    """No attempt was committed under this ticket."""

    code = "unknown_ticket"


@transaction.atomic
def record(run_id: str, request: ReceiptRequest) -> Instruction:
    """Store a receipt, and say whether the run goes on."""
    run = holds.lock(run_id)
    for step in read(Step, _OPEN_CALL, ticket=request.ticket, run=run.pk):
        step.run = run
        _record_in_time(run, step, request)
        break
    else:
        _record_late(run, request)
        run = holds.lock(run_id)
    if run.stopping or run.status not in IN_PROGRESS:
        return instructions.stop(run)
    return instructions.GO_ON


def record_look_up(run_id: str, request: LookupRequest) -> None:
    """What was found is proof. A miss proves nothing, and only the first is kept."""
    step = Step.objects.filter(run__run_id=run_id, idempotency_key=request.key).first()
    if step is None or not step.guarded:
        raise NotFound(f"Run {run_id[:128]!r} has no guarded step with this key.")
    receipt = Receipt(Outcome.UNKNOWN, message=request.message or calls.MISS.message)
    if request.found:
        receipt = _accepted(request.result, request.provider_message_id)
    receipt = calls.storable(_tool_of(step), step.payload, receipt)
    once = f"look-up {step.pk}.{step.attempts} {receipt.outcome}"
    events.add(step, events.of_receipt(step, EventKind.LOOKUP, receipt, once))


def _record_in_time(run: Run, step: Step, request: ReceiptRequest) -> None:
    tool = _tool_of(step)
    receipt = _receipt(tool, step, request)
    stop = _apply(step, receipt, tool)
    attempts.record_receipt(run, step, receipt)
    _note_lost_result(step, request, receipt)
    if step.status == StepStatus.REJECTED and stop is None:
        refusal = Failure(StopReason.REJECTED, receipt.code, receipt.message, step)
        refusals.keep(refusal, exception=_if_storable(request.refusal))
    if receipt.outcome == Outcome.UNKNOWN and tool.name in catalog().tools:
        providers.count_failure(tool)
    if stop:
        runs.stop(run, Failure(stop, receipt.code, receipt.message, step, receipt.reply))
    elif run.stopping:
        runs.finish_stopping(run)


def _apply(step: Step, receipt: Receipt, tool: Tool) -> StopReason | None:
    """Move the step on. The agent's code deals with a certain failure, unless it is an undo's."""
    if receipt.outcome == Outcome.RETRYABLE and not receipt.bad_output:
        steps.await_retry(step)
        return None
    then = policy.apply(step, replace(receipt, final=True), tool, crashes=0)
    if then.is_refusal_of(step):
        return None
    return then.stop


def _record_late(run: Run, request: ReceiptRequest) -> None:
    """Its attempt has ended: this receipt has come before, or its agent was given up for lost."""
    attempt = Attempt.objects.filter(step__run=run, ticket=request.ticket).first()
    if attempt is None:
        raise UnknownTicket("No attempt of this run has this ticket.")
    step = attempt.step
    receipt = _receipt(_tool_of(step), step, request)
    late_results.record(step, attempt.number, receipt)
    step.refresh_from_db()
    if attempt.number != step.attempts:
        return
    waits_for_a_resend = step.status == StepStatus.RETRYABLE and run.status in IN_PROGRESS
    if waits_for_a_resend and receipt.outcome == Outcome.ACCEPTED and not receipt.bad_output:
        events.settle(step, events.of_receipt(step, EventKind.LATE_RESULT, receipt))
    _note_lost_result(step, request, receipt)
    live_calls.note_returned(step, attempt.number)


def _tool_of(step: Step) -> Tool:
    return catalog().guarded_tool(step.tool, step.declared)


def _accepted(result: Any, provider_message_id: str | None) -> Receipt:
    message_id = provider_message_id or id_in(result)
    return Receipt(Outcome.ACCEPTED, result=result, provider_message_id=message_id)


def _receipt(tool: Tool, step: Step, request: ReceiptRequest) -> Receipt:
    receipt = Receipt(request.outcome)
    if request.outcome == Outcome.ACCEPTED:
        receipt = _accepted(request.result, request.provider_message_id)
    message = request.message
    if request.result_problem:
        message = f"The result was not kept: {request.result_problem}"
    detail = _if_storable(request.detail) or {}
    receipt = replace(
        receipt, code=request.code, message=message, reply=request.reply, detail=detail
    )
    return calls.storable(tool, step.payload, receipt)


def _note_lost_result(step: Step, request: ReceiptRequest, receipt: Receipt) -> None:
    too_large = request.result is not None and receipt.result is None
    if step.accepted and step.result is None and (request.result_problem or too_large):
        step.result_lost = True
        step.save(update_fields=["result_lost"])


def _if_storable(value: Any) -> Any:
    """A receipt is never refused for what comes beside its outcome."""
    try:
        return storable_json(value, MAX_SIDE_BYTES)
    except ValueError:
        return None

"""Calls a tool under its time limit, and turns whatever happens into a receipt fit to store."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from django.db import connections

from evidence import leftovers, logs, threads
from evidence.masking import mask, safe_text, secrets_in
from evidence.models import Run, Step
from evidence.receipts import (
    LONGEST_CODE,
    LONGEST_MESSAGE,
    LONGEST_TRACE,
    Outcome,
    Receipt,
    ToolError,
)
from evidence.tools import exceptions, traffic
from evidence.tools.base import Call, Tool
from evidence.tools.sources.base import Source
from evidence.values import MAX_RESULT_BYTES, storable_json

GRACE = 1.0  # lets a tool report its own timeout, which says more than ours can
MOST_UNANSWERED = 8  # questions to one provider that are left behind; it is then asked no more
MISS = Receipt(Outcome.UNKNOWN, "not_found", "The provider has no record of it so far.")


def context(step: Step, tool: Tool) -> Call:
    """What a tool is told about this attempt. Its time limit starts now."""
    return Call(
        key=step.idempotency_key,
        attempt=step.attempts,
        run_id=step.run.run_id,
        step_id=step.step_id,
        reference=step.reference,
        deadline=time.monotonic() + tool.timeout,
        so_far=step.result if step.partly_done else None,
    )


def call_tool(tool: Tool, payload: Any, call: Call, late: Callable[[Receipt], None]) -> Receipt:
    """Make the call. One that outlives its limit is unknown, and `late` gets its receipt."""

    def send() -> Receipt:
        call.check_deadline()
        return tool.call(payload, call)

    answer = _start(tool, payload, send)
    try:
        receipt = answer.get(timeout=max(call.deadline - time.monotonic(), 0) + GRACE)
    except Empty:
        _leave_behind(leftovers.add(leftovers.Kind.CALL, tool.provider, key=call.key), answer, late)
        receipt = timed_out(tool)
    return tool.labelled(receipt)


def look_up(tool: Tool, step: Step) -> Receipt:
    """Ask the provider about a step. Any receipt but an accepted one proves nothing."""
    call = context(step, tool)
    return _ask(tool, step.payload, lambda: tool.look_up(step.payload, call) or MISS)


def wake(source: Source, run: Run, *, key: str) -> Receipt:
    """Tell a source that a run waits for its agent."""
    deadline = time.monotonic() + source.timeout
    call = Call(key=key, attempt=1, run_id=run.run_id, step_id="", reference=key, deadline=deadline)
    return _ask(source, None, lambda: source.wake(run.workflow, call))


def _ask(tool: Tool, payload: Any, question: Callable[[], Receipt]) -> Receipt:
    """Ask something whose late answer is of no use."""
    unanswered = [leftover.name for leftover in leftovers.of(leftovers.Kind.QUESTION)]
    if unanswered.count(tool.provider) >= MOST_UNANSWERED:
        return Receipt(Outcome.UNKNOWN, "timeout", "It has yet to answer earlier questions.")
    answer = _start(tool, payload, question)
    try:
        return answer.get(timeout=tool.timeout + GRACE)
    except Empty:
        _leave_behind(leftovers.add(leftovers.Kind.QUESTION, tool.provider), answer, lambda _: None)
        return timed_out(tool)


def _leave_behind(
    leftover: leftovers.Leftover, answer: SimpleQueue[Receipt], late: Callable[[Receipt], None]
) -> None:
    def wait() -> None:
        try:
            late(answer.get())
        finally:
            leftovers.remove(leftover)

    threads.start(wait)


def timed_out(tool: Tool) -> Receipt:
    """The receipt of a call that has passed its time limit."""
    return Receipt(Outcome.UNKNOWN, "timeout", f"No answer within {tool.timeout:g} seconds.")


def _start(tool: Tool, payload: Any, ask: Callable[[], Receipt]) -> SimpleQueue[Receipt]:
    """Ask in a thread of its own: a hung call cannot be ended, only left behind."""
    answer: SimpleQueue[Receipt] = SimpleQueue()
    about = logs.about.get()

    def work() -> None:
        logs.about.set(about)
        traffic.watch(key="")  # so that no other tool's call takes these requests for its own
        try:
            receipt = ask()
        except ToolError as error:
            receipt = error.receipt
        except BaseException as error:
            receipt = exceptions.classify(error, keyed=tool.keyed) or unexpected(error)
        finally:
            connections.close_all()
        answer.put(storable(tool, payload, receipt))

    threads.start(work)
    return answer


def unexpected(error: BaseException) -> Receipt:
    """The receipt of an exception that says nothing about how far the call got."""
    trace = "".join(traceback.format_exception(error, limit=-12))
    summary = traceback.format_exception_only(error)[0].strip()
    return Receipt(Outcome.UNKNOWN, type(error).__name__, summary, trace)


def storable(tool: Tool, payload: Any, receipt: Receipt) -> Receipt:
    """Check the result, then mask and bound the text."""
    if receipt.outcome == Outcome.ACCEPTED:
        receipt = _checked(tool, receipt)
    elif receipt.outcome == Outcome.UNKNOWN and tool.effect == "none":  # nothing to be in doubt of
        receipt = replace(receipt, outcome=Outcome.RETRYABLE)
    secrets = secrets_in([payload, receipt.result])
    return replace(
        receipt,
        code=safe_text(str(receipt.code), LONGEST_CODE),
        message=safe_text(receipt.message, LONGEST_MESSAGE, secrets),
        reply=safe_text(receipt.reply, LONGEST_TRACE, secrets),
        provider_message_id=safe_text(receipt.provider_message_id, 256),
        detail=mask(receipt.detail, secrets),
    )


def _checked(tool: Tool, receipt: Receipt) -> Receipt:
    try:
        receipt = replace(receipt, result=storable_json(receipt.result, MAX_RESULT_BYTES))
    except ValueError as error:
        receipt = replace(receipt, result=None, message=f"The result {error}, and was not kept.")
        if tool.effect == "none" and not tool.caller_has_result:  # null must not pass for it
            return replace(receipt, outcome=Outcome.RETRYABLE, code="unreadable", bad_output=True)
    try:
        tool.check_result(receipt.result)
    except Exception as error:  # a user's own validator may raise anything
        # An effect stands whatever its reply looks like; a mere answer can be asked for again.
        if tool.effect == "none":
            receipt = replace(receipt, outcome=Outcome.RETRYABLE)
        return replace(
            receipt,
            code="schema",
            message=f"{receipt.message} The output breaks its schema: {error}".strip(),
            bad_output=True,
        )
    return receipt

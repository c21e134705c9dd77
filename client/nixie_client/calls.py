"""One call of a step: ask Nixie, make the call or use what is stored, and send the receipt."""

import asyncio
import contextlib
import logging
import math
import threading
import time
import traceback
import uuid
from typing import Any

from nixie_client import refusals
from nixie_client.context import Call, Scope
from nixie_client.errors import NixieError, Stopped, Waiting
from nixie_client.ids import digest, made_id
from nixie_client.spool import NEVER_TAKEN
from nixie_client.transport import LONGEST_WAIT, is_transient, run_path
from nixie_client.values import storable_text

logger = logging.getLogger("nixie_client")

MOST_LATE_ANSWERS = 5
LONGEST_MESSAGE = 10_000
LONGEST_TRACE = 8000
# Seconds for which a request stays with a step that waits. A guard that ends waits for it.
LONGEST_STAY = 3


class StepCall:
    """After `begin`, `answer` says what to do. If `call` is set, `finish` must follow."""

    def __init__(
        self,
        scope: Scope,
        tool: str,
        payload: Any,
        declared: dict[str, Any] | None,
        *,
        fields: dict[str, Any] | None = None,
        patience: float = math.inf,
    ) -> None:
        self.scope = scope
        self.run = scope.run
        self.ticket = str(uuid.uuid4())
        self.answer: dict[str, Any] = {}
        self.call: Call | None = None
        self._tool = tool
        self._declared = declared
        self._is_turn = bool(declared and declared.get("turn"))
        self._patience = patience
        self._give_up_at = time.monotonic() + patience
        self._waits = False  # for an approval, a time or a signal
        self._wall_deadline = math.inf  # the monotonic clock stands still while a machine sleeps
        self._late_answers = 0
        self._is_cancelled = False
        self._is_unanswered = False  # a request is out, and may have committed an attempt
        self._loop: object = None
        self._finishing = threading.Lock()

        if scope.parent is None or self._is_turn:
            self._likeness = digest([tool, payload, scope.parent])
        else:
            self._likeness = digest([tool, scope.parent])
        self._occurrence: int | None = None
        if scope.step_id is None:
            self._occurrence = scope.occurrences.take(self._likeness)
        self.step_id = scope.step_id or made_id(tool, [self._likeness, self._occurrence])
        self._body = {
            "hold": self.run.hold,
            "step_id": self.step_id,
            "tool": tool,
            "payload": payload,
            "declared": declared,
            **(fields or {}),
        }
        if scope.call_id:
            self._body["call_id"] = scope.call_id

    def begin(self) -> None:
        """Ask until Nixie allows the call or has its outcome. Raises Stopped or Waiting."""
        try:
            self.run.take_off(self)
            self._ask()
            while self._is_too_late():
                self._ask_again()
        except BaseException as error:
            self._abandon()
            if isinstance(error, Stopped):
                self.wait_for_siblings()
            raise

    async def abegin(self) -> None:
        """`begin`, without blocking the loop."""
        off_loop = self.run.agent.off_loop
        self._loop = asyncio.get_running_loop()
        try:
            self.run.take_off(self)
            await off_loop(self._ask, if_cancelled=self._abandon)
            while self._is_too_late():
                await off_loop(self._ask_again, if_cancelled=self._abandon)
        except asyncio.CancelledError:
            self._is_cancelled = True
            raise
        except (Exception, Waiting) as error:
            await off_loop(self._abandon)
            if isinstance(error, Stopped):
                await off_loop(self.wait_for_siblings)
            raise

    def finish(self, receipt: dict[str, Any]) -> None:
        """Send the receipt, or spool it. Only the first counts."""
        if not self._finishing.acquire(blocking=False):
            return
        try:
            self._send(receipt)
        finally:
            if receipt["outcome"] == "retryable":
                self._give_back_occurrence()
            self.run.land(self)

    async def afinish(self, receipt: dict[str, Any]) -> None:
        """`finish`, without blocking the loop."""
        await self.run.agent.off_loop(lambda: self.finish(receipt))

    def failure(self, error: BaseException, not_applied: refusals.Classes = ()) -> dict[str, Any]:
        """The receipt for an exception. If that is doubt, the run stops here and now."""
        framework = self.scope.framework
        facts = describe(error, self.scope)
        receipt = {"code": facts["code"], "message": facts["message"]}
        if isinstance(error, framework.pauses + self.run.pauses):
            return receipt | {"outcome": "retryable"}
        if isinstance(error, not_applied) and not isinstance(error, Stopped):
            self.run.note_refusal(error, self.step_id)
            refusal = self.run.agent.mask(refusals.stored(error))
            return receipt | {"outcome": "rejected", "refusal": refusal}
        if self._is_a_read():
            return receipt | {"outcome": "retryable"}
        why = f"{self._tool} raised {facts['code']}, and may have been applied."
        self.run.stop(why, code="unknown_outcome")
        return receipt | {"outcome": "unknown", "reply": facts["trace"]}

    def wait_for_siblings(self) -> None:
        """The run has stopped. Let the calls beside this one finish and record."""
        self.run.wait_for_calls(self.scope.enclosing)

    def is_overdue(self, now: float) -> bool:
        """Whether the function still runs past its time limit."""
        return self.call is not None and now > self.call.deadline and not self._finishing.locked()

    def is_worth_waiting_for(self, blocked_loop: object) -> bool:
        """Whether a guard that is being left should wait for this call."""
        if self._finishing.locked():
            return True
        if self._loop is not None and self._loop is blocked_loop:
            return False
        return not self._is_turn and not self.is_overdue(time.monotonic())

    def give_up_turn(self) -> None:
        """Close a model's turn that nobody finished, such as a stream that was not read."""
        if self._is_turn and self.call:
            self.finish(not_sent("The answer was not read to its end."))

    def _ask(self) -> None:
        stopped = self.scope.framework.stopped
        while not self._is_cancelled:
            seconds = self._seconds_to_wait()
            self.run.check(stopped)
            asked_at = time.monotonic()
            if not self._request(wait=seconds):
                self.run.rest(min(self.run.seconds_to_block(), LONGEST_STAY))
                continue
            self._note_whether_it_waits()
            if self.answer["action"] == "stop":
                self.run.stop(self.answer["message"], code=self.answer["code"])
                self.run.check(stopped)
            if self.answer["action"] == "call":
                return
            if self.answer["action"] != "wait":
                self.run.meet([self.scope.call_id or self.step_id])  # and the steps inside it
                self.run.land(self)
                return
            if not self._waits and time.monotonic() >= self._give_up_at:
                raise TimeoutError(
                    f"{self.step_id} has not ended, and may still be made. Asking again is safe."
                )
            waited = time.monotonic() - asked_at
            self.run.rest(min(self.answer["seconds"] - waited, self._seconds_to_wait()))

    def _note_whether_it_waits(self) -> None:
        """The time that a person takes does not count against the caller's own limit."""
        waits_for = self.answer.get("waits_for")
        if waits_for:
            self.run.note_wait(self, self.answer["step_id"], waits_for)
        elif self._waits:
            self.run.note_end_of_wait(self)
            self._give_up_at = time.monotonic() + self._patience
        self._waits = bool(waits_for)

    def _seconds_to_wait(self) -> float:
        if self._is_cancelled:
            return 0
        if not self._waits:
            return min(max(self._give_up_at - time.monotonic(), 0), LONGEST_WAIT)
        ends_in = self.answer.get("ends_in") or math.inf
        return min(self.run.seconds_to_block(), ends_in, LONGEST_STAY)

    def _request(self, *, wait: float) -> bool:
        """Returns whether there is a new answer. A step that waits outlasts Nixie's absence."""
        run = self.run
        met = run.newly_met()
        body = self._body | {"ticket": self.ticket, "met": met}
        if self._waits:
            body["stays"] = True
        try:
            run.agent.outbox.catch_up(run.run_id)
            sent_at = time.monotonic()
            sent_on_the_wall = time.time()
            self._is_unanswered = True
            self.answer = run.agent.transport.request(
                "POST", f"{run_path(run.run_id)}/calls", body=body, query={"wait": wait}
            )
        except NixieError as error:
            if error.status in NEVER_TAKEN:
                self._is_unanswered = False
                raise
            is_away = error.status is None or is_transient(error.status)
            if self._waits and is_away and not run.agent.transport.is_closed:
                return False
            run.stop(f"{self._tool} was not called: {error}", code=error.code or "unreachable")
            run.check(self.scope.framework.stopped)
        run.told(met)
        if self.answer["action"] == "call":
            self._wall_deadline = sent_on_the_wall + self.answer["seconds"]
            self.call = Call(
                key=self.answer["key"],
                attempt=self.answer["attempt"],
                run_id=run.run_id,
                step_id=self.answer["step_id"],
                reference=self.answer["reference"],
                deadline=sent_at + self.answer["seconds"],
            )
        self._is_unanswered = False
        return True

    def _is_a_read(self) -> bool:
        """Nixie's word on that wins over the declaration."""
        declared = (self._declared or {}).get("effect")
        return bool(self.answer.get("effect", declared) == "none")

    def _is_too_late(self) -> bool:
        """The last check before the call: after a freeze, a person may have settled the step."""
        if self.call is None:
            return False
        is_past = time.monotonic() >= self.call.deadline or time.time() >= self._wall_deadline
        return is_past or not self.run.may_call

    def _ask_again(self) -> None:
        self._send(not_sent("The time limit passed, or the run stopped, before the call."))
        self.call = None
        self.ticket = str(uuid.uuid4())
        self._late_answers += 1
        if self._late_answers >= MOST_LATE_ANSWERS:
            why = f"The timeout of {self._tool} keeps passing before Nixie's answer arrives."
            self.run.stop(why, code="too_slow")
        self._ask()

    def _abandon(self) -> None:
        """The function will not be called. Take back any attempt that Nixie has committed."""
        receipt = not_sent("The call was given up before it was made.")
        if self.call:
            self.finish(receipt)
            return
        if self._is_unanswered and self._declared is not None:
            with contextlib.suppress(OSError):  # then it is doubt, which is safe
                body = receipt | {"ticket": self.ticket}
                self.run.agent.outbox.keep(self.run.run_id, "receipts", body)
        self._give_back_occurrence()
        self.run.land(self)

    def _send(self, receipt: dict[str, Any]) -> None:
        body = receipt | {"ticket": self.ticket}
        try:
            answer = self.run.agent.outbox.deliver(self.run.run_id, "receipts", body)
        except (NixieError, OSError) as error:
            logger.error("The receipt of %s in %s is lost: %s", self._tool, self.run.run_id, error)
            self.run.stop(f"The receipt of {self._tool} is lost: {error}", code="receipt_lost")
            return
        except BaseException:  # such as Ctrl-C; the caller will not learn how its call ended
            self.run.stop(f"The receipt of {self._tool} was interrupted.", code="interrupted")
            self.run.agent.outbox.keep(self.run.run_id, "receipts", body)
            raise
        if answer and answer["action"] == "stop":
            self.run.stop(answer.get("message") or "", code=answer.get("code"))

    def _give_back_occurrence(self) -> None:
        if self._occurrence is not None:
            self.scope.occurrences.give_back(self._likeness, self._occurrence)
            self._occurrence = None


def not_sent(message: str) -> dict[str, Any]:
    """The receipt of an attempt whose call was not made."""
    return {"outcome": "retryable", "code": "not_sent", "message": message}


def describe(error: BaseException, scope: Scope) -> dict[str, str]:
    """An exception's `code`, `message` and `trace`, masked and bounded."""
    mask = scope.run.agent.mask
    trace = mask("".join(traceback.format_exception(error)))
    return {
        "code": type(error).__name__[:64],
        "message": storable_text(mask(refusals.message_of(error)), LONGEST_MESSAGE),
        "trace": storable_text(trace[-LONGEST_TRACE:], LONGEST_TRACE),
    }

"""A run that this process is inside: whether it has stopped, and which calls are in flight."""

import asyncio
import dataclasses
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from nixie_client import waiting
from nixie_client.agent import Agent
from nixie_client.calls import StepCall
from nixie_client.context import Scope, find_scope, within
from nixie_client.effects import as_effect
from nixie_client.errors import Stopped, Waiting
from nixie_client.ids import valid_id
from nixie_client.refusals import Classes
from nixie_client.transport import Transport
from nixie_client.waiting import Patience, Seconds

P = ParamSpec("P")
T = TypeVar("T")


class GuardedRun:
    """What `Client.guard` gives. `status` is `succeeded` if the run had ended before.

    What the code puts in `result` is stored when the run succeeds.
    """

    def __init__(
        self, agent: Agent, run_id: str, hold: str, answer: dict[str, Any], *, block_for: float
    ) -> None:
        self.run_id = run_id
        self.workflow: str = answer["workflow"]
        self.status: str = answer["status"]
        self.input: Any = answer["input"]
        self.subject: str | None = answer["subject"]
        self.lease: float = answer["lease"]
        self.result: Any = None
        self.agent = agent
        self.hold = hold
        self.pid = os.getpid()
        self.scope = Scope(self)
        self.is_paused = False
        self.pauses: Classes = ()  # these leave the run open if they end the guard
        self.waits: dict[str, Callable[[], bool]] = {}  # by conversation: whether it has paused
        self.stopped: Stopped | None = None
        self.patience = Patience(block_for)
        self.left_for: dict[str, str] = {}  # the waits for which it is being left, by step id
        self.inner_error: BaseException | None = None  # ended a guard within this run's guard
        self.without_result: set[str | None] = set()  # the parents of steps whose result is unknown
        self.is_left = False
        self._changed = threading.Condition()
        self._in_flight: set[StepCall] = set()
        self._held_up: list[StepCall] = []
        self._met: dict[str, bool] = {}  # by call id: whether Nixie has been told
        self._refusals: list[tuple[BaseException, str]] = []

    def step(
        self, step_id: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call an effect as the step with this id. Any other function counts as an effect too."""
        return within(self._scope_of(step_id), as_effect(function))(*args, **kwargs)

    def sleep(self, step_id: str, seconds: Seconds) -> None:
        """Go on after this time, a year at most. A resumed run does not start it again."""
        self._wait(step_id, waiting.SLEEP, waiting.sleep_payload(seconds)).begin()

    async def asleep(self, step_id: str, seconds: Seconds) -> None:
        """`sleep`, without blocking the loop."""
        await self._wait(step_id, waiting.SLEEP, waiting.sleep_payload(seconds)).abegin()

    def wait_for(self, step_id: str, name: str, timeout: Seconds | None = None) -> Any:
        """The data of the run's next signal of this name, or None if `timeout` passes first."""
        call = self._wait(step_id, waiting.WAIT_FOR, waiting.wait_for_payload(name, timeout))
        call.begin()
        return call.answer["result"]

    async def await_for(self, step_id: str, name: str, timeout: Seconds | None = None) -> Any:
        """`wait_for`, without blocking the loop."""
        call = self._wait(step_id, waiting.WAIT_FOR, waiting.wait_for_payload(name, timeout))
        await call.abegin()
        return call.answer["result"]

    def _wait(self, step_id: str, tool: str, payload: dict[str, object]) -> StepCall:
        return StepCall(self._scope_of(step_id), tool, payload, {})

    def _scope_of(self, step_id: str) -> Scope:
        scope = find_scope()
        if scope is None or scope.run is not self:
            scope = self.scope
        return dataclasses.replace(scope, step_id=valid_id(step_id))

    def pause(self) -> None:
        """Have the run stay open when the guard is left, until a guard is entered for it again."""
        self.is_paused = True

    @property
    def stays_open(self) -> bool:
        """Whether the code or a framework has paused."""
        return self.is_paused or any(has_paused() for has_paused in self.waits.values())

    def is_named(self, run_id: str, transport: Transport) -> bool:
        """Whether this is the run with that id, in the Nixie that `transport` reaches."""
        ours = self.agent.transport
        is_same_nixie = ours.url == transport.url or ours.token == transport.token
        return run_id == self.run_id and is_same_nixie

    def stop(self, why: str, *, code: str | None) -> None:
        """Start no further call. The first cause is the one that is told."""
        with self._changed:
            if self.stopped is None:
                self.stopped = Stopped(self.explain_stop(why), code=code)
            self._changed.notify_all()

    def explain_stop(self, why: str) -> str:
        """The message of a stop. Nixie's own may say already what has become of the run."""
        if why.startswith(f"Run {self.run_id} "):
            return why
        return f"Run {self.run_id} has stopped. {why}"

    @property
    def may_call(self) -> bool:
        """Whether a call may start."""
        return self.stopped is None and not self.left_for and not self.is_left

    def check(self, kind: type[Stopped] = Stopped) -> None:
        """Raise unless a call may start."""
        if not self.may_call:
            raise self.stop_as(kind)

    def stop_as(self, kind: type[Stopped]) -> Stopped | Waiting:
        """A new exception that says why no call may start."""
        if self.stopped:
            return kind(str(self.stopped), code=self.stopped.code)
        if self.left_for:
            return waiting.leaving(self.run_id, self.left_for)
        return kind(f"The guard of run {self.run_id} has been left.", code="left")

    def rest(self, seconds: float) -> None:
        """Wait, but no longer than a call may start."""
        with self._changed:
            self._changed.wait_for(lambda: not self.may_call, seconds)

    def take_off(self, call: StepCall) -> None:
        """Count a call as in flight, from before Nixie is asked until its receipt is safe."""
        with self._changed:
            self.check(call.scope.framework.stopped)
            self._in_flight.add(call)

    def land(self, call: StepCall) -> None:
        """The call is over."""
        with self._changed:
            self._in_flight.discard(call)
            self.patience.end_wait(call)
            self._changed.notify_all()

    def note_wait(self, call: StepCall, step_id: str, waits_for: str) -> None:
        """The call waits for what may take days."""
        with self._changed:
            self.patience.begin_wait(call, step_id, waits_for)

    def note_end_of_wait(self, call: StepCall) -> None:
        """The call goes on. If it may still start after this, the run is not left under it."""
        with self._changed:
            self.patience.end_wait(call)

    def seconds_to_block(self) -> float:
        """For how long a call that waits may block. At zero, the run starts no further call."""
        with self._changed:
            seconds = self.patience.seconds_left(self._in_flight)
            if seconds == 0 and self.may_call:
                self.left_for = self.patience.waits()
                self._changed.notify_all()
            return seconds

    def drain(self) -> list[StepCall]:
        """Start no more calls, and wait for those in flight. Returns those that did not end."""
        with self._changed:
            self.is_left = True
            self.wait_for_calls()
            return list(self._in_flight)

    def wait_for_calls(self, enclosing: tuple[StepCall, ...] = ()) -> None:
        """Let the calls in flight finish and record, once no other may start.

        A stop waits for this, as a framework that sees it cancels the calls beside it. `enclosing`
        are the calls that the waiting code is inside. They cannot end first, so nobody waits for
        them; nor for a call past its time limit, nor for one that needs the loop that this blocks.
        """
        blocked_loop = _running_loop()
        with self._changed:
            self._held_up.extend(enclosing)
            self._changed.notify_all()
            while any(
                call.is_worth_waiting_for(blocked_loop)
                for call in self._in_flight.difference(self._held_up)
            ):
                self._changed.wait(0.1)
            for call in enclosing:
                self._held_up.remove(call)

    @property
    def is_calling(self) -> bool:
        """Whether any call is in flight."""
        return bool(self._in_flight)

    @property
    def needs_lease(self) -> bool:
        """Whether heartbeats should name the hold."""
        return self.stopped is None or self.is_calling

    def overdue_tickets(self) -> list[str]:
        """Those of the calls that still run past their time limit."""
        now = time.monotonic()
        with self._changed:
            return [call.ticket for call in self._in_flight if call.is_overdue(now)]

    def meet(self, call_ids: Iterable[str]) -> None:
        """The code knows what came of these tool calls."""
        with self._changed:
            for call_id in call_ids:
                self._met.setdefault(call_id, False)

    def newly_met(self) -> list[str]:
        """The call ids that Nixie has yet to be told of."""
        with self._changed:
            return [call_id for call_id, is_told in self._met.items() if not is_told]

    def told(self, call_ids: Iterable[str]) -> None:
        """Nixie has taken these call ids."""
        with self._changed:
            self._met.update(dict.fromkeys(call_ids, True))

    def note_refusal(self, error: BaseException, step_id: str) -> None:
        """Remember whose refusal this is, in case it ends the run."""
        self._refusals.append((error, step_id))

    def step_refused_by(self, error: BaseException) -> str | None:
        """The step whose refusal is this exception, its cause, or a member of its group."""
        errors = [error]
        for candidate in errors:
            for refusal, step_id in reversed(self._refusals):
                if refusal is candidate:
                    return step_id
            related = [candidate.__cause__]
            if type(candidate).__name__.endswith("ExceptionGroup"):
                related.extend(getattr(candidate, "exceptions", ()))
            errors.extend(other for other in related if other is not None and other not in errors)
        return None


def _running_loop() -> object:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None

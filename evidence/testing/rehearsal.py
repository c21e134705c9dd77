"""One run of a workflow in a test, and what an operator or the world can do to it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal, Self

from evidence import refusals
from evidence.catalog import catalog
from evidence.engine.executor import Halt
from evidence.engine.workflows import WorkflowRun, in_seconds
from evidence.models import WAITING, Run, RunStatus, Step, StopReason
from evidence.requests import storable_payload
from evidence.testing.in_memory import InMemory, call_of
from evidence.testing.stand_ins import MadeCall, StandIns
from evidence.transitions import steps
from evidence.waiting import approvals


class Rehearsal:
    """Runs `function(run, input)`. No real tool is called, and no backoff is waited out.

    The code starts from its top after every step, as it would after a crash, so code that asks for
    other steps the second time fails here as `workflow_changed`. `tools` has settings by tool, in
    addition to those that it is declared with.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        input: Any = None,
        *,
        run_id: str = "rehearsal",
        subject: str = "",
        tools: dict[str, dict[str, Any]] | None = None,
    ) -> None:
        catalog.cache_clear()  # a test may have imported further tools
        self._function = function
        self._tools = StandIns(tools or {})
        run = Run(run_id=run_id, subject=subject, coded=True, input=storable_payload(input))
        run.workflow = catalog().name_of(function) or function.__name__
        self._state = InMemory(run, self._tools)
        self._succeeded = False

    # What has happened

    @property
    def status(self) -> str:
        """One of running, waiting, dead and succeeded."""
        if self._succeeded:
            return RunStatus.SUCCEEDED.value
        if self._state.failure:
            return RunStatus.DEAD.value
        if self._state.waiting:
            return WAITING
        return RunStatus.RUNNING.value

    @property
    def result(self) -> Any:
        """What the function returned, as it would be stored."""
        return self._state.run.result

    @property
    def reason(self) -> str | None:
        """The reason of its letter, if it is dead."""
        failure = self._state.failure
        if failure is None:
            return None
        if self._doubt():
            return StopReason.UNKNOWN_OUTCOME.value
        return failure.reason.value

    @property
    def error(self) -> str | None:
        """The message and any traceback of its letter, if it is dead."""
        failure = self._state.failure
        if failure is None:
            return None
        return failure.trace or failure.message

    @property
    def calls(self) -> list[MadeCall]:
        """Every call that a tool got, retries too."""
        return self._tools.calls

    def payloads(self, tool: str) -> list[Any]:
        """Those of one tool's calls."""
        return [call.payload for call in self.calls if call.tool == tool]

    # What a test does. All but `script` let the run go as far as it then can.

    def script(self, tool: str, *outcomes: Any) -> Self:
        """What the tool's calls come to, in order; the last repeats.

        Each is a result, a Rejected, a Retryable, an Unknown, Crash, or a function of the payload.
        """
        self._tools.script(tool, outcomes)
        return self

    def run(self) -> Self:
        """Go on until the run succeeds, dies or waits."""
        while self.status == RunStatus.RUNNING:
            with suppress(Halt):
                WorkflowRun(self._state, self._function).execute()
                self._succeeded = True
        return self

    def resolve(self, outcome: Literal["accepted", "rejected"], result: Any = None) -> Self:
        """Give the verdict on the step in doubt. After `rejected`, the run still needs `replay`."""
        step = self._doubt()
        assert step, f"No step is in doubt: the run is {self.status}."
        if outcome == "rejected":
            steps.reject(step)
            return self
        steps.accept(step)
        step.result = storable_payload(result)
        return self.replay()

    def replay(self, function: Callable[..., Any] | None = None) -> Self:
        """Replay the letter from its checkpoint; with another `function`, after a deploy."""
        state = self._state
        assert state.failure, f"There is no letter: the run is {self.status}."
        assert not self._doubt(), "A step is in doubt. Resolve it first."
        failed = state.failure.step
        if failed and not failed.accepted:  # the code asks for it anew, and for what followed it
            start = state.steps.index(failed)
            state.offered |= {
                call_of(step): step for step in state.steps[start:] if step.had_effect
            }
            del state.steps[start:]
            if failed.key_spent:
                state.approved.discard(call_of(failed))
        self._function = function or self._function
        state.failure = None
        state.run.crashes = 0
        return self.run()

    def approve(self) -> Self:
        """Say yes to the call that waits."""
        self._state.approved.add(call_of(self._end_approval()))
        return self.run()

    def decline(self, reason: str = "No.") -> Self:
        """Say no to the call that waits."""
        refusals.note(approvals.declined(self._end_approval(), person="a test", reason=reason))
        return self.run()

    def signal(self, name: str, data: Any = None) -> Self:
        """Send a signal. One that comes early is kept."""
        state = self._state
        state.signals[name].append(storable_payload(data))
        if state.waiting and state.waiting.is_wait and state.waiting.payload.get("name") == name:
            state.waiting = None
            self.run()
        return self

    def pass_time(self, seconds: float | timedelta) -> Self:
        """End the sleeps, timeouts and deadlines of approvals that fall in this time."""
        state = self._state
        to_pass = in_seconds(seconds) or 0
        while state.waiting and state.seconds_left is not None:
            if state.seconds_left > to_pass:
                state.seconds_left -= to_pass
                break
            to_pass -= state.seconds_left
            if state.waiting.is_wait:
                steps.accept(state.waiting)
            else:
                refusals.note(approvals.expired(state.waiting))
            state.waiting = None
            self.run()
        return self

    def _doubt(self) -> Step | None:
        if self._state.failure is None:
            return None
        return next((step for step in self._state.steps if step.doubt), None)

    def _end_approval(self) -> Step:
        step = self._state.waiting
        assert step and not step.is_wait, f"No call waits for approval: the run is {self.status}."
        self._state.waiting = None
        return step

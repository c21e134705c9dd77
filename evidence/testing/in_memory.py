"""An executor that keeps its run in memory. The outcome table and the order of steps are real."""

from collections import defaultdict, deque
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NoReturn

from evidence import policy, refusals
from evidence.engine.executor import Halt
from evidence.letters import Failure
from evidence.models import Run, Step, StopReason
from evidence.receipts import Rejected
from evidence.testing.stand_ins import StandIns
from evidence.tools import waits
from evidence.tools.base import Tool
from evidence.transitions import steps


def call_of(step: Step) -> tuple[str, str]:
    """The same for two rows if the code asked for the very same call."""
    return step.step_id, step.fingerprint


class InMemory:
    """It halts after every step, so the workflow's code is run from its top each time."""

    def __init__(self, run: Run, tools: StandIns) -> None:
        self.run = run
        self.steps: list[Step] = []
        self.in_code = False
        self.failure: Failure | None = None
        self.waiting: Step | None = None
        self.approved: set[tuple[str, str]] = set()  # by `call_of`
        self.offered: dict[tuple[str, str], Step] = {}  # effects that a replay has gone back past
        self.signals: dict[str, deque[Any]] = defaultdict(deque)
        self.seconds_left: float | None = None  # of the wait that is under way
        self._tools = tools

    def perform(self, step: Step, *, raise_refusal: bool = False) -> None:
        """Make one call of the step, unless it is refused or waits for a yes."""
        self._store(step)
        if step.refused and raise_refusal:
            raise refusals.as_exception(step)
        if step.refused:
            self.stop(refusals.as_failure(step))
        try:
            tool, step.payload = self._tools.action(step)
        except Rejected as error:
            refusals.note(Failure(StopReason.INVALID_ACTION, error.receipt.code, str(error), step))
            raise Halt from None
        if tool.needs_approval(step.payload) and call_of(step) not in self.approved:
            self._begin_wait(step, tool.approve_within)
        self._call(step, tool)
        raise Halt

    def wait(self, step: Step) -> None:
        """Take a signal that has come, or else wait."""
        self._store(step)
        signals = self.signals[step.payload.get("name")]
        seconds = waits.seconds_of(step.payload)
        if signals:
            step.result = signals.popleft()
        elif seconds != 0:
            self._begin_wait(step, seconds)
        steps.accept(step)
        raise Halt

    def stop(self, failure: Failure) -> NoReturn:
        """The run would be a letter now."""
        self.failure = failure
        raise Halt

    def commit(self, change: Callable[[], object]) -> None:
        """There is no database to change."""

    def result_of(self, step: Step) -> Any:
        """A copy, as the code is given it again at each start."""
        return deepcopy(step.result)

    def note_progress(self) -> None:
        """There is no lease to keep."""

    def _store(self, step: Step) -> None:
        if earlier := self.offered.pop(call_of(step), None):
            self.steps.append(earlier)
            raise Halt
        if step not in self.steps:
            self.steps.append(step)

    def _begin_wait(self, step: Step, seconds: float | None) -> NoReturn:
        self.waiting = step
        self.seconds_left = seconds
        raise Halt

    def _call(self, step: Step, tool: Tool) -> None:
        step.effect = tool.effect
        steps.begin_call(step)
        receipt = self._tools.call(step, tool)
        if receipt.code == policy.WORKER_LOST:
            self.run.crashes += 1
        then = policy.apply(step, receipt, tool, self.run.crashes)
        if step.accepted:
            self.run.crashes = 0
        if then.stop is None:
            return
        failure = Failure(then.stop, receipt.code, receipt.message, step)
        if then.is_refusal_of(step):
            refusals.note(failure)
        else:
            self.stop(failure)

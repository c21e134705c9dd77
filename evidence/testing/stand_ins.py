"""The tools of a rehearsal. They have the real tools' rules, and answer from a script."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from evidence import calls, policy
from evidence.catalog import catalog
from evidence.models import Step
from evidence.receipts import Outcome, Receipt, ToolError
from evidence.tools.base import Tool


class Crash:
    """In a script: the worker dies in this call, before it has recorded the outcome."""


@dataclass(frozen=True)
class MadeCall:
    """One call that a tool got."""

    step_id: str
    tool: str
    payload: Any
    key: str


class StandIns:
    """The scripts, and the calls that have been made."""

    def __init__(self, settings: dict[str, dict[str, Any]]) -> None:
        self.calls: list[MadeCall] = []
        self._settings = settings
        self._scripts: dict[str, deque[Any]] = defaultdict(deque)
        self._latest: dict[str, Any] = {}

    def script(self, tool: str, outcomes: tuple[Any, ...]) -> None:
        """Add to what the tool's next calls come to."""
        self._scripts[tool].extend(outcomes)

    def action(self, step: Step) -> tuple[Tool, Any]:
        """As the catalog's. A tool that only a script knows takes any object. Raises Rejected."""
        name = step.tool
        settings = self._settings.get(name, {})
        if name not in catalog().tools and (name in self._scripts or name in self._settings):
            tool = Tool(name=name, provider=name, **settings)
            return tool, step.payload
        tool, payload = catalog().action(step.scope, name, step.payload)
        return tool.model_copy(update=settings), payload

    def call(self, step: Step, tool: Tool) -> Receipt:
        """The receipt of the tool's next outcome. The last one repeats."""
        if script := self._scripts[tool.name]:
            self._latest[tool.name] = script.popleft()
        if tool.name not in self._latest:
            raise AssertionError(f"Step {step.step_id!r} calls {tool.name!r}, which has no script.")
        self.calls.append(MadeCall(step.step_id, tool.name, step.payload, step.idempotency_key))
        outcome = self._latest[tool.name]
        if outcome is Crash or isinstance(outcome, Crash):
            return Receipt(Outcome.UNKNOWN, policy.WORKER_LOST, "The worker died in this call.")
        return calls.storable(tool, step.payload, _receipt(outcome, step.payload))


def _receipt(outcome: Any, payload: Any) -> Receipt:
    if callable(outcome):
        try:
            outcome = outcome(payload)
        except ToolError as error:
            outcome = error
    if isinstance(outcome, ToolError):
        return outcome.receipt
    if isinstance(outcome, BaseException):
        return calls.unexpected(outcome)
    return Receipt(Outcome.ACCEPTED, result=outcome)

"""Stands in for Nixie in your tests: effects run and are recorded, with no server.

with testing.guard() as run:
    support(ticket)
assert [step.tool for step in testing.steps(run)] == ["charge", "mail"]
"""

import json
import threading
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from nixie_client import api
from nixie_client.errors import NixieError
from nixie_client.guards import Guard
from nixie_client.runs import GuardedRun
from nixie_client.transport import Transport

LEASE = 30  # seconds
TIMEOUT = 60


@dataclass
class RecordedStep:
    """A call of an effect. `status` is `running`, or the outcome of its last attempt."""

    step_id: str
    tool: str
    payload: Any
    status: str = "running"
    attempts: int = 0
    result: Any = None
    receipt: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass
class RecordedRun:
    """A run. `status` is `running`, `succeeded` or `dead`."""

    workflow: str
    input: Any
    subject: str | None
    status: str = "running"
    steps: dict[str, RecordedStep] = field(default_factory=dict)


class Client(api.Client):
    """A client whose guards record in memory. A run that is entered again meets its stored steps.

    It has no operator, no worker and no rule for calls that diverge.
    """

    def __init__(self) -> None:
        super().__init__("http://nixie.invalid", "no-token-is-needed")
        self.runs: dict[str, RecordedRun] = {}
        self._transport = _Memory(self.runs)


def guard(run_id: str = "test", workflow: str = "test", **fields: Any) -> Guard:
    """A guard for a new run in memory, for `with` or `async with`."""
    return Client().guard(run_id, workflow, **fields)


def steps(run: GuardedRun) -> list[RecordedStep]:
    """The steps of a run in memory, in the order in which they began."""
    memory = run.agent.transport
    if not isinstance(memory, _Memory):
        raise TypeError("This run is in a real Nixie. Ask `Client.run` for its steps.")
    return list(memory.runs[run.run_id].steps.values())


class _Memory(Transport):
    """Answers the guard's routes."""

    def __init__(self, runs: dict[str, RecordedRun]) -> None:
        self.url = f"memory:{id(self)}"
        self.token = self.url
        self.is_closed = False
        self.runs = runs
        self._tickets: dict[str, RecordedStep] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self.is_closed = True

    def request(self, method: str, path: str, *, body: Any = None, **_: Any) -> Any:
        if path == "/agents/heartbeat":
            return {"lost": []}
        run_id, _slash, route = path.removeprefix("/runs/").partition("/")
        routes = {
            "hold": self._hold,
            "calls": self._call,
            "receipts": self._receipt,
            "leave": self._leave,
        }
        if route not in routes:
            raise NixieError(f"{method} {path} needs a real Nixie.", 422)
        with self._lock:
            return routes[route](unquote(run_id), json.loads(json.dumps(body)))

    def _hold(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        new = RecordedRun(body["workflow"], body.get("input"), body.get("subject"))
        run = self.runs.setdefault(run_id, new)
        if run.status == "dead":
            raise NixieError("It is dead.", 409, "run_stopped")
        return vars(run) | {"lease": LEASE}

    def _call(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        if body["declared"] is None:
            raise NixieError("Client.step needs a real Nixie, whose worker makes the call.", 422)
        run = self.runs[run_id]
        step_id = body["step_id"]
        step = run.steps.get(step_id) or RecordedStep(step_id, body["tool"], body["payload"])
        facts = {"step_id": step_id, "key": f"{run_id}:{step_id}", "attempt": step.attempts}
        if step.payload != body["payload"]:
            return _stop(run, "diverged", f"{step_id} had another payload before.")
        if "result_problem" in step.receipt:
            return _stop(run, "invalid_output", f"The result of {step_id} was not stored.")
        if step.status == "accepted":
            return facts | {"action": "reuse", "result": step.result}
        if step.status == "rejected":
            return facts | step.receipt | {"action": "raise"}
        if run.status != "running":
            return {"action": "stop", "code": "run_stopped", "message": f"It is {run.status}."}
        step.status = "running"
        step.attempts += 1
        run.steps[step_id] = step
        self._tickets[body["ticket"]] = step
        seconds = body["declared"].get("timeout", TIMEOUT)
        attempt = {"attempt": step.attempts, "reference": step_id, "seconds": seconds}
        return facts | attempt | {"action": "call"}

    def _receipt(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        step = self._tickets[body["ticket"]]
        step.status = body["outcome"]
        step.result = body.get("result")
        step.receipt = body
        if step.status == "unknown":
            return _stop(self.runs[run_id], "unknown_outcome", body["message"])
        return {"action": "go_on"}

    def _leave(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        endings = {"succeeded": "succeeded", "failed": "dead"}
        run = self.runs[run_id]
        run.status = endings.get(body["outcome"], run.status)
        return {"action": "go_on"}


def _stop(run: RecordedRun, code: str, message: str) -> dict[str, Any]:
    if run.status == "running":
        run.status = "dead"
    return {"action": "stop", "code": code, "message": message}

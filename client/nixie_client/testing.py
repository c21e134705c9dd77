"""Stands in for Nixie in your tests: effects run and are recorded, with no server.

with testing.guard() as run:
    support(ticket)
assert [step.tool for step in testing.steps(run)] == ["charge", "mail"]

with testing.guard(answers={"refund": testing.Decline("too much")}, signals={"reply": ["yes"]}):
    support(ticket)
"""

import itertools
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from nixie_client import api
from nixie_client.errors import NixieError
from nixie_client.guards import Guard
from nixie_client.runs import GuardedRun
from nixie_client.transport import Transport
from nixie_client.values import as_payload
from nixie_client.waiting import SLEEP, WAIT_FOR

__all__ = [
    "Approve",
    "Client",
    "Decline",
    "Expire",
    "RecordedRun",
    "RecordedStep",
    "guard",
    "steps",
]

LEASE = 30  # seconds
TIMEOUT = 60
BLOCK_FOR = 0.1  # a test must not hang on a wait that nothing will end


@dataclass(frozen=True)
class Approve:
    """A person's yes. A `payload` is their edit."""

    payload: Any = None


@dataclass(frozen=True)
class Decline:
    """A person's no."""

    reason: str = "no"


@dataclass(frozen=True)
class Expire:
    """Nobody answers within `approve_within`."""


Answer = Approve | Decline | Expire
Answers = Mapping[str, Answer | Sequence[Answer]]
Signals = Mapping[str, Sequence[Any]]


@dataclass
class RecordedStep:
    """A call or a wait. `status` is `waiting`, `running`, or the outcome of its last attempt."""

    step_id: str
    tool: str
    payload: Any
    status: str = "running"
    attempts: int = 0
    result: Any = None
    receipt: dict[str, Any] = field(default_factory=dict, repr=False)
    answer: Answer | None = None  # to its approval


@dataclass
class RecordedRun:
    """A run. `status` is `running`, `waiting`, `succeeded` or `dead`."""

    workflow: str
    input: Any
    subject: str | None
    status: str = "running"
    steps: dict[str, RecordedStep] = field(default_factory=dict)
    result: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)


class Client(api.Client):
    """A client whose guards record in memory. A run that is entered again meets its stored steps.

    `answers` has, by effect, the answer to each of its approvals, or a list of them in their order.
    `signals` has, by name, the data of each signal. A sleep passes at once, and so does the timeout
    of a wait that has no signal. Where nothing ends a wait, the guard raises `Waiting`.

    It has no worker, and no rule for calls that diverge.
    """

    def __init__(self, *, answers: Answers | None = None, signals: Signals | None = None) -> None:
        super().__init__("http://nixie.invalid", "no-token-is-needed")
        self.runs: dict[str, RecordedRun] = {}
        self._script = _Script(signals or {})
        self._transport = _Memory(self.runs, self._script)
        for tool, answer in (answers or {}).items():
            self.answer(tool, answer)

    def guard(self, run_id: str, workflow: str, **fields: Any) -> Guard:
        """As the real one, but it does not block."""
        fields["block_for"] = BLOCK_FOR
        return super().guard(run_id, workflow, **fields)

    def answer(self, tool: str, answer: Answer | Sequence[Answer]) -> None:
        """Answer this effect's approvals from now on, as `answers` does."""
        self._script.add_answers(tool, answer)


def guard(
    run_id: str = "test",
    workflow: str = "test",
    *,
    answers: Answers | None = None,
    signals: Signals | None = None,
    **fields: Any,
) -> Guard:
    """A guard for a new run in memory, for `with` or `async with`."""
    return Client(answers=answers, signals=signals).guard(run_id, workflow, **fields)


def steps(run: GuardedRun) -> list[RecordedStep]:
    """The steps of a run in memory, in the order in which they began."""
    memory = run.agent.transport
    if not isinstance(memory, _Memory):
        raise TypeError("This run is in a real Nixie. Ask `Client.run` for its steps.")
    return list(memory.runs[run.run_id].steps.values())


class _Script:
    """What people and the outside world will say."""

    def __init__(self, signals: Signals) -> None:
        self._answers: dict[str, Iterator[Answer]] = {}
        self._signals: dict[tuple[str | None, str], list[Any]] = {}  # by run, if any, and name
        self._signal_ids: set[tuple[str, str]] = set()
        for name, data in signals.items():
            if not isinstance(data, list | tuple):
                raise TypeError(f"The signals {name!r} are a list, with the data of each.")
            self._signals[None, name] = as_payload(data)

    def add_answers(self, tool: str, given: Answer | Sequence[Answer]) -> None:
        if isinstance(given, Answer):
            self._answers[tool] = itertools.repeat(given)
        elif isinstance(given, list | tuple) and all(isinstance(item, Answer) for item in given):
            self._answers[tool] = iter(given)
        else:
            raise TypeError(f"An answer is Approve(), Decline() or Expire(), not {given!r}.")

    def next_answer(self, tool: str) -> Answer | None:
        return next(self._answers.get(tool, iter(())), None)

    def needs_approval(self, step: RecordedStep, declared: dict[str, Any]) -> bool:
        """An effect that has answers and no rule of its own stands for one in nixie.toml."""
        if declared.get("approve"):
            return True
        if "approve_if" not in declared:
            return step.tool in self._answers
        try:
            from jsonschema import Draft202012Validator
        except ImportError:
            raise ImportError(
                "To test approve_if, install the client with its extra `testing`."
            ) from None
        return Draft202012Validator(declared["approve_if"]).is_valid(step.payload)

    def add_signal(self, run_id: str, signal: dict[str, Any]) -> None:
        if (run_id, signal["signal_id"]) not in self._signal_ids:
            self._signal_ids.add((run_id, signal["signal_id"]))
            self._signals.setdefault((run_id, signal["name"]), []).append(signal["data"])

    def signals_for(self, run_id: str, name: str) -> list[Any]:
        """The list itself, from which a wait takes the first."""
        return self._signals.get((run_id, name)) or self._signals.get((None, name), [])


class _Memory(Transport):
    """Answers the guard's routes."""

    def __init__(self, runs: dict[str, RecordedRun], script: _Script) -> None:
        self._script = script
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
            "signals": self._signal,
        }
        if route not in routes:
            raise NixieError(f"{method} {path} needs a real Nixie.", 422)
        with self._lock:
            return routes[route](unquote(run_id), json.loads(json.dumps(body)))

    def _hold(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        new = RecordedRun(body["workflow"], body.get("input"), body.get("subject"))
        run = self.runs.setdefault(run_id, new)
        run.metadata = body.get("metadata", {}) | run.metadata
        if run.status == "dead":
            raise NixieError(f"Run {run_id} has stopped.", 409, "run_stopped")
        if run.status == "waiting":
            run.status = "running"
        return vars(run) | {"lease": LEASE}

    def _call(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        if body["declared"] is None:
            raise NixieError("Client.step needs a real Nixie, whose worker makes the call.", 422)
        run = self.runs[run_id]
        step_id = body["step_id"]
        step = run.steps.get(step_id) or RecordedStep(step_id, body["tool"], body["payload"])
        facts = {"step_id": step_id, "key": f"{run_id}:{step_id}", "attempt": step.attempts}
        is_wait = step.tool in (SLEEP, WAIT_FOR)
        if step.payload != body["payload"] and not is_wait:
            return _stop(run, "diverged", f"{step_id} had another payload before.")
        if "result_problem" in step.receipt:
            return _stop(run, "invalid_output", f"The result of {step_id} was not stored.")
        if step.status == "accepted":
            return facts | {"action": "reuse", "result": step.result}
        if step.status == "rejected":
            return facts | step.receipt | {"action": "raise"}
        if run.status != "running":
            return {"action": "stop", "code": "run_stopped", "message": f"It is {run.status}."}
        run.steps[step_id] = step
        if is_wait:
            return facts | self._wait(run_id, step)
        if self._script.needs_approval(step, body["declared"]):
            step.answer = step.answer or self._script.next_answer(step.tool)
            if not isinstance(step.answer, Approve):
                return facts | _without_a_yes(step)
            if step.answer.payload is not None:
                facts |= {"edited": True, "payload": as_payload(step.answer.payload)}
        step.status = "running"
        step.attempts += 1
        self._tickets[body["ticket"]] = step
        seconds = body["declared"].get("timeout", TIMEOUT)
        attempt = {"attempt": step.attempts, "reference": step_id, "seconds": seconds}
        return facts | attempt | {"action": "call"}

    def _wait(self, run_id: str, step: RecordedStep) -> dict[str, Any]:
        if step.tool == WAIT_FOR:
            if signals := self._script.signals_for(run_id, step.payload["name"]):
                step.result = signals.pop(0)
            elif step.payload["timeout"] is None:
                return _waits(step, "signal")
        step.status = "accepted"
        return {"action": "reuse", "result": step.result}

    def _signal(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        if run_id not in self.runs:
            raise NixieError(f"There is no run {run_id!r}.", 404)
        self._script.add_signal(run_id, body)
        return body

    def _receipt(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        step = self._tickets[body["ticket"]]
        step.status = body["outcome"]
        step.result = body.get("result")
        step.receipt = body
        if step.status == "unknown":
            return _stop(self.runs[run_id], "unknown_outcome", body["message"])
        return {"action": "go_on"}

    def _leave(self, run_id: str, body: dict[str, Any]) -> dict[str, Any]:
        endings = {"succeeded": "succeeded", "failed": "dead", "waiting": "waiting"}
        run = self.runs[run_id]
        run.result = body.get("result")
        run.status = endings.get(body["outcome"], run.status)
        return {"action": "go_on"}


def _without_a_yes(step: RecordedStep) -> dict[str, Any]:
    if step.answer is None:
        return _waits(step, "approval")
    if isinstance(step.answer, Decline):
        refusal = {"code": "declined", "message": f"Declined by the test: {step.answer.reason}"}
    else:
        refusal = {"code": "approval_expired", "message": "Nobody approved this call in time."}
    step.status = "rejected"
    step.receipt = refusal | {"refusal": None}
    return step.receipt | {"action": "raise"}


def _waits(step: RecordedStep, waits_for: str) -> dict[str, Any]:
    step.status = "waiting"
    return {"action": "wait", "seconds": BLOCK_FOR, "waits_for": waits_for}


def _stop(run: RecordedRun, code: str, message: str) -> dict[str, Any]:
    if run.status == "running":
        run.status = "dead"
    return {"action": "stop", "code": code, "message": message}

"""Reports a Celery app's final failures to Nixie, and how the tasks that Nixie replays end."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import httpx
from celery import current_task, signals
from celery.exceptions import TimeLimitExceeded
from kombu.utils import json as celery_json

from nixie_client.api import Client, NixieError
from nixie_client.spool import Spool

logger = logging.getLogger("nixie_client")

MAX_PAYLOAD = 2 * 2**20 - 2000
MAX_DEPTH = 60
HEADER = "nixie"  # JSON: the replay's `key`, and the steps that are `done` and `begun`
_NOT_APPLIED = (ConnectionRefusedError, httpx.ConnectError, httpx.ConnectTimeout)
_hooks: list["_Hook"] = []


def report_failures(
    app: Any,
    source: str,
    *,
    client: Client | None = None,
    spool: str | Path | None = None,
    not_applied: tuple[type[BaseException], ...] = (),
) -> None:
    """`source` is this app's name in nixie.toml. `not_applied` are the exceptions that show that a
    step had no effect; any other leaves it in doubt."""
    folder = Path(spool or os.environ.get("NIXIE_SPOOL") or "~/.nixie-spool").expanduser()
    _hooks.append(_Hook(app, source, client, Spool(folder / source), _NOT_APPLIED + not_applied))


def step(name: str, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """Call `function`, unless this task completed the step before a retry or a replay."""
    if not 0 < len(name) <= 100:
        raise ValueError("A step's name has 1 to 100 characters.")
    trace: _Trace | None = getattr(current_task and current_task.request, "nixie_trace", None)
    if trace is None:
        function(*args, **kwargs)
        return
    if name in trace.passed:
        raise ValueError(f"This task has had a step {name!r} already. Give each its own name.")
    if name not in (trace.done or []):
        doubted = name in trace.begun  # by an earlier try, of which this one says nothing
        trace.mark(name, "begun")
        try:
            function(*args, **kwargs)
        except trace.not_applied:
            trace.mark(name, "begun" if doubted else "")
            raise
        trace.mark(name, "done")
    trace.passed.add(name)


class _Trace:
    """A task's steps. Its header carries them to a retry, and a file outlives a killed child."""

    def __init__(self, hook: "_Hook", request: Any, header: str | None) -> None:
        self.not_applied, self._request = hook.not_applied, request
        name = hashlib.sha256(f"{request.id} {header}".encode()).hexdigest()
        self._file = hook.spool.folder / f"{name}.steps"
        state = json.loads((self._file.read_text() if self._file.exists() else header) or "{}")
        self.key: str | None = state.get("key")
        self.done: list[str] | None = state.get("done")
        self.begun: list[str] = state.get("begun", [])
        self.passed: set[str] = set()  # in this try

    def mark(self, name: str, state: str) -> None:
        self.done = (self.done or []) + [name] * (state == "done")
        self.begun = [other for other in self.begun if other != name] + [name] * (state == "begun")
        text = json.dumps({"key": self.key, "done": self.done, "begun": self.begun})
        self._request.headers = (self._request.headers or {}) | {HEADER: text}
        try:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            draft = self._file.with_suffix(".draft")
            draft.write_text(text)
            draft.rename(self._file)
        except OSError as error:
            logger.warning("A step could not be noted on disk: %s", error)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)


class _Hook:
    """Celery logs what a signal's receiver raises, and goes on, so none can break a task."""

    def __init__(
        self,
        app: Any,
        source: str,
        client: Client | None,
        spool: Spool,
        not_applied: tuple[type[BaseException], ...],
    ) -> None:
        self.app, self.source, self.client, self.spool = app, source, client, spool
        self.not_applied = not_applied
        self._received: WeakValueDictionary[str, Any] = WeakValueDictionary()  # in the parent
        signals.worker_ready.connect(self.start_sending)
        signals.task_received.connect(self.received)
        signals.task_prerun.connect(self.starting)
        signals.task_retry.connect(self.retrying)
        signals.task_success.connect(self.succeeded)
        signals.task_failure.connect(self.failed)

    def start_sending(self, **_: Any) -> None:
        try:
            client = self.client or Client(tries=1)
        except NixieError as error:
            logger.error("Reports for Nixie wait in %s: %s", self.spool.folder, error)
        else:
            threading.Thread(target=self.spool.send_forever, args=[client], daemon=True).start()

    def received(self, request: Any, **_: Any) -> None:
        self._received[request.id] = request

    def starting(self, task: Any, **_: Any) -> None:
        request = task.request
        if task.app is self.app and not request.is_eager:
            request.nixie_payload = _payload(task, request)  # before the task can change it
            request.nixie_trace = _Trace(self, request, (request.headers or {}).get(HEADER))

    def retrying(self, request: Any, **_: Any) -> None:
        if trace := getattr(request, "nixie_trace", None):
            trace.forget()

    def succeeded(self, sender: Any, **_: Any) -> None:
        if trace := getattr(sender.request, "nixie_trace", None):
            if trace.key:
                self.spool.keep("succeeded", trace.key)
            trace.forget()

    def failed(
        self, sender: Any, task_id: str, exception: BaseException, einfo: Any, **_: Any
    ) -> None:
        request = sender.request
        if trace := getattr(request, "nixie_trace", None):
            payload, problem = request.nixie_payload
        else:  # the parent speaks for a child that is gone, and of a hard time limit twice
            received = self._received.pop(task_id, None)
            if received is None or sender.app is not self.app or _is_requeued(sender, exception):
                return
            request = received._context
            trace = _Trace(self, request, received.request_dict.get(HEADER))
            payload, problem = _payload(sender, request)
        record = {
            "taskId": task_id,
            "source": self.source,
            "workflow": sender.name[-128:],
            "originalPayload": json.loads(payload),
            "payloadProblem": problem,
            "failureReason": {
                "errorCode": type(exception).__name__,
                "errorMessage": str(exception)[:10_000],
                "retryCount": request.retries,
                "traceback": str(einfo or "")[-8000:],
            },
            "executionTrace": {
                "completedSteps": trace.done,
                "lastCheckpoint": trace.done[-1] if trace.done else None,
                "unknownSteps": trace.begun,
            },
            "enqueuedAt": datetime.now(UTC).isoformat(),
        }
        self.spool.keep("report", record)
        trace.forget()


def _is_requeued(task: Any, exception: BaseException) -> bool:
    acks = getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
    return isinstance(exception, TimeLimitExceeded) and task.acks_late and not acks


def _payload(task: Any, request: Any) -> tuple[str, str]:
    """As JSON, in Celery's own spelling of dates and decimals; and why it is not the whole task."""
    route = request.delivery_info or {}
    place = {"task": task.name, "queue": route.get("routing_key") or "celery"}
    place |= {"exchange": route["exchange"]} if route.get("exchange") else {}
    call = place | {"args": list(request.args or ()), "kwargs": request.kwargs or {}}
    try:
        text = celery_json.dumps(call, allow_nan=False)
        if len(text) > MAX_PAYLOAD:
            raise ValueError("they are larger than 2 MiB")
        if celery_json.loads(text) != call or _depth(call) > MAX_DEPTH:
            raise ValueError("JSON would change them")
    except Exception as error:
        shown = place | {"args": repr(call["args"])[:5000], "kwargs": repr(call["kwargs"])[:5000]}
        return json.dumps(shown), f"Its arguments are shown cut short: {error}."
    linked = request.chain or request.chord or request.callbacks
    return (
        text,
        "Other tasks were to follow it, and a replay would not start them." if linked else "",
    )


def _depth(value: Any) -> int:
    parts = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    )
    return 0 if parts is None else 1 + max(map(_depth, parts), default=0)

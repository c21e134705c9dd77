"""Reports a Celery app's final failures to Nixie, and how the tasks that Nixie replays end."""

import hashlib
import json
import logging
import threading
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from celery import current_task, signals
from celery.exceptions import TimeLimitExceeded

from nixie_client.api import Client
from nixie_client.celery_payload import payload_of
from nixie_client.errors import NixieError
from nixie_client.spool import Spool, spool_folder
from nixie_client.transport import NEVER_CONNECTED

logger = logging.getLogger("nixie_client")

HEADER = "nixie"  # JSON: the replay's `key`, and the steps that are `done` and `begun`
_NOT_APPLIED = (ConnectionRefusedError, *NEVER_CONNECTED)
_hooks: list["_Hook"] = []  # Celery's signals hold their receivers only weakly


def report_failures(
    app: Any,
    source: str,
    *,
    client: Client | None = None,
    spool: str | Path | None = None,
    not_applied: tuple[type[BaseException], ...] = (),
) -> None:
    """Have the workers of `app` report each task that has failed for the last time.

    `source` is this app's name in nixie.toml. `not_applied` are the exceptions that show that a
    step had no effect; any other leaves it in doubt.
    """
    hook = _Hook(
        app,
        source=source,
        client=client,
        spool=Spool(spool_folder(spool) / source),
        not_applied=_NOT_APPLIED + not_applied,
    )
    _hooks.append(hook)


def step(name: str, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """Call `function`, unless this task completed the step before a retry or a replay."""
    if not 0 < len(name) <= 100:
        raise ValueError("A step's name has 1 to 100 characters.")
    trace = _trace_of(current_task.request) if current_task else None
    if trace is None:
        function(*args, **kwargs)
        return
    if name in trace.passed:
        raise ValueError(f"This task has had a step {name!r} already. Give each its own name.")
    if trace.is_done(name):
        trace.skip(name)
        return

    was_in_doubt = name in trace.begun
    trace.begin(name)
    try:
        function(*args, **kwargs)
    except trace.not_applied:
        if not was_in_doubt:  # this try says nothing about an earlier one
            trace.withdraw(name)
        raise
    trace.complete(name)


class _Trace:
    """A task's steps. Its header carries them to a retry, and a file outlives a killed child."""

    def __init__(self, hook: "_Hook", request: Any, header: str | None) -> None:
        self.not_applied = hook.not_applied
        self._request = request
        name = hashlib.sha256(f"{request.id} {header}".encode()).hexdigest()
        self._file = hook.spool.folder / f"{name}.steps"
        saved = self._file.read_text() if self._file.exists() else header
        state = json.loads(saved or "{}")
        self.key: str | None = state.get("key")  # only a replay has one
        self.done: list[str] | None = state.get("done")  # None until the task declares a step
        self.begun: list[str] = state.get("begun", [])  # these may have had their effect
        self.passed: set[str] = set()  # completed or skipped in this try

    def is_done(self, name: str) -> bool:
        """Whether this try or an earlier one completed the step."""
        return self.done is not None and name in self.done

    def skip(self, name: str) -> None:
        """An earlier try completed the step."""
        self.passed.add(name)

    def begin(self, name: str) -> None:
        """The step is about to be called, and is in doubt from here on."""
        if self.done is None:
            self.done = []
        self._end_doubt(name)  # an earlier try may have begun it, and it is listed once
        self.begun.append(name)
        self._save()

    def complete(self, name: str) -> None:
        """The step returned."""
        assert self.done is not None, "a step is begun before it is completed"
        self._end_doubt(name)
        self.done.append(name)
        self.passed.add(name)
        self._save()

    def withdraw(self, name: str) -> None:
        """The step failed, and certainly had no effect."""
        self._end_doubt(name)
        self._save()

    def forget(self) -> None:
        """The try has ended, so nobody will need its file."""
        self._file.unlink(missing_ok=True)

    def _end_doubt(self, name: str) -> None:
        if name in self.begun:
            self.begun.remove(name)

    def _save(self) -> None:
        text = json.dumps({"key": self.key, "done": self.done, "begun": self.begun})
        self._request.headers = (self._request.headers or {}) | {HEADER: text}
        try:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._file.with_suffix(".draft")
            draft.write_text(text)
            draft.rename(self._file)
        except OSError as error:
            logger.warning("A step could not be noted on disk: %s", error)


class _Hook:
    """Receives Celery's signals for one app.

    Celery logs what a signal's receiver raises, and goes on, so none can break a task.
    """

    def __init__(
        self,
        app: Any,
        *,
        source: str,
        client: Client | None,
        spool: Spool,
        not_applied: tuple[type[BaseException], ...],
    ) -> None:
        self.app = app
        self.source = source
        self.client = client
        self.spool = spool
        self.not_applied = not_applied
        self._received: WeakValueDictionary[str, Any] = WeakValueDictionary()  # in the parent
        signals.worker_ready.connect(self.start_sending)
        signals.task_received.connect(self.received)
        signals.task_prerun.connect(self.starting)
        signals.task_retry.connect(self.retrying)
        signals.task_success.connect(self.succeeded)
        signals.task_failure.connect(self.failed)

    def start_sending(self, **_: Any) -> None:
        """Start the thread that empties the spool."""
        try:
            client = self.client or Client(tries=1)
        except NixieError as error:
            logger.error("Reports for Nixie wait in %s: %s", self.spool.folder, error)
        else:
            threading.Thread(target=self.spool.send_forever, args=[client], daemon=True).start()

    def received(self, request: Any, **_: Any) -> None:
        """Remember the request in the parent, in case the child that runs it is killed."""
        self._received[request.id] = request

    def starting(self, task: Any, **_: Any) -> None:
        """Give the request its trace, and write its call down before the task can change it."""
        request = task.request
        if task.app is not self.app or request.is_eager:
            return
        header = (request.headers or {}).get(HEADER)
        request.nixie_payload = payload_of(task, request)
        request.nixie_trace = _Trace(self, request, header)

    def retrying(self, request: Any, **_: Any) -> None:
        """Drop the trace's file: the retry's header has the steps."""
        if trace := _trace_of(request):
            trace.forget()

    def succeeded(self, sender: Any, **_: Any) -> None:
        """Tell Nixie, if the task was its replay."""
        trace = _trace_of(sender.request)
        if trace is None:
            return
        if trace.key:
            self.spool.keep("succeeded", trace.key)
        trace.forget()

    def failed(
        self, sender: Any, task_id: str, exception: BaseException, einfo: Any, **_: Any
    ) -> None:
        """Report the failure, from the process that ran the task or else from its parent."""
        request = sender.request
        if trace := _trace_of(request):
            payload = request.nixie_payload
        elif received := self._take_lost_request(sender, task_id, exception):
            request = received._context
            trace = _Trace(self, request, received.request_dict.get(HEADER))
            payload = payload_of(sender, request)
        else:
            return
        record = {
            "taskId": task_id,
            "source": self.source,
            "workflow": sender.name[-128:],
            "originalPayload": json.loads(payload.text),
            "payloadProblem": payload.problem,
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
            "enqueuedAt": datetime.now(timezone.utc).isoformat(),
        }
        self.spool.keep("report", record)
        trace.forget()

    def _take_lost_request(self, task: Any, task_id: str, exception: BaseException) -> Any:
        """The request of a child that is gone, or None if there is nothing to report."""
        # Celery announces a hard time limit twice, and only the first finds the request.
        received = self._received.pop(task_id, None)
        if received is None or task.app is not self.app or _is_requeued(task, exception):
            return None
        return received


def _trace_of(request: Any) -> _Trace | None:
    return getattr(request, "nixie_trace", None)


def _is_requeued(task: Any, exception: BaseException) -> bool:
    acks_on_timeout = getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
    return isinstance(exception, TimeLimitExceeded) and task.acks_late and not acks_on_timeout

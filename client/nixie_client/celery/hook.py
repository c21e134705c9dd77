"""Follows each task of an app through Celery's signals, and reports how it ends."""

import logging
import threading
import uuid
from typing import Any
from weakref import WeakValueDictionary

from celery import signals, states
from celery.exceptions import Reject, TimeLimitExceeded

from nixie_client.celery import steps
from nixie_client.celery.files import Progress, TryFiles, read
from nixie_client.celery.messages import Message
from nixie_client.celery.reporter import Reporter, with_failure
from nixie_client.celery.tries import Try
from nixie_client.celery.watcher import Watcher
from nixie_client.errors import NixieError

logger = logging.getLogger("nixie_client")

_STATUS = {states.SUCCESS: "succeeded", states.RETRY: "retried", states.IGNORED: "ignored"}


class Hook:
    """Receives Celery's signals for one app.

    Celery logs what a signal's receiver raises, and goes on, so none can break a task.
    """

    def __init__(
        self, app: Any, reporter: Reporter, *, not_applied: tuple[type[BaseException], ...]
    ) -> None:
        self.app = app
        self._reporter = reporter
        self._not_applied = not_applied
        self._received: WeakValueDictionary[str, Any] = WeakValueDictionary()  # in the parent
        signals.worker_ready.connect(self.start_sending)
        signals.task_received.connect(self.received)
        signals.task_prerun.connect(self.starting)
        signals.task_failure.connect(self.failed)
        signals.task_postrun.connect(self.ending)
        signals.task_retry.connect(self.retrying)
        signals.task_revoked.connect(self.revoked)

    def start_sending(self, **_: Any) -> None:
        """Start the threads that empty the spool and watch the running tasks."""
        spool = self._reporter.spool
        try:
            client = self._reporter.client
        except NixieError as error:
            logger.error("Reports for Nixie wait in %s: %s", spool.folder, error)
        else:
            threading.Thread(target=spool.send_forever, args=[client], daemon=True).start()
            threading.Thread(target=Watcher(self._reporter).watch_forever, daemon=True).start()

    # In the process that runs the task

    def starting(self, task: Any, **_: Any) -> None:
        """Give the request its try."""
        request = task.request
        if task.app is not self.app or request.is_eager:
            return
        message = Message(task, request, self._reporter.source)
        request.nixie_try = Try(message, self._reporter, self._not_applied)
        steps.enter(request.nixie_try)
        request.nixie_try.start()

    def failed(
        self, sender: Any, task_id: str, exception: BaseException, einfo: Any, **_: Any
    ) -> None:
        """Note the failure for `ending`; or report it, if its process is gone."""
        if current := self._try_of(sender):
            current.failure = (exception, str(einfo or ""))
        elif not isinstance(exception, Reject) and not _is_requeued(sender, exception):
            self._report_for_child(sender, task_id, exception, str(einfo or ""))

    def ending(self, task: Any, state: str | None, retval: Any, **_: Any) -> None:
        """Without a state the process is being ended, and the try counts as cut off."""
        current = self._try_of(task)
        if current is None:
            return
        try:
            if state:
                self._end(current, state, retval)
        finally:
            current.release()
            steps.leave()

    def _try_of(self, task: Any) -> Try | None:
        if task.app is not self.app:
            return None
        return getattr(task.request, "nixie_try", None)

    def _end(self, current: Try, state: str, retval: Any) -> None:
        progress = current.last_progress(_STATUS.get(state, "lost"))
        if current.is_dropped:
            current.end(progress)
            return
        if failure := _failure_of(current, state, retval):
            error, traceback = failure
            progress = with_failure(progress, type(error).__name__, str(error), traceback)
            if state == states.SUCCESS:
                _without_followers(progress)
            self._reporter.report(progress)
        elif state == states.SUCCESS and current.trace.key:
            self._reporter.spool.keep("succeeded", current.trace.key)
        elif state == states.REJECTED:
            progress["requeued"] = True
        current.end(progress)

    # In the worker's main process, which must not wait for Nixie

    def received(self, request: Any, **_: Any) -> None:
        """Remember the request, in case the child that runs it is killed."""
        self._received[request.id] = request

    def retrying(self, sender: Any, request: Any, reason: Any = None, **_: Any) -> None:
        """Celery itself retries a task whose child was killed, with `retry_on_worker_lost`."""
        if sender.app is not self.app or request.is_eager or self._try_of(sender) or not reason:
            return
        files = self._files_of(Message(sender, request, self._reporter.source))
        if progress := read(files.running):
            files.write(progress | {"status": "retried"})

    def revoked(self, sender: Any, request: Any, terminated: bool, **_: Any) -> None:
        """A task that somebody ended is reported only if that left a step in doubt."""
        if sender.app is not self.app or not terminated:
            return
        files = self._files_of(Message(sender, request, self._reporter.source))
        progress = read(files.running)
        if progress is None:
            return
        if progress["record"]["executionTrace"]["unknownSteps"]:
            progress = with_failure(progress, "Terminated", "It was revoked during a step.")
            self._reporter.report(progress)
            files.write(progress)
        else:
            files.write(progress | {"status": "ignored"})

    def _report_for_child(
        self, task: Any, task_id: str, error: BaseException, traceback: str
    ) -> None:
        # Celery announces a hard time limit twice, and only the first finds the request.
        received = self._received.pop(task_id, None)
        if received is None or task.app is not self.app:
            return
        message = Message(task, received._context, self._reporter.source)
        files = self._files_of(message)
        progress = files.read()
        if progress is None:
            message.trace.incomplete = True
            progress = message.progress(uuid.uuid4().hex)
        progress = with_failure(progress, type(error).__name__, str(error), traceback)
        self._reporter.report(progress)
        files.write(progress, durably=True)

    def _files_of(self, message: Message) -> TryFiles:
        return self._reporter.files(message.trace.progress_id, message.request.retries)


def _failure_of(current: Try, state: str, retval: Any) -> tuple[BaseException, str] | None:
    """A stop is reported whatever the task made of it."""
    if current.stop:
        traceback = current.failure[1] if current.failure else ""
        return current.stop, traceback
    if state == states.REJECTED and not retval.requeue:
        return retval, ""
    if state == states.FAILURE:
        return current.failure or (retval, "")
    return None


def _without_followers(progress: Progress) -> None:
    """The task swallowed its stop, so Celery has started them, and a replay must not again."""
    record = progress["record"]
    payload = record["originalPayload"]
    record["originalPayload"] = {
        name: value for name, value in payload.items() if name not in ("chain", "link")
    }


def _is_requeued(task: Any, exception: BaseException) -> bool:
    acks_on_timeout = getattr(task, "acks_on_timeout", task.acks_on_failure_or_timeout)
    return isinstance(exception, TimeLimitExceeded) and task.acks_late and not acks_on_timeout

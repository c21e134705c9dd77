"""One try of a task in a worker: its right to take steps, and the record of them."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from itertools import chain, count
from typing import Any, NoReturn

from celery.exceptions import Ignore, SoftTimeLimitExceeded

from nixie_client.celery import marks, results, watcher
from nixie_client.celery.files import Progress, take_old_steps
from nixie_client.celery.messages import Message
from nixie_client.celery.reporter import Reporter
from nixie_client.celery.trace import HEADER
from nixie_client.errors import NotGuarded, Stopped

logger = logging.getLogger("nixie_client")

WAIT_FOR_LOCK = 5.0  # seconds, for an earlier delivery on this machine that is just ending
WAIT_FOR_NIXIE = 10.0  # seconds, where only Nixie knows what an earlier delivery did
ASK_EVERY = 0.5

UNKNOWN_PAST = (
    "The broker delivered this task again, and what an earlier delivery did is not known: "
    "Nixie could not be reached then, or cannot be now. No step was taken this time."
)


class StepInDoubt(Stopped):
    """A step may have happened already, so the task has stopped and is reported."""


class Try:
    """Each change goes to the retry's header, to disk and to Nixie. Threads may share it."""

    def __init__(
        self, message: Message, reporter: Reporter, not_applied: tuple[type[BaseException], ...]
    ) -> None:
        self.message = message
        self.request = message.request
        self.trace = message.trace
        self.not_applied = not_applied
        self.pid = os.getpid()
        self.stop: StepInDoubt | None = None
        self.is_dropped = False  # another delivery has the task, or has ended it
        self.failure: tuple[BaseException, str] | None = None  # with its traceback
        self._reporter = reporter
        self._files = reporter.files(self.trace.progress_id, self.request.retries)
        self._holder = uuid.uuid4().hex
        self._replaces = ""  # the holder that is known to be dead
        self._is_claimed = False
        self._is_marked = False
        self._is_over = False
        self._started = time.monotonic()
        self._taken: set[str] = set()  # completed, skipped or under way in this try
        self._lock = threading.RLock()

    def start(self) -> None:
        """Learn what earlier deliveries did. What follows from that is raised by the steps."""
        if not self._files.lock(within=WAIT_FOR_LOCK):
            self.is_dropped = True
            return
        self.trace.incomplete = self.message.may_have_begun
        self._take_over_from_old_client()
        self._take_over_from_disk()
        if self.is_dropped:
            return
        self._write()
        if self.message.is_redelivered or self.trace.revision:
            self._follow(self._reporter.tell(self._progress()))

    def begin(self, name: str) -> bool:
        """True if the step is now to be called, and False if it was completed earlier."""
        with self._lock:
            self._require_right_to_go_on()
            if name in self._taken:
                raise ValueError(
                    f"This task has had a step {name!r} already. Give each its own name."
                )
            if name in self.trace.begun:
                why = self.trace.error or "It was cut off."
                self._halt(f"The step {name!r} may have happened, so it was not run again. {why}")
            self._taken.add(name)
            if self.trace.is_done(name):
                return False
            self.trace.begin(name)
            self._save()
            if self.is_dropped:
                self._drop()
            return True

    def complete(self, name: str, result: Any, function: Callable[..., Any]) -> None:
        """The step returned this."""
        with self._lock:
            self.trace.complete(name)
            try:
                self.trace.keep_result(name, results.store(result, function))
            except SoftTimeLimitExceeded:
                raise
            except Exception as error:  # a result's own code may raise anything
                logger.info("The result of the step %r is not kept: %s", name, error)
            finally:
                self._save()

    def fail(self, name: str, error: BaseException) -> None:
        """The step raised this."""
        with self._lock:
            self._taken.discard(name)
            if isinstance(error, self.not_applied):
                self.trace.withdraw(name)
                self._save()
            else:
                self.trace.error = f"It raised {type(error).__name__}: {error}"[:500]
                self._set_header()

    def result_of(self, name: str, function: Callable[..., Any]) -> Any:
        """Of a step that was completed earlier."""
        if name in self.trace.results:
            return results.read(self.trace.results[name], function)
        return results.NotKept(name)

    def next_name(self, stem: str) -> str:
        """`stem`, with a number from the second time on. A step that raised keeps its name."""
        with self._lock:
            names = chain([stem], (f"{stem}#{number}" for number in count(2)))
            return next(name for name in names if name not in self._taken)

    def last_progress(self, status: str) -> Progress:
        """No further step begins."""
        with self._lock:
            self._is_over = True
            return self._progress() | {"status": status}

    def end(self, progress: Progress) -> None:
        """Tell Nixie how the try ended, if it knows of the try or needs to."""
        has_lasted = time.monotonic() - self._started >= watcher.EVERY
        may_be_announced = has_lasted and watcher.is_watched(progress)
        matters = self._is_claimed or self.trace.revision or self.trace.undo or may_be_announced
        if self.is_dropped or not matters:
            self._forget()
            return
        self._files.write(progress)
        if self._reporter.tell(progress) and not self._is_marked:
            self._files.ended.unlink(missing_ok=True)

    def release(self) -> None:
        """Without an end before it, the try counts as cut off."""
        self._is_over = True
        self._files.unlock()

    def _take_over_from_old_client(self) -> None:
        header = (self.request.headers or {}).get(HEADER)
        if noted := take_old_steps(self._reporter.spool.folder, self.request.id, header):
            self.trace.learn(noted, self.trace.revision + 1)
            self.trace.incomplete = False

    def _take_over_from_disk(self) -> None:
        retries = self.request.retries
        earlier = self._files.read()
        if earlier and earlier["status"] not in ("running", "lost"):
            self.is_dropped = self.message.is_redelivered
            if not earlier["record"]["executionTrace"]["unknownSteps"]:
                return  # the app has sent the task anew, under the same id
        if retries and not earlier:
            before = self._reporter.files(self.trace.progress_id, retries - 1).read()
            if before:
                self.trace.learn(before["record"]["executionTrace"], before["revision"])
        if earlier and not earlier["record"]["executionTrace"].get("incomplete"):
            self.trace.learn(earlier["record"]["executionTrace"], earlier["revision"])
            self.trace.incomplete = False
            self._replaces = earlier["holder"]
            self._is_marked = earlier["marked"]

    def _require_right_to_go_on(self) -> None:
        if self._is_over:
            raise NotGuarded("This step's task has ended, so the step did not run.")
        if self.stop:
            raise self.stop
        if not self._is_claimed and not self.is_dropped:
            self._claim()
        if self.is_dropped:
            self._drop()
        if self.trace.incomplete:
            self._halt(UNKNOWN_PAST)

    def _claim(self) -> None:
        """Ask until Nixie knows whether an earlier delivery still runs."""
        give_up = time.monotonic() + WAIT_FOR_NIXIE
        told_to_wait_at = None
        while True:
            waited = time.monotonic() - told_to_wait_at if told_to_wait_at else 0
            progress = self._progress() | {"waited": waited}
            answer = self._reporter.tell(progress, insist=self.trace.incomplete)
            if self._follow(answer):
                return
            if answer:
                told_to_wait_at = told_to_wait_at or time.monotonic()
                give_up = time.monotonic() + WAIT_FOR_NIXIE
            elif not (self.trace.incomplete or told_to_wait_at):
                break
            elif time.monotonic() > give_up:
                self.trace.incomplete = True
                break
            time.sleep(ASK_EVERY)
        self._is_claimed = True

    def _follow(self, answer: dict[str, Any] | None) -> bool:
        """Act on the answer to a claim. False if there is none yet."""
        if answer is None or answer.get("next") == "wait":
            return False
        if answer.get("next") == "drop":
            self.is_dropped = True
            return True
        self._is_claimed = True
        self.trace.learn(answer.get("executionTrace") or {}, answer.get("revision", 0))
        if self.trace.incomplete:
            self.trace.incomplete = marks.is_there(self._reporter.app, self.trace.progress_id)
        self._write()
        return True

    def _halt(self, why: str) -> NoReturn:
        self.stop = StepInDoubt(why)
        self.request.called_directly = True  # `retry` then raises the error instead of sending
        raise self.stop

    def _drop(self) -> NoReturn:
        """End the task quietly. Whatever catches this cannot retry it."""
        self.request.called_directly = True
        self._disown()
        logger.warning("Task %s is left to another delivery, or to its letter.", self.request.id)
        raise Ignore

    def _disown(self) -> None:
        """Whatever the task does now, it starts none of those that follow it."""
        self.is_dropped = True
        self.request.chain = self.request.callbacks = self.request.errbacks = None
        self.request.chord = None

    def _forget(self) -> None:
        if self._files.is_locked:
            self._files.forget()

    def _save(self) -> None:
        if self._is_over:  # a thread has outlived its task, whose report has the step in doubt
            return
        self._write()
        answer = self._reporter.tell(self._progress())
        if answer:
            if answer.get("next", "go") != "go":
                self._disown()
            return
        needs_mark = self.message.comes_back and not self._is_marked
        self._is_marked = self._is_marked or needs_mark
        self._files.write(self._progress(), durably=True)
        if needs_mark:
            marks.leave(self._reporter.app, self.trace.progress_id)

    def _write(self) -> None:
        self._set_header()
        self._files.write(self._progress())

    def _set_header(self) -> None:
        if self.trace.done is not None:
            header = self.trace.as_header(self.request.id)
            self.request.headers = (self.request.headers or {}) | {HEADER: header}

    def _progress(self) -> Progress:
        progress = self.message.progress(self._holder)
        return progress | {"replaces": self._replaces, "marked": self._is_marked}

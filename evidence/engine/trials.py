"""A trial process: a worker's child, which takes one step of each suspect that it is handed.

`TrialProcess` is the worker's end of it, and `main` is the child's.
"""

import faulthandler
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from django.db import connection

from evidence import leftovers
from evidence.catalog import catalog
from evidence.config import config
from evidence.database import UNREACHABLE, persistently, use_pool
from evidence.engine.run_threads import RunThreads
from evidence.engine.slots import Slots
from evidence.models import Run

logger = logging.getLogger(__name__)

# The worker sends a run's id and lease, and the child answers with the lease when it is done.
STARTED = "started"
RETIRING = "retiring"  # it has left a thread behind, so its death would prove nothing
HURRY = "hurry"

_PROGRAM = f"import django; django.setup(); import {__name__}; {__name__}.main()"
_FIRST_FOLDER = os.getcwd()  # a tool may go elsewhere


class TrialProcess:
    """The worker's end. The child ends as soon as this end is closed, or the worker dies."""

    def __init__(self, concurrency: int, tools: list[str] | None) -> None:
        self.runs: list[Run] = []
        self.started = False
        self.ending = ""  # how it ended
        self.trace = ""  # where its Python was at that moment, if that is known
        self._concurrency = concurrency
        self._shared = False
        self._retiring = False
        self._hurried = False
        self._heard_at = time.monotonic()
        self._last_words = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipe, childs_end = Pipe()
        with childs_end:
            files = [childs_end.fileno(), self._last_words.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, json.dumps([*files, concurrency, tools])],
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                cwd=_FIRST_FOLDER,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )

    @property
    def only_run(self) -> Run | None:
        """The run that had the process to itself, if one did."""
        if len(self.runs) == 1 and not self._retiring:
            return self.runs[0]
        return None

    @property
    def idle_for(self) -> float:
        """The seconds for which it has had nothing to do."""
        if self.runs or self._retiring or not self.started:
            return 0
        return time.monotonic() - self._heard_at

    def has_room(self, *, shared: bool) -> bool:
        """Whether it can take a run, which may be `shared` with others or must be alone."""
        if self._retiring or not self.started:
            return False
        return not self.runs or (shared and self._shared and len(self.runs) < self._concurrency)

    def take(self, run: Run, *, shared: bool) -> None:
        """Hand over a claimed run."""
        self.runs.append(run)
        self._shared = shared
        self._send((run.pk, run.lease))

    def hurry(self) -> None:
        """Have it give back the runs that are in workflow code."""
        if not self._hurried:
            self._hurried = True
            self._send(HURRY)

    def listen(self) -> None:
        """Take in what the child has said, and notice if it has ended."""
        status = self._process.poll()
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self._hear(self._pipe.recv())
        if status is not None:
            self._last_words.seek(0)
            self.trace = self._last_words.read(8000).decode(errors="replace")
            self.ending = _in_words(status, self.trace)
            self.close()

    def close(self) -> None:
        """End the child."""
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._last_words.close()

    def _hear(self, message: object) -> None:
        self._heard_at = time.monotonic()
        if message == STARTED:
            self.started = True
        elif message == RETIRING:
            self._retiring = True
        else:
            self.runs = [run for run in self.runs if run.lease != message]

    def _send(self, message: object) -> None:
        with suppress(OSError):  # `listen` will find that it has ended
            self._pipe.send(message)


def _in_words(status: int, trace: str) -> str:
    if trace.startswith("Timeout"):
        return f"frozen for {config().engine.frozen_after:g} seconds"
    if status < 0:
        return f"signal {-status}, {signal.strsignal(-status)}"
    return f"exit status {status}"


class _Child:
    def __init__(self, pipe: int, last_words: int, concurrency: int, tools: list[str]) -> None:
        self._pipe = Connection(pipe)
        self._last_words = last_words
        self._sending = threading.Lock()
        self._retiring = False
        self._leases: dict[int, object] = {}  # by id() of a run; one that stops forgets its lease
        self._threads = RunThreads(Slots(concurrency, tools), done=self._hand_back)

    def serve(self) -> None:
        faulthandler.enable(self._last_words, all_threads=False)
        threading.Thread(target=self._put_off_the_end, daemon=True).start()
        self._send(STARTED)
        while not self._is_spent():
            try:
                if self._pipe.poll(self._threads.tick):
                    self._obey(self._pipe.recv())
                self._threads.renew()
            except UNREACHABLE as error:
                logger.warning("The database did not answer: %s", error)
            finally:
                connection.close()

    def _put_off_the_end(self) -> None:
        """The timer needs no interpreter, so it ends a process in which nothing else can run."""
        patience = config().engine.frozen_after
        while True:
            faulthandler.dump_traceback_later(patience, exit=True, file=self._last_words)
            time.sleep(patience / 10)

    def _is_spent(self) -> bool:
        if not self._retiring or self._threads.executors:
            return False
        return not leftovers.older_than(0) or bool(leftovers.older_than(config().engine.linger))

    def _obey(self, message: str | tuple[int, object]) -> None:
        if isinstance(message, str):
            self._threads.hurry()
            return
        run_id, lease = message
        executors = []
        try:
            leased = Run.objects.filter(pk=run_id, lease=str(lease))
            if run := persistently(leased.first):
                executors = self._threads.executors_for([run])
        finally:
            if not executors:
                self._send(lease)
        for executor in executors:
            executor.on_trial = True
            self._leases[id(executor.run)] = lease
            self._threads.launch(executor)

    def _hand_back(self, run: Run) -> None:
        self._send(self._leases.pop(id(run)))

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):
            if leftovers.older_than(0) and not self._retiring:
                self._retiring = True
                self._pipe.send(RETIRING)
            self._pipe.send(message)


def main() -> None:
    """The child's program."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # the worker hears these too, and drains
    catalog()
    use_pool()
    with suppress(EOFError, ConnectionError):
        _Child(*json.loads(sys.argv[1])).serve()
    os._exit(0)  # without waiting for any thread

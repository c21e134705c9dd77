"""Things that go wrong for a worker, staged inside the test's own process."""

import threading
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

from django.db import connection
from django.db.models.functions import Now
from django.utils import timezone

from evidence import calls
from evidence.engine.executor import Halt
from evidence.engine.kinds import carry
from evidence.engine.worker import Worker
from evidence.models import Run, Step
from tests.support import until


def lapse():
    """Every lease runs out."""
    Run.objects.exclude(lease=None).update(due_at=Now())


def pass_deadlines():
    """No lost worker may send any more."""
    Step.objects.exclude(live_until=None).update(live_until=timezone.now() - timedelta(seconds=1))


def claim():
    Run.objects.filter(steps__status="retryable", lease=None, status="running").update(due_at=Now())
    return Worker(8).claim("", 100)


def crash(at=None, *, sent=True):
    """A worker takes what is due, and dies in a call to the tool `at`, or in its first call."""
    real = calls.call_tool

    def call(tool, *arguments):
        if at not in (None, tool.name):
            return real(tool, *arguments)
        if sent:
            real(tool, *arguments)
        raise Halt

    with mock.patch.object(calls, "call_tool", call):
        for executor in claim():
            carry(executor)
    lapse()


def in_thread(function, *arguments):
    def work():
        try:
            function(*arguments)
        finally:
            connection.close()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


class Stall:
    """A worker takes the one due run, and is stuck in its call to `name` until `wake`."""

    def __init__(self, world, name):
        self._inside, self._gate, self._error = threading.Event(), threading.Event(), None
        world.script(name, self._hang)
        (executor,) = claim()
        self._thread = in_thread(carry, executor)
        until(self._inside.is_set)

    def wake(self, error=None):
        """The call is applied, or raises `error`."""
        self._error = error
        self._gate.set()
        self._thread.join(30)
        assert not self._thread.is_alive()

    def _hang(self):
        self._inside.set()
        self._gate.wait(60)
        if self._error:
            raise self._error


@contextmanager
def working(*concurrencies):
    """Real draining loops, in threads."""
    workers = [Worker(concurrency) for concurrency in concurrencies]
    for worker in workers:
        worker.start()
    try:
        yield workers
    finally:
        for worker in workers:
            worker.stop()

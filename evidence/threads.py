"""Threads that are used again. A ThreadPoolExecutor would wait at exit for a call that hangs."""

import threading
from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue

_idle: list[SimpleQueue[Callable[[], None]]] = []


def start(job: Callable[[], None]) -> None:
    """Do the job in an idle thread, or else in a new one."""
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve, args=[jobs], daemon=True).start()
    jobs.put(job)


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        Context().run(jobs.get())
        _idle.append(jobs)

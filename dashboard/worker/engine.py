"""Starts and stops the engine with the Celery worker."""

import ctypes
import faulthandler
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import bootsteps, signals

from dashboard.runtime import memory, parts
from dashboard.worker.options import worker_settings

_M_TRIM_THRESHOLD = -1  # glibc's settings
_M_MMAP_THRESHOLD = -3


def _hand_large_blocks_back() -> None:
    """Otherwise glibc keeps, for each thread, the memory of the largest results that it has met."""
    with suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        mallopt(_M_TRIM_THRESHOLD, 2**21)


class Engine(bootsteps.StartStopStep):
    """Runs the draining loop for as long as the Celery worker lives."""

    wake: Callable[[], None] = staticmethod(lambda: None)  # until the loop is made
    _told_to_stop = False

    def create(self, parent: Any) -> Any:
        """Make the loop. Celery keeps it as `self.obj`, and calls its `start` and `stop`."""
        from evidence.database import use_pool
        from evidence.engine.worker import Worker

        use_pool()
        _hand_large_blocks_back()
        memory.collect_less()
        faulthandler.enable(all_threads=False)  # the log then shows where a tool crashed
        worker = Worker(**worker_settings(), replace_process=self._start_again)
        Engine.wake = worker.wake
        signals.worker_shutting_down.connect(self.drain, weak=False)
        return worker

    def drain(self, **_: Any) -> None:
        """Begin to stop. Runs in the signal's handler: Celery takes seconds to reach `stop`."""
        self._told_to_stop = True

        def stop() -> None:
            with suppress(RuntimeError):  # not started yet
                self.obj.stop()

        threading.Thread(target=stop, daemon=True).start()

    def terminate(self, parent: Any) -> None:
        """A cold shutdown does not wait for calls in flight."""

    def _start_again(self) -> None:
        if not self._told_to_stop:
            parts.start_again()

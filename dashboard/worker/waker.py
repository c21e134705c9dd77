"""Wakes a worker, by a Celery message, when work has become due."""

import logging
import threading
from contextlib import suppress
from typing import Any

from dashboard.worker.app import wake

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_MESSAGES = 0.01


class Waker:
    """Publishes from one thread: requests never wait for the broker, and a burst is one message."""

    def __init__(self) -> None:
        self._wanted = threading.Event()
        self._thread = threading.Thread(target=self._publish, name="waker", daemon=True)

    def ring(self) -> None:
        """Ask for a message, and return at once."""
        self._wanted.set()
        with suppress(RuntimeError):  # already started
            self._thread.start()

    def _publish(self) -> None:
        while self._wanted.wait():
            self._wanted.clear()
            try:
                wake.apply_async(retry_policy={"max_retries": 1})
            except Exception as error:
                logger.warning("Could not wake a worker, which will poll instead: %s", error)
            threading.Event().wait(SECONDS_BETWEEN_MESSAGES)


_waker = Waker()


def wake_a_worker(**_: Any) -> None:
    """The receiver of `work_due`. `dashboard.apps` connects it."""
    _waker.ring()

"""Hears PostgreSQL's notices that work is due, so that a worker need not wait for its next poll."""

import logging
import threading
from collections.abc import Callable

import psycopg

from evidence.database import own_connection
from evidence.signals import WORK

logger = logging.getLogger(__name__)

PAUSE = 1.0  # seconds before it connects again, and the most that it outlasts `stop`


class Listener:
    """Calls `wake` for each notice, in a thread and on a connection of its own."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._stopped = threading.Event()

    def start(self) -> None:
        """Begin to listen."""
        threading.Thread(target=self._keep_listening, name="listener", daemon=True).start()

    def stop(self) -> None:
        """Have its thread end soon."""
        self._stopped.set()

    def _keep_listening(self) -> None:
        while not self._stopped.is_set():
            try:
                self._listen()
            except psycopg.Error as error:
                logger.info("This worker only polls for now: %s", error)
            self._stopped.wait(PAUSE)

    def _listen(self) -> None:
        with own_connection() as database:
            database.execute(f"LISTEN {WORK}")
            self._wake()  # a notice may have been missed
            while not self._stopped.is_set():
                for _notice in database.notifies(timeout=PAUSE):
                    self._wake()

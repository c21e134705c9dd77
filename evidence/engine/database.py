"""How the engine's many threads share a few connections, and outlast a database restart."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from django.db import InterfaceError, OperationalError, connection

T = TypeVar("T")
logger = logging.getLogger(__name__)

UNREACHABLE = (OperationalError, InterfaceError)
POOL_SIZE = 10
PATIENCE = 300  # seconds for which a receipt is held in memory while the database is away


def use_pool() -> None:
    """Call once in a worker's process, before its threads start."""
    connection.close()
    pool = {"min_size": 1, "max_size": POOL_SIZE, "timeout": 10, "reconnect_timeout": 2}
    connection.settings_dict.update(CONN_MAX_AGE=0, CONN_HEALTH_CHECKS=False)
    connection.settings_dict["OPTIONS"].update(pool=pool, prepare_threshold=5)


def persistently(write: Callable[[], T]) -> T:
    """Run `write` until the database answers, then hand the connection back."""
    give_up = time.monotonic() + PATIENCE
    while True:
        try:
            return write()
        except UNREACHABLE as error:
            if time.monotonic() > give_up:
                raise
            logger.warning("The database did not answer; trying again: %s", error)
        finally:
            connection.close()
        time.sleep(0.25)

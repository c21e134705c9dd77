"""How the engine's many threads share a few connections, and outlast a database restart."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from django.db import (
    Error,
    InterfaceError,
    InternalError,
    OperationalError,
    connection,
    transaction,
)

from evidence.config import config

T = TypeVar("T")
logger = logging.getLogger(__name__)

# InternalError: the server ended a stalled transaction, or is read-only during a failover.
UNREACHABLE = (OperationalError, InterfaceError, InternalError)
PATIENCE = 300  # seconds for which a receipt is held in memory while the database is away
# With so little memory the rows go to a temporary file, beside the tables. Nothing stays behind.
_TRY_THE_DISK = """
    SET LOCAL work_mem = '64kB';
    SELECT count(*) FROM generate_series(1, 10000)
"""

# The engine limits itself here, not by the pool's size: a user's tool that holds a connection
# through a slow call must not keep leases from being renewed or receipts from being stored.
_turns = threading.BoundedSemaphore(8)


def use_pool() -> None:
    """Call once in a worker's process, before its threads start."""
    connection.close()
    pool = {"min_size": 1, "max_size": 1000, "max_idle": 30, "timeout": 10, "reconnect_timeout": 2}
    connection.settings_dict.update(CONN_MAX_AGE=0, CONN_HEALTH_CHECKS=False)
    connection.settings_dict["OPTIONS"].update(pool=pool, prepare_threshold=5)


def own_connection() -> psycopg.Connection[Any]:
    """A new connection outside Django's, which commits each statement and can prepare it."""
    settings = connection.get_connection_params()
    settings["cursor_factory"] = psycopg.Cursor
    return psycopg.connect(autocommit=True, **settings)


def persistently(write: Callable[[], T]) -> T:
    """Run `write` until the database answers, then hand the connection back."""
    give_up = time.monotonic() + PATIENCE
    while True:
        with _turns:
            try:
                return write()
            except UNREACHABLE as error:
                if time.monotonic() > give_up:
                    raise
                logger.warning("The database did not answer; trying again: %s", error)
            finally:
                connection.close()
        time.sleep(0.25)


def can_store() -> bool:
    """Whether the database answers, is no standby, and has room on its disk."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ WRITE")
            cursor.execute(_TRY_THE_DISK)
    except Error:
        return False
    return True


@contextmanager
def brief_transaction() -> Iterator[None]:
    """One that the server ends if this process freezes, so that its locks stall nobody else."""
    limit = min(max(config().engine.lease / 3, 1), 60)
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL idle_in_transaction_session_timeout = {limit * 1000:.0f}")
        yield

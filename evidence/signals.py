"""Hints for other processes. Nothing that must happen hangs on one."""

from collections.abc import Iterable
from contextlib import suppress

from django.db import Error, connection, transaction

# PostgreSQL's channels. Workers listen on the first, and also poll.
WORK = "nixie_work"
# Web processes listen on these, for the agents that wait.
RUN_NEWS = "nixie_run"  # with the run's id
AGENT_WORK = "nixie_agent_work"


def announce_news(run_ids: Iterable[str]) -> None:
    """Once this transaction has committed, answer the agents that wait on these runs."""
    if names := list(run_ids):
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_notify(%s, unnest(%s::text[]))", [RUN_NEWS, names])


def announce_agent_work() -> None:
    """Once this transaction has committed, have a waiting agent look for a job."""
    with connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {AGENT_WORK}")


def announce_work() -> None:
    """Have the workers woken once this transaction has committed."""
    transaction.on_commit(_wake_workers)


def _wake_workers() -> None:
    """Not inside the transaction: PostgreSQL commits those that notify one at a time."""
    with suppress(Error), connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {WORK}")

"""Hints for other processes. Nothing that must happen hangs on one."""

from collections.abc import Iterable

from django.db import connection, transaction
from django.dispatch import Signal

# Losing it costs a delay and nothing else: workers also poll.
work_due = Signal()

# PostgreSQL's channels, on which web processes listen for the agents that wait.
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
    """Have a worker woken once this transaction has committed."""
    transaction.on_commit(lambda: work_due.send_robust(None))

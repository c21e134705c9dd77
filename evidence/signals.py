"""Hints for other processes. Nothing that must happen hangs on one."""

from django.db import transaction
from django.dispatch import Signal

# Losing it costs a delay and nothing else: workers also poll.
work_due = Signal()


def announce_work() -> None:
    """Have a worker woken once this transaction has committed."""
    transaction.on_commit(lambda: work_due.send_robust(None))

"""The periodic work, and when it is worth waking a worker for it."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from django.db import InterfaceError, OperationalError, connection

from dashboard.costs import accounting
from dashboard.measures import rollups
from dashboard.notices import alerts, outbox, schedules
from dashboard.worker import housekeeping
from dashboard.worker.options import own_tools
from deadletters import retention
from deadletters.batches import waves
from deadletters.models import Rule
from deadletters.outside import handback
from deadletters.outside.progress import losses
from deadletters.rules import running
from evidence import lanes
from evidence.guard import waking
from evidence.reconciliation import lookups

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeriodicJob:
    """Something to do again and again."""

    do: Callable[[], None]
    every: float  # seconds
    wanted: Callable[[], object] = lambda: True  # cheap; the scheduler asks it first
    running: threading.Lock = field(default_factory=threading.Lock)


# Messages in a broker carry these names, so they must not change.
FOR_WORKERS = {
    "batches": PeriodicJob(waves.advance, every=1, wanted=waves.active),
    "doubts": PeriodicJob(lambda: lookups.sweep(own_tools()), every=2, wanted=lookups.has_work),
    "wakes": PeriodicJob(lambda: waking.sweep(own_tools()), every=2, wanted=waking.has_work),
    "deadlines": PeriodicJob(lanes.release_expired, every=5, wanted=lanes.occupied),
    "sources": PeriodicJob(handback.sweep, every=10, wanted=lambda: handback.overdue().exists()),
    "tasks": PeriodicJob(losses.sweep, every=2, wanted=losses.has_work),
    "rules": PeriodicJob(running.apply, every=5, wanted=Rule.objects.filter(enabled=True).exists),
    "retention": PeriodicJob(retention.sweep, every=60, wanted=retention.jobs),
    "leftovers": PeriodicJob(housekeeping.tidy, every=3600),
}

# Only some workers may be able to do these, and their messages may all go to others.
FOR_CERTAIN_WORKERS = ["doubts", "wakes"]
UNASKED_EVERY = 15  # seconds

# The scheduler does these itself: they matter most while the workers or their broker are down.
FOR_THE_SCHEDULER = {
    "measures": PeriodicJob(rollups.roll_up, every=15),
    "costs": PeriodicJob(accounting.catch_up, every=15),
    "reports": PeriodicJob(schedules.report_due, every=15),
    "alerts": PeriodicJob(alerts.watch, every=10),
    "outbox": PeriodicJob(outbox.send_due, every=3),
}


def keep_doing_unasked() -> None:
    """Do those jobs now and then without a message. Never returns."""
    while True:
        threading.Event().wait(UNASKED_EVERY)
        for name in FOR_CERTAIN_WORKERS:
            try:
                run_in_worker(name)
            except Exception:
                logger.exception("%s failed", name)


def run_in_worker(name: str) -> None:
    """Do a job, unless this worker is at it already: a slow one must not crowd out the others."""
    job = FOR_WORKERS.get(name)
    if job is None or not job.running.acquire(blocking=False):
        return
    try:
        job.do()
    except (OperationalError, InterfaceError) as error:
        logger.warning("The database did not answer %s: %s", name, error)
    finally:
        connection.close()  # back to the pool
        job.running.release()

"""The scheduler: it hands periodic jobs to the workers, and measures, alerts and reports itself."""

import logging
import threading
from typing import Any

from celery.beat import Scheduler
from django.db import Error, connection

from dashboard.worker import jobs
from dashboard.worker.app import run_periodic_job
from evidence.heartbeats import HeartbeatWriter

logger = logging.getLogger(__name__)


class SchedulerWithHeartbeat(Scheduler):
    """Celery beat, with a heartbeat. After a database error it reconnects at the next turn."""

    def setup_schedule(self) -> None:
        """Schedule the workers' jobs, and start a thread for each of the scheduler's own."""
        self.heartbeat = HeartbeatWriter("scheduler")
        entries = {
            name: {"task": run_periodic_job.name, "args": [name], "schedule": job.every}
            for name, job in jobs.FOR_WORKERS.items()
        }
        self.merge_inplace(entries)
        for name, job in jobs.FOR_THE_SCHEDULER.items():
            threading.Thread(target=_repeat, args=(name, job), daemon=True).start()

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        """Send a due job to the workers, unless it has nothing to do."""
        try:
            if jobs.FOR_WORKERS[entry.name].wanted():
                super().apply_entry(entry, producer)
        except Error:
            connection.close()

    def tick(self, *args: Any, **kwargs: Any) -> float:
        """Write the heartbeat, then take Celery's turn."""
        try:
            self.heartbeat.beat()
        except Error:
            connection.close()
        return super().tick(*args, **kwargs)

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery's own drift wakes it 10 ms before an entry is due, and it spins until then."""
        return super().adjust(n, drift)

    def close(self) -> None:
        """Take the heartbeat away, so that nobody waits for it to go stale."""
        self.heartbeat.leave()


def _repeat(name: str, job: jobs.PeriodicJob) -> None:
    while True:
        threading.Event().wait(job.every)
        try:
            job.do()
        except Exception as error:
            is_a_bug = not isinstance(error, Error)
            logger.warning("%s failed: %s", name, error, exc_info=is_a_bug)
            connection.close()

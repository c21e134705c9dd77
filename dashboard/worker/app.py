"""Celery wakes workers and keeps the schedule. All state is in PostgreSQL, so a message that is
lost costs a second's delay, and one that comes twice finds nothing to do."""

import gc
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery, bootsteps, signals
from celery.beat import Scheduler
from django.db import Error, InterfaceError, OperationalError, connection
from django.dispatch import receiver

from dashboard.worker import broker
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.signals import work_due

logger = logging.getLogger(__name__)

DEFAULT_CONCURRENCY = 64

# No Django fix-up: it would reconnect around every task, and import from the working folder.
app = Celery("nixie", fixups=[], set_as_current=False)
app.conf.update(
    broker.celery_settings(),
    broker_connection_max_retries=None,
    task_default_queue="nixie",
    task_ignore_result=True,
    worker_pool="threads",
    worker_concurrency=12,  # for chores and wake-ups; runs have threads of their own
    worker_enable_remote_control=False,
    worker_enable_prefetch_count_reduction=False,
    worker_cancel_long_running_tasks_on_connection_loss=True,  # unset, it warns at every loss
    beat_scheduler="dashboard.worker.app:SchedulerWithHeartbeat",
    beat_max_loop_interval=2,
)
app.amqp.Connection = broker.Connection


def worker_settings() -> dict[str, Any]:
    text = os.environ.get("NIXIE_CONCURRENCY") or str(DEFAULT_CONCURRENCY)
    if not text.isdecimal() or int(text) < 1:
        raise ConfigError(f"The concurrency must be a whole number above 0, not {text!r}")
    tools, workflows = (
        os.environ.get(name, "").replace(",", " ").split()
        for name in ("NIXIE_TOOLS", "NIXIE_WORKFLOWS")
    )
    if unknown := set(tools) - catalog().tools.keys():
        raise ConfigError(f"The worker's tools: there is no tool named {min(unknown)!r}")
    return {"concurrency": int(text), "tools": tools or None, "workflows": workflows or None}


@signals.setup_logging.connect
def keep_django_logging(**_: Any) -> None:
    """With a receiver here, Celery leaves the masking log handler in place."""


class Engine(bootsteps.StartStopStep):
    """Runs the draining loop for as long as the Celery worker lives."""

    wake: Callable[[], None] = staticmethod(lambda: None)

    def create(self, parent: Any) -> Any:
        from evidence.engine.database import use_pool
        from evidence.engine.worker import Worker

        use_pool()
        gc.freeze()  # the collector need not look through the loaded modules again and again
        worker = Worker(**worker_settings())
        Engine.wake = worker.wake
        broker.noticed.connect(lambda **_: worker.wake(), weak=False)
        signals.worker_shutting_down.connect(self.drain, weak=False)
        return worker

    def drain(self, **_: Any) -> None:
        """Runs in the signal's handler: Celery takes seconds to reach `stop`."""

        def stop() -> None:
            with suppress(RuntimeError):  # not started yet
                self.obj.stop()

        threading.Thread(target=stop, daemon=True).start()

    def terminate(self, parent: Any) -> None:
        """A cold shutdown does not wait for calls in flight."""


app.steps["worker"].add(Engine)


class SchedulerWithHeartbeat(Scheduler):
    def setup_schedule(self) -> None:
        from dashboard.worker import jobs
        from evidence.heartbeats import HeartbeatWriter

        self.pulse, self.chores = HeartbeatWriter("scheduler"), jobs.FOR_WORKERS
        self.merge_inplace(
            {
                name: {"task": "nixie.chore", "args": [name], "schedule": one.every}
                for name, one in self.chores.items()
            }
        )
        for own in jobs.FOR_THE_SCHEDULER.items():
            threading.Thread(target=self._repeat, args=own, daemon=True).start()

    def apply_entry(self, entry: Any, producer: Any = None) -> None:
        try:
            if self.chores[entry.name].wanted():
                super().apply_entry(entry, producer)
        except Error:
            connection.close()

    def _repeat(self, name: str, own: Any) -> None:
        while not threading.Event().wait(own.every):
            try:
                own.do()
            except Exception as error:
                logger.warning("%s failed: %s", name, error, exc_info=not isinstance(error, Error))
                connection.close()

    def tick(self, *args: Any, **kwargs: Any) -> float:
        try:
            self.pulse.beat()
        except Error:
            connection.close()
        return super().tick(*args, **kwargs)

    def adjust(self, n: float, drift: float = 0) -> float:
        """Celery's own drift wakes it 10 ms before an entry is due, and it spins until then."""
        return super().adjust(n, drift)

    def close(self) -> None:
        self.pulse.leave()


@app.task(name="nixie.wake")
def wake() -> None:
    Engine.wake()


@app.task(name="nixie.chore")
def chore(name: str) -> None:
    """One at a time in each worker, so that a slow chore cannot crowd out the others."""
    from dashboard.worker.jobs import FOR_WORKERS

    if (one := FOR_WORKERS.get(name)) and one.turn.acquire(blocking=False):
        try:
            one.do()
        except (OperationalError, InterfaceError) as error:
            logger.warning("The database did not answer %s: %s", name, error)
        finally:
            connection.close()  # back to the pool
            one.turn.release()


class Waker:
    """Publishes from one thread: requests never wait for the broker, and a burst is one message."""

    def __init__(self) -> None:
        self._wanted = threading.Event()
        self._thread = threading.Thread(target=self._publish, name="waker", daemon=True)

    def ring(self) -> None:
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
            threading.Event().wait(0.01)


_waker = Waker()


@receiver(work_due)
def wake_a_worker(**_: Any) -> None:
    _waker.ring()

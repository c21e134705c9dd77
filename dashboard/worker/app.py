"""The Celery app and its two tasks.

Celery keeps the schedule, and hands periodic jobs to the workers. All state is in PostgreSQL, so a
message that is lost costs a delay, and one that comes twice finds nothing to do."""

import threading
from typing import Any

from celery import Celery, signals

from dashboard.worker import broker
from dashboard.worker.engine import Engine

# No Django fix-up: it would reconnect around every task, and import from the working folder.
app = Celery("nixie", fixups=[], set_as_current=False)
app.conf.update(
    broker.celery_settings(),
    broker_connection_max_retries=None,
    task_default_queue="nixie",
    task_ignore_result=True,
    worker_pool="threads",
    worker_concurrency=12,  # for periodic jobs; runs have threads of their own
    worker_enable_remote_control=False,
    worker_enable_prefetch_count_reduction=False,
    worker_cancel_long_running_tasks_on_connection_loss=True,  # unset, it warns at every loss
    beat_scheduler="dashboard.worker.scheduler:SchedulerWithHeartbeat",
    beat_max_loop_interval=2,
)
app.amqp.Connection = broker.Connection
app.steps["worker"].add(Engine)


@signals.setup_logging.connect
def keep_django_logging(**_: Any) -> None:
    """With a receiver here, Celery leaves the masking log handler in place."""


@signals.worker_ready.connect
def start_unasked_jobs(**_: Any) -> None:
    """Have this worker do the jobs that perhaps no other can."""
    from dashboard.worker import jobs

    threading.Thread(target=jobs.keep_doing_unasked, name="unasked jobs", daemon=True).start()


@signals.worker_ready.connect
def start_draining(**_: Any) -> None:
    """Have this worker take its turn at the sources' dead-letter queues."""
    from dashboard.worker import drainers

    drainers.start()


@signals.worker_shutdown.connect
def stop_draining(**_: Any) -> None:
    """Leave no message in its queue whose letter is stored."""
    from dashboard.worker import drainers

    drainers.stop()


@app.task(name="nixie.wake")
def wake() -> None:
    """Have this worker look for due runs now. The first release's processes send it."""
    Engine.wake()


@app.task(name="nixie.chore")  # messages in a broker carry this name, so it must not change
def run_periodic_job(name: str) -> None:
    """Do the periodic job of that name."""
    from dashboard.worker import jobs  # it needs the models, which load after this module

    jobs.run_in_worker(name)

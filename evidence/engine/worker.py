"""The draining loop: claims due runs, carries each in a thread, and renews their leases."""

import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from django.db import connection

from evidence import heartbeats, logs, providers
from evidence.config import config
from evidence.engine import statements, threads
from evidence.engine.database import UNREACHABLE, persistently
from evidence.engine.flight import Flight, Halt
from evidence.engine.group import Group
from evidence.engine.workflows import WorkflowRun
from evidence.models import Run, RunStatus, Step

logger = logging.getLogger(__name__)

POLL = 1.0  # the most that a lost wake-up costs
LANE_POLL = 0.05


def fly(flight: Flight) -> None:
    with suppress(Halt):
        flight.recover()
        if flight.run.coded and flight.run.status == RunStatus.RUNNING:
            WorkflowRun(flight).execute()
        else:
            for step in flight.steps:
                flight.perform(step)
        flight.finish()


def steps_for(runs: list[Run]) -> dict[int, list[Step]]:
    """What each run's flight needs: all steps for workflow code, otherwise those left to do."""
    by_id = {run.pk: run for run in runs}
    coded = [run.pk for run in runs if run.coded and run.status == RunStatus.RUNNING]
    steps = defaultdict(list)
    for step in statements.steps(list(by_id), whole=coded):
        step.run = by_id[step.run_id]
        if step.run.status == RunStatus.RUNNING or step.undoes_id or step.doubt or step.run.task_id:
            steps[step.run_id].append(step)
    return steps


class Worker:
    def __init__(
        self, concurrency: int, tools: list[str] | None = None, workflows: list[str] | None = None
    ) -> None:
        """It calls only these `tools`, and takes only runs of these `workflows`, if given."""
        self.concurrency = concurrency
        self._workflows = workflows
        self._share = providers.Share(concurrency, tools)
        self._group = Group()
        self._flights: set[Flight] = set()
        self._woken = threading.Event()
        self._draining = threading.Event()
        self._loop = threading.Thread(target=self._drain, name="drain", daemon=True)
        self._pulse = heartbeats.HeartbeatWriter("worker")
        self._renew_at = 0.0

    def start(self) -> None:
        self._group.start()
        self._loop.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Start no new call, and return once those in flight are recorded."""
        self._draining.set()
        self.wake()
        self._loop.join()

    def claim(self, lane: str, limit: int) -> list[Flight]:
        runs = statements.claim(
            lane=lane, limit=limit, seconds=config().engine.lease, workflows=self._workflows
        )
        steps = persistently(lambda: steps_for(runs)) if runs else {}
        shared = (self._share, self._group, self._draining)
        return [Flight(run, steps.get(run.pk, []), *shared) for run in runs]

    def _drain(self) -> None:
        while self._flights or not self._draining.is_set():
            self._woken.clear()
            pause = self._tick
            try:
                self._renew()
                self._pulse.beat()
                if not self._draining.is_set():
                    pause = min(pause, self._take_work())
            except UNREACHABLE as error:
                logger.warning("The database did not answer: %s", error)
            except Exception:
                logger.exception("The draining loop failed, and goes on")
            finally:
                connection.close()
            self._woken.wait(pause)
        self._group.stop()
        self._pulse.leave()

    def _renew(self) -> None:
        now = time.monotonic()
        if now < self._renew_at:
            return
        # Workflow code that hangs is left behind: its lease lapses, as if the worker had died.
        for flight in self._flights.copy():
            if flight.busy_until < now:
                flight.left_behind = True
                self._flights.discard(flight)
        if self._flights:
            statements.renew((flight.run for flight in self._flights.copy()), config().engine.lease)
        self._renew_at = now + self._tick

    @property
    def _tick(self) -> float:
        """Leases are renewed often, since a renewal passes over a run that is locked just then."""
        return min(POLL, config().engine.lease / 10)

    def _take_work(self) -> float:
        """Fill the free slots, and return the seconds until it is worth looking again."""
        lanes = providers.lanes(self._share) if statements.has_lanes() else {}
        # Lanes take at most half, so that fresh runs, which may need other providers, get in.
        for lane, room in lanes.items():
            self._launch(lane, min(room, (self._free + 1) // 2))
        self._launch("", self._free)
        if not self._free:
            return POLL
        due = statements.seconds_until_due(self._workflows)
        return max(0.005, min(POLL if due is None else due, LANE_POLL if lanes else POLL))

    @property
    def _free(self) -> int:
        return self.concurrency - len(self._flights)

    def _launch(self, lane: str, limit: int) -> None:
        for flight in self.claim(lane, limit) if limit > 0 else ():
            self._flights.add(flight)
            threads.start(partial(self._carry, flight))

    def _carry(self, flight: Flight) -> None:
        logs.about.set({"run_id": flight.run.name})
        try:
            fly(flight)
        except Exception:
            # The lease lapses, and the next claim treats this as a crash.
            logger.exception("The engine failed on run %s", flight.run.run_id)
        finally:
            connection.close()
            self._flights.discard(flight)
            self.wake()

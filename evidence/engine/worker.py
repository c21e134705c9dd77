"""The draining loop: claims due runs, carries each in a thread, and renews their leases."""

import logging
import threading
import time
from functools import partial

from django.db import connection

from evidence import heartbeats, lanes, leases, logs, providers, threads
from evidence.config import config
from evidence.database import UNREACHABLE, persistently
from evidence.engine.executor import Executor
from evidence.engine.group_commit import GroupCommit
from evidence.engine.kinds import KINDS, carry
from evidence.engine.slots import Slots
from evidence.guard.watch import Watch
from evidence.models import Run, RunStatus, Step

logger = logging.getLogger(__name__)

POLL = 1.0  # the most that a lost wake-up costs
LANE_POLL = 0.05
SHORTEST_PAUSE = 0.005


class Worker:
    """One for each worker process. It calls only these `tools`, and takes only runs of these
    `workflows`, if they are given."""

    def __init__(
        self, concurrency: int, tools: list[str] | None = None, workflows: list[str] | None = None
    ) -> None:
        self.concurrency = concurrency
        self._workflows = workflows
        self._slots = Slots(concurrency, tools)
        self._group_commit = GroupCommit()
        self._executors: set[Executor] = set()
        self._woken = threading.Event()
        self._draining = threading.Event()
        self._loop = threading.Thread(target=self._drain, name="drain", daemon=True)
        self._heartbeat = heartbeats.HeartbeatWriter("worker", tools=tools, workflows=workflows)
        self._renew_at = 0.0
        self._watch = Watch()

    def start(self) -> None:
        """Begin to take runs, in threads of its own."""
        self._group_commit.start()
        self._loop.start()

    def wake(self) -> None:
        """Look for due runs now."""
        self._woken.set()

    def stop(self) -> None:
        """Start no new call, and return once those in flight are recorded."""
        self._draining.set()
        self.wake()
        self._loop.join()

    def claim(self, lane: str, limit: int) -> list[Executor]:
        """Lease up to `limit` due runs of a lane, and make an executor for each."""
        runs = leases.claim(
            lane=lane, limit=limit, seconds=config().engine.lease, workflows=self._workflows
        )
        if not runs:
            return []
        steps = persistently(partial(_steps_to_carry, runs))
        return [
            Executor(
                run,
                steps[run.pk],
                slots=self._slots,
                group_commit=self._group_commit,
                draining=self._draining,
            )
            for run in runs
        ]

    def _drain(self) -> None:
        while self._executors or not self._draining.is_set():
            self._woken.clear()
            pause = self._tick
            try:
                self._renew()
                self._heartbeat.beat()
                self._watch.look()
                if not self._draining.is_set():
                    pause = min(pause, self._take_work())
            except UNREACHABLE as error:
                logger.warning("The database did not answer: %s", error)
            except Exception:
                logger.exception("The draining loop failed, and goes on")
            finally:
                connection.close()
            self._woken.wait(pause)
        self._group_commit.stop()
        self._heartbeat.leave()

    def _renew(self) -> None:
        now = time.monotonic()
        if now < self._renew_at:
            return
        # Workflow code that hangs is left behind: its lease lapses, as if the worker had died.
        for executor in self._executors.copy():
            if executor.busy_until < now:
                executor.left_behind = True
                self._executors.discard(executor)
        if runs := [executor.run for executor in self._executors.copy()]:
            leases.renew(runs, config().engine.lease)
        self._renew_at = now + self._tick

    @property
    def _tick(self) -> float:
        """Leases are renewed often, since a renewal passes over a run that is locked just then."""
        return min(POLL, config().engine.lease / 10)

    @property
    def _free(self) -> int:
        return self.concurrency - len(self._executors)

    def _take_work(self) -> float:
        """Fill the free slots, and return the seconds until it is worth looking again."""
        room_in_lanes = self._room_in_lanes()
        for lane, room in room_in_lanes.items():
            # Lanes take at most half, so that fresh runs, which may need other providers, get in.
            half = (self._free + 1) // 2
            self._launch(lane, min(room, self._slots.room(lane), half))
        self._launch("", self._free)
        if not self._free:
            return POLL
        pause = POLL
        if room_in_lanes:
            pause = LANE_POLL
        next_due = leases.seconds_until_due(self._workflows)
        if next_due is not None:
            pause = min(pause, next_due)
        return max(pause, SHORTEST_PAUSE)

    def _room_in_lanes(self) -> dict[str, int]:
        served = [lane for lane in lanes.occupied() if self._slots.serves(lane)]
        if not served:
            return {}
        return providers.room_in(served)

    def _launch(self, lane: str, limit: int) -> None:
        if limit <= 0:
            return
        for executor in self.claim(lane, limit):
            self._executors.add(executor)
            threads.start(partial(self._carry, executor))

    def _carry(self, executor: Executor) -> None:
        logs.about.set({"run_id": executor.run.name})
        try:
            carry(executor)
        except Exception:
            # The lease lapses, and the next claim treats this as a crash.
            logger.exception("The engine failed on run %s", executor.run.run_id)
        finally:
            connection.close()
            self._executors.discard(executor)
            self.wake()


def _steps_to_carry(runs: list[Run]) -> dict[int, list[Step]]:
    """What each run's executor needs, by the run's id."""
    by_id = {run.pk: run for run in runs}
    going_forward = [run for run in runs if run.status == RunStatus.RUNNING]
    whole = [run.pk for run in going_forward if KINDS[run.kind].needs_finished_steps]
    steps: dict[int, list[Step]] = {run.pk: [] for run in runs}
    for step in leases.steps_of(list(by_id), whole=whole):
        step.run = by_id[step.run_id]
        if _is_carried(step):
            steps[step.run_id].append(step)
    return steps


def _is_carried(step: Step) -> bool:
    kind = KINDS[step.run.kind]
    if step.run.status == RunStatus.RUNNING:
        return kind.is_for_a_worker(step)
    return kind.is_part_of_compensation(step)

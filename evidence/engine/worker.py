"""The draining loop: claims due runs, has them carried, and knows when its process must end."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

from evidence import heartbeats, lanes, leases, leftovers, providers
from evidence.config import config
from evidence.database import UNREACHABLE
from evidence.engine import suspects
from evidence.engine.executor import Executor
from evidence.engine.listener import Listener
from evidence.engine.run_threads import RunThreads
from evidence.engine.slots import Slots
from evidence.engine.stranded import StrandedLanes
from evidence.guard.watch import Watch

logger = logging.getLogger(__name__)

POLL = 1.0  # the most that a lost wake-up costs
LANE_POLL = 0.05
SHORTEST_PAUSE = 0.005


class Worker:
    """One for each worker process. It calls only these `tools`, and takes only runs of these
    `workflows`, if they are given.

    One that has a process to itself is given `replace_process`. It then tries suspects in other
    processes, and calls that function once it has drained for threads that it cannot end."""

    def __init__(
        self,
        concurrency: int,
        tools: list[str] | None = None,
        workflows: list[str] | None = None,
        *,
        replace_process: Callable[[], None] | None = None,
    ) -> None:
        self.concurrency = concurrency
        self._workflows = workflows
        self._replace_process = replace_process
        self._worn_out = False
        self._slots = Slots(concurrency, tools)
        self._threads = RunThreads(self._slots, done=lambda _: self.wake())
        self._suspects = suspects.Suspects(concurrency, tools, self._threads.launch)
        self._woken = threading.Event()
        self._listener = Listener(self.wake)
        self._loop = threading.Thread(target=self._drain, name="drain", daemon=True)
        self._heartbeat = heartbeats.HeartbeatWriter(
            "worker", tools=tools, workflows=workflows, knows=lanes.known_here()
        )
        self._watch = Watch()
        self._stranded = StrandedLanes()

    def start(self) -> None:
        """Begin to take runs, in threads of its own."""
        self._threads.group_commit.start()
        self._listener.start()
        self._loop.start()

    def wake(self) -> None:
        """Look for due runs now."""
        self._woken.set()

    def stop(self) -> None:
        """Start no new call, and return once those in flight are recorded."""
        self._threads.draining.set()
        self.wake()
        self._loop.join()

    def claim(self, lane: str, limit: int) -> list[Executor]:
        """Lease up to `limit` due runs of a lane, and make an executor for each."""
        runs = leases.claim(
            lane=lane, limit=limit, seconds=config().engine.lease, workflows=self._workflows
        )
        if not runs:
            return []
        return self._threads.executors_for(runs)

    def _drain(self) -> None:
        while self._threads.executors or self._suspects.busy or not self._threads.draining.is_set():
            self._woken.clear()
            pause = self._threads.tick
            try:
                pause = min(pause, self._take_a_turn())
            except UNREACHABLE as error:
                logger.warning("The database did not answer: %s", error)
            except Exception:
                logger.exception("The draining loop failed, and goes on")
            finally:
                connection.close()
            self._woken.wait(pause)
        self._listener.stop()
        self._suspects.close()
        self._threads.group_commit.stop()
        if self._worn_out and self._replace_process:
            self._replace_process()  # the new one has the same name, and so the same heartbeat
        self._heartbeat.leave()

    def _take_a_turn(self) -> float:
        """Returns the seconds until the next is worth taking."""
        self._threads.renew()
        self._heartbeat.beat()
        self._watch.look()
        self._stranded.look()
        self._notice_wear()
        pause = POLL
        if self._threads.draining.is_set():
            self._suspects.drain(hurry=self._worn_out)
        else:
            pause = self._take_work()
        self._suspects.tend()
        if self._suspects.busy:
            return min(pause, LANE_POLL)
        return pause

    def _notice_wear(self) -> None:
        if self._worn_out or not self._replace_process:
            return
        if endless := leftovers.older_than(config().engine.linger):
            names = ", ".join(sorted({leftover.name for leftover in endless}))
            logger.warning("This worker cannot end threads of %s. It drains and restarts.", names)
            self._worn_out = True
            self._threads.hurry()

    @property
    def _free(self) -> int:
        hanging = leftovers.of(leftovers.Kind.CODE)
        taken = len(self._threads.executors) + len(self._suspects.on_trial) + len(hanging)
        return max(self.concurrency - taken, 0)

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
            if self._replace_process and suspects.is_suspect(executor):
                self._suspects.add(executor)
            else:
                self._threads.launch(executor)

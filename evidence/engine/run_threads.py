"""Carries claimed runs, each in a thread, and deals with those that fail or hang."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial

from django.db import connection

from evidence import calls, leases, leftovers, live_calls, logs, threads
from evidence.config import config
from evidence.database import UNREACHABLE, persistently
from evidence.engine import last_resort, step_values
from evidence.engine.executor import Executor
from evidence.engine.group_commit import GroupCommit
from evidence.engine.kinds import KINDS, carry
from evidence.engine.slots import Slots
from evidence.letters import Failure
from evidence.models import Run, RunStatus, Step, StopReason

logger = logging.getLogger(__name__)

LONGEST_TICK = 1.0
HURRY = 2.0  # seconds that workflow code gets to reach its next step, when the process must end


class RunThreads:
    """The runs that one process is working on. `done` is told of each that it lets go of."""

    def __init__(self, slots: Slots, done: Callable[[Run], None]) -> None:
        self.draining = threading.Event()
        self.executors: set[Executor] = set()
        self.group_commit = GroupCommit()
        self._slots = slots
        self._done = done
        self._thread_ids: dict[Executor, int] = {}
        self._left_behind: dict[Executor, leftovers.Leftover] = {}
        self._lock = threading.Lock()
        self._renew_at = 0.0
        self._drop_code_at = float("inf")

    @property
    def tick(self) -> float:
        """Leases are renewed often, since a renewal passes over a run that is locked just then."""
        return min(LONGEST_TICK, config().engine.lease / 10)

    def executors_for(self, runs: list[Run]) -> list[Executor]:
        """One for each of these claimed runs, apart from any whose steps cannot be read."""
        try:
            steps = persistently(partial(_steps_to_carry, runs))
        except UNREACHABLE:
            raise
        except Exception as error:
            if len(runs) > 1:
                return [executor for run in runs for executor in self.executors_for([run])]
            _note_failure(runs[0], error)
            return []
        executor_for = partial(
            Executor, slots=self._slots, group_commit=self.group_commit, draining=self.draining
        )
        return [executor_for(run, steps[run.pk]) for run in runs]

    def launch(self, executor: Executor) -> None:
        """Carry the run as far as it goes, in a thread."""
        self.executors.add(executor)
        threads.start(partial(self._carry, executor))

    def hurry(self) -> None:
        """Drain, and wait only for calls: workflow code can begin again in another process."""
        self.draining.set()
        self._drop_code_at = min(self._drop_code_at, time.monotonic() + HURRY)

    def renew(self) -> None:
        """Extend the leases, and leave behind what hangs. It acts only when that is due."""
        now = time.monotonic()
        if now < self._renew_at:
            return
        for executor in self.executors.copy():
            if executor.busy_until < now:
                self._leave_behind(executor, self._stop_for_hanging)
            elif executor.in_code and self._drop_code_at < now:
                self._leave_behind(executor, _give_back)
        if runs := [executor.run for executor in self.executors.copy()]:
            leases.renew(runs, config().engine.lease)
        live_calls.renew_left_behind()
        self._renew_at = now + self.tick

    def _carry(self, executor: Executor) -> None:
        logs.about.set({"run_id": executor.run.name})
        self._thread_ids[executor] = threading.get_ident()
        try:
            carry(executor)
        except Exception as error:
            _note_failure(executor.run, error)
        finally:
            connection.close()
            with self._lock:
                del self._thread_ids[executor]
                leftover = self._left_behind.pop(executor, None)
            if leftover:
                leftovers.remove(leftover)
            else:
                self._let_go(executor)

    def _let_go(self, executor: Executor) -> None:
        self.executors.discard(executor)
        self._done(executor.run)

    def _leave_behind(self, executor: Executor, settle: Callable[[Executor], None]) -> None:
        """Its thread goes on but takes no further step, and another thread sees to the run."""

        def settle_and_let_go() -> None:
            try:
                settle(executor)
            finally:
                self._let_go(executor)

        with self._lock:
            if executor.left_behind or executor not in self._thread_ids:
                return
            executor.left_behind = True
            self._left_behind[executor] = leftovers.add(leftovers.Kind.CODE, executor.run.workflow)
        threads.start(settle_and_let_go)

    def _stop_for_hanging(self, executor: Executor) -> None:
        trace = ""
        if frame := sys._current_frames().get(self._thread_ids.get(executor, 0)):
            trace = "".join(traceback.format_stack(frame, limit=12))
        limit = f"over {config().engine.code_timeout:g} seconds (code_timeout)"
        if executor.in_code:
            slow = f"The workflow's code took {limit} without a step."
            failure = Failure(
                StopReason.WORKFLOW_ERROR, last_resort.CODE_TIMEOUT, slow, trace=trace
            )
            last_resort.stop(executor.run, failure)
        else:  # in a payload's validator, perhaps
            last_resort.engine_failed(executor.run, f"it was stuck for {limit}.", trace=trace)


def _give_back(executor: Executor) -> None:
    persistently(partial(leases.give_back, executor.run))


def _note_failure(run: Run, error: Exception) -> None:
    logger.error("The engine failed on run %s", run.run_id, exc_info=error)
    failed = calls.unexpected(error)
    last_resort.engine_failed(run, failed.message, trace=failed.reply)


def _steps_to_carry(runs: list[Run]) -> dict[int, list[Step]]:
    """What each run's executor needs, by the run's id."""
    by_id = {run.pk: run for run in runs}
    going_forward = [run for run in runs if run.status == RunStatus.RUNNING]
    whole = [run.pk for run in going_forward if KINDS[run.kind].needs_finished_steps]
    steps: dict[int, list[Step]] = {run.pk: [] for run in runs}
    for step in step_values.steps_of(list(by_id), whole=whole):
        step.run = by_id[step.run_id]
        if _is_carried(step):
            steps[step.run_id].append(step)
    return steps


def _is_carried(step: Step) -> bool:
    kind = KINDS[step.run.kind]
    if step.run.status == RunStatus.RUNNING:
        return kind.is_for_a_worker(step)
    return kind.is_part_of_compensation(step)

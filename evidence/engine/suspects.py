"""Finds the run that kills its worker, among all that the worker held.

Each of them is a suspect, and takes its next step in a trial process, where it can harm no other
run. Suspects that only repeat a harmless call share one. If that dies too, each gets one to itself.
A run whose step is accepted is cleared. One that is alone in a process which dies gets a letter.
"""

import logging
import time
from collections.abc import Callable

from evidence import leases, policy
from evidence.config import config
from evidence.engine import last_resort
from evidence.engine.executor import Executor
from evidence.engine.trials import TrialProcess
from evidence.letters import Failure
from evidence.models import Run, StepStatus, StopReason

logger = logging.getLogger(__name__)

MOST_PROCESSES = 4
NEXT_PROCESS_AFTER = 3  # seconds for which no waiting suspect has got its turn
IDLE_FOR = 10  # seconds after which a process is ended


def is_suspect(executor: Executor) -> bool:
    """Whether the run's last lease lapsed, and its next move may be what caused that."""
    if not 0 < executor.run.crashes < policy.most_deaths() or not config().modules:
        return False
    if any(step.status == StepStatus.RUNNING for step in executor.steps):
        return False  # its lost attempt is ended first, and it is claimed again
    return executor.run.coded or executor.next_step() is not None


def _may_share(executor: Executor) -> bool:
    """Only a call that is safe to make again, as a neighbour may end the process meanwhile."""
    step = executor.next_step()
    is_harmless_retry = step and step.status == StepStatus.RETRYABLE and step.effect != "once"
    return bool(is_harmless_retry) and executor.run.crashes == 1


class Suspects:
    """One worker's suspects and trial processes. Only its draining loop calls this."""

    def __init__(
        self, concurrency: int, tools: list[str] | None, carry_here: Callable[[Executor], None]
    ) -> None:
        self._concurrency = concurrency
        self._tools = tools
        self._carry_here = carry_here
        self._waiting: list[Executor] = []
        self._processes: list[TrialProcess] = []
        self._progress_at = 0.0
        self._renew_at = 0.0

    @property
    def on_trial(self) -> list[Run]:
        """The runs that are in a trial process now."""
        return [run for process in self._processes for run in process.runs]

    @property
    def busy(self) -> bool:
        """Whether any suspect is waiting or on trial."""
        return bool(self._waiting or self.on_trial)

    def add(self, executor: Executor) -> None:
        """Take over a claimed run."""
        if not self._waiting:
            self._progress_at = time.monotonic()
        self._waiting.append(executor)

    def tend(self) -> None:
        """Hear from the processes, hand out waiting suspects, and keep their leases."""
        for process in self._processes.copy():
            process.listen()
            if process.ending:
                self._processes.remove(process)
                self._judge(process)
            elif process.idle_for > IDLE_FOR:
                self._processes.remove(process)
                process.close()
        self._waiting = [executor for executor in self._waiting if not self._hand_out(executor)]
        if self._waiting and self._needs_a_process():
            self._start_a_process()
        if self.busy and time.monotonic() > self._renew_at:
            waiting = [executor.run for executor in self._waiting]
            leases.renew(waiting + self.on_trial, config().engine.lease)
            self._renew_at = time.monotonic() + config().engine.lease / 10

    def drain(self, *, hurry: bool) -> None:
        """Give back the suspects that wait. Those on trial end their calls."""
        while self._waiting:
            leases.give_back(self._waiting.pop().run)
        if hurry:
            for process in self._processes:
                process.hurry()

    def close(self) -> None:
        """End the processes."""
        while self._processes:
            self._processes.pop().close()

    def _hand_out(self, executor: Executor) -> bool:
        shared = _may_share(executor)
        for process in self._processes:
            if process.has_room(shared=shared):
                process.take(executor.run, shared=shared)
                self._progress_at = time.monotonic()
                return True
        return False

    def _needs_a_process(self) -> bool:
        if not self._processes:
            return True
        is_slow = time.monotonic() > self._progress_at + NEXT_PROCESS_AFTER
        all_started = all(process.started for process in self._processes)
        return is_slow and all_started and len(self._processes) < MOST_PROCESSES

    def _start_a_process(self) -> None:
        try:
            self._processes.append(TrialProcess(self._concurrency, self._tools))
        except OSError as error:
            self._do_without(str(error))

    def _do_without(self, why: str) -> None:
        logger.warning("A trial process did not start, so its runs go on in the worker: %s", why)
        while self._waiting:
            executor = self._waiting.pop()
            executor.note_progress()
            self._carry_here(executor)

    def _judge(self, process: TrialProcess) -> None:
        """The process has ended without being asked to."""
        if not process.started:
            self._do_without(process.ending)
        elif run := process.only_run:
            logger.error("Run %s ended its process: %s", run.run_id, process.ending)
            guilty = (
                f"This run ends the process that carries it ({process.ending}). "
                "It did so again in a process of its own."
            )
            failure = Failure(StopReason.CRASHED, policy.WORKER_LOST, guilty, trace=process.trace)
            last_resort.stop(run, failure)
        else:
            leases.renew(process.runs, seconds=0)  # they lapse now, which counts against each

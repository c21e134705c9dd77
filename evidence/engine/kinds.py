"""How a worker carries each kind of run: where its steps come from, and how it ends."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from django.utils import timezone

from evidence import lanes, leases
from evidence.catalog import catalog
from evidence.config import config
from evidence.database import persistently
from evidence.engine import step_values
from evidence.engine.executor import Executor, Halt
from evidence.engine.workflows import WorkflowRun
from evidence.guard import holds
from evidence.letters import Failure, expiry
from evidence.models import Run, RunKind, RunStatus, Step, StopReason
from evidence.tools.sources.base import UNDO_REQUEST
from evidence.transitions import runs

UNDO_REPORTED_WITHIN = 3600  # seconds, for a source without `report_within`


class StepList:
    """Its steps are stored, and are taken in order. The other kinds say how they differ."""

    needs_finished_steps = False

    def is_for_a_worker(self, step: Step) -> bool:
        """Whether a worker takes this step of a run that goes forward."""
        return not step.guarded

    def is_part_of_compensation(self, step: Step) -> bool:
        """Whether a compensating run takes this unfinished step, or must stop at it."""
        return bool(step.undoes_id or step.doubt)

    def take_steps(self, executor: Executor) -> None:
        """Return once every step is accepted."""
        _take_stored_steps(executor)

    def finish(self, executor: Executor) -> None:
        """End the run, whose steps are all accepted."""
        executor.finish()

    def finish_compensation(self, executor: Executor) -> None:
        """End the run, whose undo steps are all accepted."""
        executor.commit(partial(runs.finish_compensation, executor.run))


class PythonWorkflow(StepList):
    """Its code runs from the top, and is given the results of the finished steps."""

    needs_finished_steps = True

    def take_steps(self, executor: Executor) -> None:
        """Run the workflow's function."""
        run = executor.run
        if catalog().function_of(run.workflow, run.version) is None:
            executor.leave_to_another_worker(lanes.of_code(run.workflow, run.version))
        WorkflowRun(executor).execute()


class OpenRun(StepList):
    """Its agent adds steps, and the run idles in between."""

    def finish(self, executor: Executor) -> None:
        """Leave the run idle; or stop it, if it was claimed because its idle time is over."""
        run = executor.run
        if run.waiting_since is None or run.expired:
            executor.commit(partial(self._abandon, run))
        else:
            executor.finish()

    def _abandon(self, run: Run) -> None:
        idle_seconds = config().engine.abandon_after
        revised = not Run.objects.filter(pk=run.pk, revision=run.revision).exists()
        if revised:
            runs.finish(run, idle_seconds=idle_seconds)
        elif run.expired:
            runs.stop(run, expiry())
        else:
            idle = (
                f"No step and no close came for {idle_seconds:g} seconds. "
                "What the agent did outside Nixie is not known."
            )
            runs.stop(run, Failure(StopReason.ABANDONED, "idle", idle))


class GuardedRun(OpenRun):
    """Its agent makes its own calls. A worker makes the others, and notices a long silence."""

    def is_for_a_worker(self, step: Step) -> bool:
        """A call that was declined is the agent's to deal with."""
        return not step.guarded and not step.refused

    def finish(self, executor: Executor) -> None:
        """End the run if its agent has left it with success, and else leave it to the agent."""
        if executor.run.open:
            super().finish(executor)
        else:
            executor.finish()

    def _abandon(self, run: Run) -> None:
        fresh = Run.objects.defer("input").get(pk=run.pk)
        seconds_left = holds.seconds_until_abandoned(fresh)
        if fresh.stopping:
            leases.idle(run, seconds=config().engine.lease)
        elif seconds_left > 0 and not run.expired:
            runs.finish(run, idle_seconds=seconds_left)
        elif run.expired or fresh.revision != run.revision:
            super()._abandon(run)
        else:
            runs.stop(run, holds.abandonment(fresh))


class ReportedTask(StepList):
    """It has one step at a time: the call that hands it back to its source."""

    def is_part_of_compensation(self, step: Step) -> bool:
        """Its one step is then the call that asks the source to undo its work."""
        return True

    def finish(self, executor: Executor) -> None:
        """The source has the task again. One that promises reports now owes one."""
        source = catalog().source(executor.run.source)
        report_due_at = None
        if source and source.report_within:
            report_due_at = timezone.now() + timedelta(seconds=source.report_within)
        executor.commit(partial(runs.hand_back, executor.run, report_due_at=report_due_at))

    def finish_compensation(self, executor: Executor) -> None:
        """An undo that is only queued is not done: its source owes a report."""
        names = executor.run.steps.current().order_by("position").values_list("step_id", flat=True)
        if persistently(names.last) != UNDO_REQUEST:
            super().finish_compensation(executor)
            return
        source = catalog().source(executor.run.source)
        seconds = (source and source.report_within) or UNDO_REPORTED_WITHIN
        due_at = timezone.now() + timedelta(seconds=seconds)
        executor.commit(partial(runs.hand_back, executor.run, report_due_at=due_at))


KINDS = {
    RunKind.STEP_LIST: StepList(),
    RunKind.WORKFLOW: PythonWorkflow(),
    RunKind.OPEN: OpenRun(),
    RunKind.GUARDED: GuardedRun(),
    RunKind.REPORTED: ReportedTask(),
}


def carry(executor: Executor) -> None:
    """Take a claimed run as far as it goes."""
    run = executor.run
    with suppress(Halt):
        executor.recover()
        if run.status == RunStatus.COMPENSATING:
            _take_stored_steps(executor)
            KINDS[run.kind].finish_compensation(executor)
        else:
            KINDS[run.kind].take_steps(executor)
            KINDS[run.kind].finish(executor)


def _take_stored_steps(executor: Executor) -> None:
    for step in executor.steps:
        if step.guarded:
            executor.commit(partial(holds.leave_undo_to_agent, executor.run, step))
            raise Halt
        executor.perform(step)
        step_values.forget(step)

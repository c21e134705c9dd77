"""Runs whose agent makes its own calls, and starts from its top again on each replay."""

from functools import cached_property

from deadletters.blockers import Blocker, Code
from deadletters.kinds.base import Retries
from deadletters.kinds.workflow import PythonWorkflow
from deadletters.plans import Line, Options, Treatment
from evidence.errors import Invalid
from evidence.models import Divergence, Step
from evidence.transitions import steps


class GuardedRun(PythonWorkflow):
    """As a Python workflow, but its code may have gone on from refusals, and may reword a call."""

    has_agent = True

    @cached_property
    def divergence(self) -> Divergence | None:
        """Looked up only for a run that has been resumed."""
        if not any(step.unmet for step in self.steps) and not self.letter.diverged:
            return None
        return self.run.divergences.filter(verdict="").last()

    def _plan_replay(self, options: Options) -> tuple[list[Line], Blocker | None]:
        if options.close:
            raise Invalid("close", "a guarded run ends only when its agent leaves the guard")
        lines, blocker = super()._plan_replay(options)
        return lines, blocker or self._would_stop_again(lines)

    def _would_stop_again(self, lines: list[Line]) -> Blocker | None:
        if self.divergence:
            return Blocker(Code.DIVERGED)
        for line in lines:
            needed = line.step == self.failed and line.step.result_lost
            if needed and line.treatment == Treatment.REUSED:
                return Blocker(Code.RESULT_LOST, {"step": line.step.step_id})
        return None

    def _replay_line(
        self, step: Step, options: Options, *, past_start: int, stood_before: set[str]
    ) -> Line:
        if step.refused and step != self.failed and past_start < 0:
            return Line(step, Treatment.REFUSED)
        return super()._replay_line(step, options, past_start=past_start, stood_before=stood_before)

    def _prepare_line(self, line: Line, retries: Retries, *, rewinds: bool) -> None:
        """A worker takes a waiting step without being asked, so a rewind leaves it none."""
        step = line.step
        if rewinds and not step.guarded and not step.accepted:
            steps.retire(Step.objects.filter(pk=step.pk))
        else:
            super()._prepare_line(line, retries, rewinds=rewinds)

"""Runs of a Python workflow, whose code asks for its steps anew on each replay."""

from typing import ClassVar

from deadletters.blockers import Blocker, Code
from deadletters.kinds.base import Retries
from deadletters.kinds.step_list import StepList
from deadletters.plans import EditFate, Line, Options, Treatment
from evidence.catalog import catalog
from evidence.letters import NO_SUCH_WORKFLOW, STEPS_DIFFER
from evidence.models import Step, StopReason
from evidence.tools.base import Tool
from evidence.transitions import steps


class PythonWorkflow(StepList):
    """After a rewind or a mend its code may ask for other steps, so rows are only offered."""

    starts_from_input = True
    open_ended = True
    asks_in_order: ClassVar[bool] = True

    @property
    def misfit(self) -> Step | None:
        """A letter without `differs_at` knows only the step that was waiting."""
        if self.letter.error_code != STEPS_DIFFER:
            return None
        if not self.letter.differs_at:
            return self.failed
        return next((step for step in self.forward if step.step_id == self.letter.differs_at), None)

    def editable_step(self) -> Step | None:
        """An edit corrects a call that the code asks for, so not one that it has dropped."""
        step = super().editable_step()
        if step == self.misfit:
            return None
        return step

    def step_to_ask_again(self) -> Step | None:
        """The last answer before an invalid action."""
        if self.letter.reason != StopReason.INVALID_ACTION:
            return None
        for step in reversed(self.forward):
            if step.accepted and step.effect == "none":
                return step
        return None

    def _start_of(self, options: Options) -> int:
        """Code that took steps after a refusal, and then raised it, may now take another way."""
        start = super()._start_of(options)
        failed = self.failed
        if self.asks_in_order and failed and failed.refused and failed in self.forward:
            return min(start, self.forward.index(failed))
        return start

    def _replay_line(
        self, step: Step, options: Options, *, past_start: int, stood_before: set[str]
    ) -> Line:
        keepable = self.letter.keepable or []
        if options.keep_sent and step.step_id in keepable and past_start < 0:
            return Line(step, Treatment.KEPT)
        if step.refused and step != self.failed and past_start < 0:
            return Line(step, Treatment.REFUSED)
        asked_anew = past_start > 0 or (past_start < 0 and step.provisional)
        if step.stands and asked_anew:
            # Reused if the code asks for the very same call, but it may now ask for another.
            return Line(step, Treatment.MAY_REPEAT, step.tool)
        return super()._replay_line(step, options, past_start=past_start, stood_before=stood_before)

    def _fate_of_edit(self, step: Step, *, past_start: int) -> EditFate:
        asked_anew = past_start > 0 or step.provisional
        if asked_anew or (past_start == 0 and step == self.misfit):
            return EditFate.AT_RISK
        return EditFate.KEPT

    def _replay_blocker(self, options: Options, lines: list[Line], start: int) -> Blocker | None:
        step = self.failed
        if options.edits and step and step == self.misfit and not step.doubt:
            return Blocker(Code.EDIT_MISFIT, {"step": step.step_id})
        return super()._replay_blocker(options, lines, start)

    def _must_fail(self, options: Options, lines: list[Line]) -> Blocker | None:
        """Mended code may ask for a valid action, so an invalid one is no reason."""
        changed = self.letter.reason == StopReason.WORKFLOW_CHANGED
        was_missing = changed and self.letter.error_code == NO_SUCH_WORKFLOW
        if was_missing and not catalog().function_of(self.run.workflow, self.run.version):
            return Blocker(Code.NO_WORKFLOW, {"workflow": self.run.workflow})
        for line in lines:
            if line.edit == EditFate.KEPT and line.step == self.misfit:
                return Blocker(Code.EDIT_MISFIT, {"step": line.name})
        return None

    def _further_tools(self, options: Options) -> list[Tool]:
        return catalog().workers_tools()

    def _prepare_line(self, line: Line, retries: Retries, *, rewinds: bool) -> None:
        step = line.step
        if line.again and step.edited:  # a repeat keeps a person's edit
            steps.supersede(step, provisional=True)
        elif line.again or (rewinds and step.is_wait):  # the code will ask for it anew
            steps.retire(Step.objects.filter(pk=step.pk))
        elif line.treatment == Treatment.MAY_REPEAT:
            steps.offer(step)
        elif step.doubt or (line.edit == EditFate.KEPT and not rewinds):
            retries.firm.append(step)
        else:  # code that has been mended may ask for something else in its place
            retries.provisional.append(step)

"""Runs whose agent makes its own calls, and starts from its top again on each replay."""

from functools import cached_property

from deadletters.blockers import Blocker, Code
from deadletters.kinds.base import Retries
from deadletters.kinds.workflow import PythonWorkflow
from deadletters.plans import EditFate, Line, Options, Treatment
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.models import Divergence, Step, StopReason
from evidence.tools.base import Tool
from evidence.tools.guarded import GuardedTool
from evidence.transitions import steps


class GuardedRun(PythonWorkflow):
    """As a Python workflow, but its code may ask in any order, and may reword a call."""

    has_agent = True
    asks_in_order = False

    @cached_property
    def divergence(self) -> Divergence | None:
        """Looked up only for a run that has been resumed."""
        if not any(step.unmet for step in self.steps) and not self.letter.diverged:
            return None
        return self.run.divergences.filter(verdict="").last()

    def step_to_ask_again(self) -> Step | None:
        """The model's last answer, if the code then failed: a plain replay would get it again."""
        if self.letter.reason != StopReason.WORKFLOW_ERROR:
            return super().step_to_ask_again()
        for step in reversed(self.forward):
            if step.had_effect or (step.is_turn and not step.accepted):
                return None
            if step.is_turn:
                return step
        return None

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

    def _fate_of_edit(self, step: Step, *, past_start: int) -> EditFate:
        """A reworded effect waits for a person's word, but a reworded read does not."""
        if past_start > 0 and not step.guarded and not step.accepted:
            return EditFate.LOST
        if past_start >= 0 and step == self.misfit:
            return EditFate.LOST
        if step.effect == "none":
            return EditFate.AT_RISK
        return super()._fate_of_edit(step, past_start=past_start)

    def _further_tools(self, options: Options) -> list[Tool]:
        """Also the agent's own: those in nixie.toml, and those that it has declared sensitive."""
        names = set(self.run.sensitive_tools or [])
        names |= {step.tool for step in self.forward if (step.declared or {}).get("sensitive")}
        declared = [catalog().guarded_tool(name, {"sensitive": True}) for name in names]
        configured = [tool for tool in catalog().tools.values() if isinstance(tool, GuardedTool)]
        return [*super()._further_tools(options), *configured, *declared]

    def _prepare_line(self, line: Line, retries: Retries, *, rewinds: bool) -> None:
        """A worker takes a waiting step without being asked, so a rewind leaves it none."""
        step = line.step
        waits_for_a_worker = not step.guarded and not step.accepted
        now_a_workers = step == self.misfit and not step.doubt
        if (rewinds and waits_for_a_worker) or now_a_workers or line.edit == EditFate.LOST:
            steps.retire(Step.objects.filter(pk=step.pk))
        else:
            super()._prepare_line(line, retries, rewinds=rewinds)

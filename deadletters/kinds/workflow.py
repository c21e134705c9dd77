"""Runs of a Python workflow, whose code asks for its steps anew on each replay."""

from deadletters.kinds.base import Retries
from deadletters.kinds.step_list import StepList
from deadletters.plans import Line, Options, Treatment
from evidence.models import Step, StopReason
from evidence.transitions import steps


class PythonWorkflow(StepList):
    """After a rewind or a mend its code may ask for other steps, so rows are only offered."""

    starts_from_input = True
    open_ended = True

    def step_to_ask_again(self) -> Step | None:
        """The last answer before an invalid action."""
        if self.letter.reason != StopReason.INVALID_ACTION:
            return None
        for step in reversed(self.forward):
            if step.accepted and step.effect == "none":
                return step
        return None

    def _replay_line(
        self, step: Step, options: Options, *, past_start: int, stood_before: set[str]
    ) -> Line:
        asked_anew = past_start > 0 or (past_start < 0 and step.provisional)
        if step.stands and asked_anew:
            # Reused if the code asks for the very same call, but it may now ask for another.
            return Line(step, Treatment.MAY_REPEAT, step.tool)
        return super()._replay_line(step, options, past_start=past_start, stood_before=stood_before)

    def _prepare_line(self, line: Line, retries: Retries, *, rewinds: bool) -> None:
        step = line.step
        if line.again and step.edited:  # a repeat keeps a person's edit
            steps.supersede(step, provisional=True)
        elif line.again:  # the code will ask for it anew
            steps.retire(Step.objects.filter(pk=step.pk))
        elif line.treatment == Treatment.MAY_REPEAT:
            steps.offer(step)
        elif step.doubt or (step.edited and not rewinds):
            retries.firm.append(step)
        else:  # code that has been mended may ask for something else in its place
            retries.provisional.append(step)

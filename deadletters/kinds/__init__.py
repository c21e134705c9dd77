"""The kinds of run, as the desk deals with them: one class each, behind `StoppedRun`.

To add a kind, add it to `evidence.models.RunKind`, and give it a class here and one in
`evidence.engine.kinds`. Where its pages need other words, add them in templates/kinds/.
"""

from deadletters.kinds.base import AfterVerdict, StoppedRun
from deadletters.kinds.guarded import GuardedRun
from deadletters.kinds.reported import ReportedTask
from deadletters.kinds.step_list import OpenRun, StepList
from deadletters.kinds.workflow import PythonWorkflow
from deadletters.models import Letter
from evidence.models import RunKind, Step

__all__ = ["KINDS", "AfterVerdict", "StoppedRun", "of"]

KINDS: dict[RunKind, type[StoppedRun]] = {
    RunKind.STEP_LIST: StepList,
    RunKind.WORKFLOW: PythonWorkflow,
    RunKind.OPEN: OpenRun,
    RunKind.GUARDED: GuardedRun,
    RunKind.REPORTED: ReportedTask,
}


def of(letter: Letter, steps: list[Step]) -> StoppedRun:
    """The letter and its run's steps, in the class for that run's kind."""
    return KINDS[letter.run.kind](letter, steps)

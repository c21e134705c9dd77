"""What plans, actions and pages may ask of a stopped run, whatever its kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, ClassVar

from deadletters.blockers import Blocker, Code
from deadletters.models import BatchAction, Letter
from deadletters.plans import Line, Options, Plan, Treatment, sensitive_within
from evidence import recovery
from evidence.errors import Invalid
from evidence.models import Divergence, Run, Step, StepStatus, StopReason
from evidence.tools.base import Tool
from evidence.transitions import steps as step_transitions

Facts = dict[str, Any]  # about an action, for the audit log


class AfterVerdict(Enum):
    """How a run may go on, once a step in doubt is known to have happened."""

    STAY = auto()  # its letter stays open
    RESUME = auto()
    RESUME_COMPENSATION = auto()
    SUCCEED = auto()


@dataclass
class Retries:
    """Gathers the steps that a replay tries again, so that a batch writes them all at once."""

    firm: list[Step] = field(default_factory=list)
    provisional: list[Step] = field(default_factory=list)  # the run's code may ask for others
    kept: list[Step] = field(default_factory=list)  # as they were sent, and not tried again

    def write(self) -> None:
        """Give each its new round of tries."""
        step_transitions.try_again(*self.firm)
        step_transitions.try_again(*self.provisional, provisional=True)
        step_transitions.keep_as_sent(*self.kept)


@dataclass
class StoppedRun(ABC):
    """A letter with its run and steps: what every plan and action starts from."""

    letter: Letter
    steps: list[Step]  # every row of the run, without payloads and results

    starts_from_input: ClassVar[bool] = False  # the run's input is the task, and not its steps
    plans_read_input: ClassVar[bool] = False
    open_ended: ClassVar[bool] = False  # its code may go on to steps that no plan can show
    has_agent: ClassVar[bool] = False  # an outside process must take a replay up
    steps_have_rows: ClassVar[bool] = True  # or else its trace gives only their names
    can_be_cancelled: ClassVar[bool] = True
    verdict_takes_receipt: ClassVar[bool] = True  # the provider's id and result

    # What the run has done

    @property
    def run(self) -> Run:
        """The letter's run."""
        return self.letter.run

    @property
    def forward(self) -> list[Step]:
        """The steps of the task itself, as they now stand."""
        return [step for step in self.steps if step.is_forward]

    @property
    def undoing(self) -> list[Step]:
        """The steps of a compensation that has begun."""
        return [step for step in self.steps if step.is_undo]

    @property
    def standing(self) -> list[Step]:
        """The effects that have happened and are not undone."""
        return [step for step in self.steps if step.stands]

    @property
    def completed_elsewhere(self) -> list[str]:
        """The completed steps that Nixie knows only by name."""
        return []

    @property
    def doubts(self) -> list[Step]:
        """The steps that may or may not have happened, in the run's order."""
        return [step for step in self.steps if step.status == StepStatus.UNKNOWN]

    @property
    def first_doubt(self) -> Step | None:
        """The step that a verdict is about, unless it names another."""
        return next(iter(self.doubts), None)

    @property
    def divergence(self) -> Divergence | None:
        """The call that may be an earlier one reworded, while no person has said which it is."""
        return None

    @property
    def undo_in_doubt(self) -> Step | None:
        """The step of a compensation that may or may not have happened."""
        return next((step for step in self.undoing if step.doubt), None)

    @property
    def undo_failed(self) -> bool:
        """Whether a step of the compensation certainly did not happen."""
        return any(step.status == StepStatus.REJECTED for step in self.undoing)

    @property
    def misfit(self) -> Step | None:
        """The stored step that the run's code no longer asked for, if that stopped it."""
        return None

    @property
    def failed(self) -> Step | None:
        """The step at which the run stopped, if it stopped at one."""
        return next((step for step in self.steps if step.pk == self.letter.step_id), None)

    @property
    def at_fault(self) -> Step | None:
        """The step to name beside the reason. Code may differ before the step that was next."""
        if self.letter.reason == StopReason.WORKFLOW_CHANGED:
            return self.misfit or self.failed
        return self.failed

    def update_trace(self) -> None:
        """Copy the state of the steps to the letter, where lists can read it. Does not save."""
        self.letter.completed_steps = [step.step_id for step in self.forward if step.accepted]
        self.letter.last_checkpoint = self._checkpoint()
        self.letter.effects = len(self.standing)
        self.letter.doubt = bool(self.doubts)

    # Plans

    def plan(self, action: str, options: Options | None = None) -> Plan:
        """What this action would do now. `options` are a replay's."""
        if action == BatchAction.DISCARD:
            return Plan(BatchAction.DISCARD, self.letter, [], self._not_pending())
        if action == BatchAction.COMPENSATE:
            lines, blocker = self._plan_compensation()
            if self.run.restored_at:
                lines, blocker = self._compensation_after_a_restore(lines, blocker)
            return Plan(BatchAction.COMPENSATE, self.letter, lines, self._cannot_send() or blocker)
        options = options or Options()
        lines, blocker = self._plan_replay(options)
        if self.run.restored_at:
            lines = [self._after_a_restore(line) for line in lines]
        return Plan(
            BatchAction.REPLAY,
            self.letter,
            lines,
            self._cannot_send() or blocker,
            options,
            may_reach=sensitive_within(self.run.workflow, self._further_tools(options)),
            misfit=self._stops_again_at(lines),
        )

    @abstractmethod
    def editable_step(self) -> Step | None:
        """The step whose payload a person may change for a replay."""

    @abstractmethod
    def validated_edit(self, step: Step, payload: Any) -> Any:
        """The edited payload as it would be sent. Raises Rejected."""

    def step_to_ask_again(self) -> Step | None:
        """The model's step whose next answer may replace an invalid action."""
        return None

    # Actions. Each needs the run's lock.

    @abstractmethod
    def prepare_replay(self, plan: Plan, retries: Retries) -> Facts:
        """Arrange the run's steps as the plan says."""

    @abstractmethod
    def prepare_compensation(self, plan: Plan) -> Facts:
        """Give the run the steps that undo it, as the plan says."""

    def undo_discard_blocker(self) -> Blocker | None:
        """Why this discarded letter cannot return to review."""
        return None

    @abstractmethod
    def go_on_blocker(self, step: Step) -> Blocker | None:
        """Why the run may not go on after the verdict that `step` happened."""

    @abstractmethod
    def after_verdict(self, step: Step) -> AfterVerdict:
        """How the run goes on, now that `step` is known to have happened."""

    def left_behind_by(self, step: Step) -> list[Step]:
        """The other steps that did not happen, and that going on after `step` would try again."""
        return []

    def verdict_takes_result(self, step: Step) -> bool:
        """Whether a verdict that lets nothing go on can still give the step its result."""
        return False

    def verdict_can_resume(self, step: Step) -> bool:
        """Whether a verdict on this step can let anything go on."""
        return step.is_undo or not self.letter.said_no

    def search_terms(self) -> dict[str, str]:
        """What else a person can search for at the provider, by label."""
        return {}

    # For subclasses

    @abstractmethod
    def _plan_replay(self, options: Options) -> tuple[list[Line], Blocker | None]: ...

    @abstractmethod
    def _plan_compensation(self) -> tuple[list[Line], Blocker | None]: ...

    def _further_tools(self, options: Options) -> list[Tool]:
        """The tools that the run may ask for once its stored steps are taken."""
        return []

    def _stops_again_at(self, lines: list[Line]) -> Step | None:
        misfit = self.misfit
        for line in lines:
            if line.step is misfit and line.treatment in (Treatment.REUSED, Treatment.RESENDS):
                return misfit
        return None

    def _compensation_after_a_restore(
        self, lines: list[Line], blocker: Blocker | None
    ) -> tuple[list[Line], Blocker | None]:
        """The plan, with what may have happened since the backup."""
        return [self._after_a_restore(line) for line in lines], blocker

    def _checkpoint(self) -> str:
        if not self.letter.completed_steps:
            return ""
        return self.letter.completed_steps[-1]

    def _start_of(self, options: Options) -> int:
        """The place of the first step that a replay does not simply reuse."""
        forward = self.forward
        if not options.from_step:
            return len(forward)
        places = {step.step_id: place for place, step in enumerate(forward)}
        if options.from_step not in places:
            raise Invalid("from_step", f"this run has no step {options.from_step[:100]!r}")
        start = places[options.from_step]
        for step in forward[:start]:
            if not (step.accepted or step.provisional or step.refused):
                skips = f"a replay cannot skip {step.step_id}, which has not succeeded"
                raise Invalid("from_step", skips)
        return start

    def _not_pending(self) -> Blocker | None:
        if self.letter.pending:
            return None
        return Blocker(Code.WRONG_STATUS, {"status": self.letter.status})

    def _cannot_send(self) -> Blocker | None:
        if self.letter.pending and self.run.emptied:
            return Blocker(Code.EMPTIED)
        return self._not_pending()

    def _after_a_restore(self, line: Line) -> Line:
        """The engine will treat a step that may have run as doubt, when it comes to it."""
        tool = line.called
        if line.treatment != Treatment.RUNS or tool is None:
            return line
        if recovery.may_have_run(self.run, line.step.step_id, tool):
            return replace(line, treatment=Treatment.MAY_HAVE_RUN)
        return line

"""What a plan is made of, and the checks that all plans share."""

from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import TextChoices
from pydantic import BaseModel, ConfigDict

from deadletters.cases import REPLAY, Case, ReportedCase
from deadletters.models import BatchAction
from evidence.catalog import catalog
from evidence.engine.policy import may_send
from evidence.errors import Invalid
from evidence.models import Step, StepStatus
from evidence.requests import Moment, Payload
from evidence.tools.sources import PREFIX
from evidence.values import digest

DOUBT = "A step may or may not have happened. Settle that doubt first."
EXPIRED = "The run's deadline has passed. Give it one that lies ahead."
EMPTIED = "Retention has dropped this run's payloads, so no step can be sent."
NO_SOURCE = "nixie.toml has no source for this letter, so there is nowhere to send it."
UNFIT = "Its payload cannot be sent as it stands."
# The same, in words that follow "held back"
IN_SHORT = {
    DOUBT: "by doubt",
    EXPIRED: "past the deadline",
    EMPTIED: "without payloads",
    NO_SOURCE: "without a source",
    UNFIT: "by an unfit payload",
}


class Mark(TextChoices):
    REUSED = "reused", "Reused"
    RUNS = "runs", "Runs"
    REPEATS = "repeats_effect", "Repeats an effect"
    MAY_REPEAT = "may_repeat", "May repeat an effect"
    BLOCKED = "blocked_by_doubt", "Blocked by doubt"
    RESENDS = "resends", "Resent under its key"
    MAY_HAVE_RUN = "may_have_run", "May have run since the backup"
    UNDOES = "undoes", "Is undone"
    STANDS = "stands", "Cannot be undone"


class Options(BaseModel):
    """How to replay."""

    model_config = ConfigDict(extra="forbid")

    from_step: str | None = None
    payload: Payload = None  # replaces the failed step's
    resend: bool = False  # send a step in doubt again, where its provider drops repeats
    may_repeat: bool = False  # in a batch: take letters whose trace is not known
    expires_at: Moment | None = None
    close: bool = False  # take no more steps from the run's outside agent


@dataclass(frozen=True)
class Line:
    step: Step
    mark: Mark
    tool: str  # the one that would be called, if any
    again: bool = False  # it was accepted, and its row gives way to a new one

    @property
    def name(self) -> str:
        return "the task" if self.step.step_id == REPLAY else self.step.step_id


@dataclass(frozen=True)
class Plan:
    action: BatchAction
    case: Case
    lines: list[Line]
    blocked: str = ""  # why it may not be carried out
    options: Options = field(default_factory=Options)

    def marked(self, *marks: Mark) -> list[Line]:
        return [line for line in self.lines if line.mark in marks]

    @property
    def repeats(self) -> list[Line]:
        return self.marked(Mark.REPEATS, Mark.MAY_REPEAT)

    @property
    def sensitive(self) -> list[str]:
        """The tools marked `sensitive` that it would call or undo."""
        names = {name for line in self.lines if line.tool for name in (line.tool, line.step.tool)}
        tools = catalog().tools
        return sorted(name for name in names if name in tools and tools[name].sensitive)

    @property
    def hash(self) -> str:
        letter, options = self.case.letter, self.options
        lines = [(line.step.pk, line.step.status, line.mark, line.tool) for line in self.lines]
        return digest([self.action, letter.pk, letter.version, lines, options.payload])


def undo_tool(step: Step) -> str:
    tool = catalog().tools.get(step.tool)
    return (tool and tool.compensate_with) or ""


def resend_safe_until(step: Step) -> datetime | None:
    """While this is ahead, the provider drops a second call under the step's key."""
    tool = catalog().tools.get(step.tool)
    safe = tool is not None and step.doubt and may_send(step, tool)
    return tool.resend_safe_until(step.first_called_at) if tool and safe else None


def editable_step(case: Case) -> Step | None:
    if isinstance(case, ReportedCase):
        whole = Step(step_id="the task", tool=PREFIX + case.run.source, payload=case.payload)
        return whole if case.source and not case.in_doubt else None
    step = case.failed
    not_applied = step and step.status in (StepStatus.REJECTED, StepStatus.PENDING)
    return (
        step
        if step and not_applied and step in case.forward and step.tool in catalog().tools
        else None
    )


def start_of(case: Case, options: Options) -> int:
    """The place of the first step that is not simply reused."""
    if not options.from_step:
        return len(case.forward)
    places = {step.step_id: place for place, step in enumerate(case.forward)}
    if options.from_step not in places:
        raise Invalid("from_step", f"this run has no step {options.from_step[:100]!r}")
    start = places[options.from_step]
    skipped = (s for s in case.forward[:start] if s.status != StepStatus.ACCEPTED)
    if first := next((step for step in skipped if not step.provisional), None):
        raise Invalid("from_step", f"a replay cannot skip {first.step_id}, which has not succeeded")
    return start


def not_pending(case: Case) -> str:
    status = case.letter.status.replace("_", " ")
    return "" if case.letter.pending else f"This letter is {status}."


def emptied(case: Case) -> str:
    return EMPTIED if case.run.emptied else ""

"""What an action would do to the world, worked out before anyone confirms it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import TextChoices
from django.utils import timezone
from pydantic import BaseModel, ConfigDict

from deadletters.cases import OUTCOME, REPLAY, UNDO, Case, ReportedCase
from deadletters.models import BatchAction
from evidence.catalog import catalog
from evidence.config import config
from evidence.engine.policy import may_send
from evidence.errors import Invalid
from evidence.masking import MASK
from evidence.models import EventKind, Reason, Step, StepStatus
from evidence.requests import Moment, Payload
from evidence.tools.sources import PREFIX
from evidence.values import digest, walk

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


def needs_approval(*, repeats: int, sensitive: list[str], letters: int = 1) -> str:
    """Why a second operator must agree, if one must."""
    rules = config().approvals
    if rules.repeats and repeats:
        return "it repeats an effect"
    if rules.sensitive and sensitive:
        return f"it touches the sensitive tool {', '.join(sensitive)}"
    if rules.larger_than is not None and letters > rules.larger_than:
        return f"it acts on more than {rules.larger_than:,} letters"
    return ""


def plan(action: str, case: Case, options: Options) -> Plan:
    if action == BatchAction.REPLAY:
        return replay_plan(case, options)
    return compensation_plan(case) if action == BatchAction.COMPENSATE else discard_plan(case)


def replay_plan(case: Case, options: Options) -> Plan:
    if isinstance(case, ReportedCase):
        return _hand_back_plan(case, options)
    steps = case.forward
    start = _start(case, options)
    stood = {step.step_id for step in case.standing if step.superseded}
    lines = []
    for place, step in enumerate(steps):
        accepted = step.status == StepStatus.ACCEPTED
        again = accepted and place >= start
        if step.status == StepStatus.UNKNOWN:
            mark = Mark.RESENDS if options.resend and resend_safe_until(step) else Mark.BLOCKED
        elif step.stands and case.run.coded and place != start and (again or step.provisional):
            # Reused if the code asks for the very same call, but it may now ask for another.
            mark, again = Mark.MAY_REPEAT, False
        elif accepted and not again:
            mark = Mark.REUSED
        elif options.payload is not None and step == case.failed and _rests_on_a_verdict(step):
            mark = Mark.MAY_REPEAT
        else:
            mark = Mark.REPEATS if step.had_effect or step.step_id in stood else Mark.RUNS
        lines.append(Line(step, mark, "" if mark == Mark.REUSED else step.tool, again))
    blocked = _not_pending(case) or _emptied(case) or _replay_bar(case, options, lines, start)
    return Plan(BatchAction.REPLAY, case, lines, blocked, options)


def compensation_plan(case: Case) -> Plan:
    if isinstance(case, ReportedCase):
        return _undo_at_source_plan(case)
    lines = [Line(step, Mark.BLOCKED, "") for step in [case.in_doubt] if step]
    for step in sorted(case.standing, key=lambda step: (step.closed_at, step.pk), reverse=True):
        undo = undo_tool(step)
        lines.append(Line(step, Mark.UNDOES if undo else Mark.STANDS, undo))
    blocked = _not_pending(case) or _emptied(case) or (DOUBT if case.in_doubt else "")
    if not blocked and not any(line.tool for line in lines) and not case.undoing:
        blocked = (
            "Nothing that this run did can be undone." if lines else "Nothing is there to undo."
        )
    return Plan(BatchAction.COMPENSATE, case, lines, blocked)


def discard_plan(case: Case) -> Plan:
    return Plan(BatchAction.DISCARD, case, [], _not_pending(case))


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


def cure(case: Case) -> Step | None:
    """The model step whose next answer may replace an invalid action."""
    if not case.run.coded or case.letter.reason != Reason.INVALID_ACTION:
        return None
    answers = (step for step in reversed(case.forward) if step.status == StepStatus.ACCEPTED)
    return next((step for step in answers if step.effect == "none"), None)


def as_json(plan: Plan) -> dict[str, Any]:
    steps = [
        {"step_id": line.step.step_id, "tool": line.tool or line.step.tool, "mark": line.mark}
        for line in plan.lines
    ]
    return {
        "plan_hash": plan.hash,
        "steps": steps,
        "repeats_effect": bool(plan.repeats),
        "blocked": plan.blocked or None,
        "needs_approval": needs_approval(repeats=len(plan.repeats), sensitive=plan.sensitive)
        or None,
    }


def _hand_back_plan(case: ReportedCase, options: Options) -> Plan:
    """The source is told which steps to skip. A last line stands for the call, and all the rest."""
    start, source, doubt = _start(case, options), case.source, case.in_doubt
    lines = [
        Line(step, Mark.REUSED if at < start else Mark.REPEATS, "")
        for at, step in enumerate(case.forward)
    ]
    lines += [Line(s, Mark.BLOCKED, "") for s in case.steps if s.doubt and s.step_id != REPLAY]
    if doubt and doubt.step_id == REPLAY:
        unchanged = not options.from_step and options.payload is None
        mark = (
            Mark.RESENDS
            if options.resend and unchanged and resend_safe_until(doubt)
            else Mark.BLOCKED
        )
    elif case.accepted(OUTCOME) or (case.accepted(REPLAY) and not case.row(OUTCOME)):
        mark = Mark.REPEATS
    else:
        safe = case.letter.trace_known or (source and source.safe_to_repeat)
        mark = Mark.RUNS if safe else Mark.MAY_REPEAT
    lines.append(_source_line(case, REPLAY, mark))
    blocked = _not_pending(case) or _emptied(case) or ("" if source else NO_SOURCE)
    if not blocked and any(line.mark == Mark.BLOCKED for line in lines):
        blocked = DOUBT
    elif not blocked and case.accepted(UNDO):
        blocked = "Its steps were undone. Finish the compensation."
    return Plan(BatchAction.REPLAY, case, lines, blocked or _unfit(case, options), options)


def _undo_at_source_plan(case: ReportedCase) -> Plan:
    lines = [Line(step, Mark.UNDOES, "") for step in reversed(case.standing)]
    blocked = _not_pending(case) or _emptied(case) or ("" if case.source else NO_SOURCE)
    if not blocked and case.source and not case.source.can_compensate:
        blocked = "Only a webhook source can be asked to undo its work."
    elif not (blocked or lines or case.steps) and case.letter.trace_known:
        blocked = "Nothing is there to undo."
    blocked = blocked or (DOUBT if case.in_doubt else "")
    return Plan(
        BatchAction.COMPENSATE, case, [*lines, _source_line(case, UNDO, Mark.RUNS)], blocked
    )


def _source_line(case: ReportedCase, name: str, mark: Mark) -> Line:
    tool = PREFIX + case.run.source
    return Line(Step(step_id=name, tool=tool), mark, tool)


def _unfit(case: ReportedCase, options: Options) -> str:
    sent = case.row(REPLAY)
    edited = options.payload is not None or (sent and sent.edited)
    payload = case.payload if options.payload is None else options.payload
    problem = "" if edited else case.letter.payload_problem
    if not problem and any(isinstance(text, str) and MASK in text for _, text in walk(payload)):
        problem = f"It holds {MASK} in place of a secret."
    problem = problem or (case.source.problem(payload) if case.source else "")
    return problem and f"{UNFIT} {problem}"


def _rests_on_a_verdict(step: Step) -> bool:
    """Were the verdict wrong, the old key would stop a repeat. An edit goes under a new one."""
    return step.effect == "idempotent" and step.events.filter(kind=EventKind.VERDICT).exists()


def _start(case: Case, options: Options) -> int:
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


def _not_pending(case: Case) -> str:
    status = case.letter.status.replace("_", " ")
    return "" if case.letter.pending else f"This letter is {status}."


def _emptied(case: Case) -> str:
    return EMPTIED if case.run.emptied else ""


def _replay_bar(case: Case, options: Options, lines: list[Line], start: int) -> str:
    rewinds = any(line.step.status == StepStatus.ACCEPTED for line in lines[start:])
    if case.in_doubt and (rewinds or not any(line.mark == Mark.RESENDS for line in lines)):
        return DOUBT
    undone_ids = {step.undoes_id for step in case.undoing if step.status == StepStatus.ACCEPTED}
    undone = {step.step_id for step in case.steps if step.pk in undone_ids}
    if first := next((step for step in case.forward[:start] if step.step_id in undone), None):
        return (
            f"{first.step_id} was undone, so the run cannot go on from its checkpoint. "
            f"Finish the compensation, or start again from {first.step_id}."
        )
    if options.payload is not None and (rewinds or not editable_step(case)):
        return "Only a step that certainly did not happen can be edited, from the checkpoint."
    deadline = options.expires_at or case.run.expires_at
    return EXPIRED if deadline and deadline <= timezone.now() else ""

"""What an action would do to the world, worked out before anyone confirms it."""

from dataclasses import replace
from typing import Any

from deadletters.cases import Case, ReportedCase
from deadletters.models import BatchAction
from deadletters.plans import own, reported
from deadletters.plans.base import (
    DOUBT,
    EMPTIED,
    IN_SHORT,
    NO_SOURCE,
    Line,
    Mark,
    Options,
    Plan,
    editable_step,
    not_pending,
    resend_safe_until,
    undo_tool,
)
from evidence import recovery
from evidence.catalog import catalog
from evidence.config import config
from evidence.models import Step, StepStatus, StopReason

__all__ = [
    "DOUBT",
    "EMPTIED",
    "IN_SHORT",
    "NO_SOURCE",
    "Line",
    "Mark",
    "Options",
    "Plan",
    "as_json",
    "compensation_plan",
    "cure",
    "discard_plan",
    "editable_step",
    "needs_approval",
    "plan",
    "replay_plan",
    "resend_safe_until",
    "undo_tool",
]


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
    found = (
        reported.replay(case, options)
        if isinstance(case, ReportedCase)
        else own.replay(case, options)
    )
    if case.run.restored_at:
        return replace(found, lines=[_after_a_restore(case, line) for line in found.lines])
    return found


def compensation_plan(case: Case) -> Plan:
    return reported.compensation(case) if isinstance(case, ReportedCase) else own.compensation(case)


def discard_plan(case: Case) -> Plan:
    return Plan(BatchAction.DISCARD, case, [], not_pending(case))


def cure(case: Case) -> Step | None:
    """The model step whose next answer may replace an invalid action."""
    if not case.run.coded or case.letter.reason != StopReason.INVALID_ACTION:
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


def _after_a_restore(case: Case, line: Line) -> Line:
    """The engine will treat such a step as doubt, when it comes to it."""
    tool = catalog().tools.get(line.tool)
    if line.mark == Mark.RUNS and tool and recovery.may_have_run(case.run, line.step.step_id, tool):
        return replace(line, mark=Mark.MAY_HAVE_RUN)
    return line

"""Plans for a run that Nixie's engine carries out."""

from django.utils import timezone

from deadletters.cases import Case
from deadletters.models import BatchAction
from deadletters.plans.base import (
    DOUBT,
    EXPIRED,
    Line,
    Mark,
    Options,
    Plan,
    editable_step,
    emptied,
    not_pending,
    resend_safe_until,
    start_of,
    undo_tool,
)
from evidence.models import EventKind, Step, StepStatus


def replay(case: Case, options: Options) -> Plan:
    steps = case.forward
    start = start_of(case, options)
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
    blocked = not_pending(case) or emptied(case) or _replay_bar(case, options, lines, start)
    return Plan(BatchAction.REPLAY, case, lines, blocked, options)


def compensation(case: Case) -> Plan:
    lines = [Line(step, Mark.BLOCKED, "") for step in [case.in_doubt] if step]
    for step in sorted(case.standing, key=lambda step: (step.closed_at, step.pk), reverse=True):
        undo = undo_tool(step)
        lines.append(Line(step, Mark.UNDOES if undo else Mark.STANDS, undo))
    blocked = not_pending(case) or emptied(case) or (DOUBT if case.in_doubt else "")
    if not blocked and not any(line.tool for line in lines) and not case.undoing:
        blocked = (
            "Nothing that this run did can be undone." if lines else "Nothing is there to undo."
        )
    return Plan(BatchAction.COMPENSATE, case, lines, blocked)


def _rests_on_a_verdict(step: Step) -> bool:
    """Were the verdict wrong, the old key would stop a repeat. An edit goes under a new one."""
    return step.effect == "idempotent" and step.events.filter(kind=EventKind.VERDICT).exists()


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

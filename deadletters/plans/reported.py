"""Plans for a task that runs elsewhere, and goes back to its source."""

from deadletters.cases import OUTCOME, REPLAY, UNDO, ReportedCase
from deadletters.models import BatchAction
from deadletters.plans.base import (
    DOUBT,
    NO_SOURCE,
    UNFIT,
    Line,
    Mark,
    Options,
    Plan,
    emptied,
    not_pending,
    resend_safe_until,
    start_of,
)
from evidence.masking import MASK
from evidence.models import Step
from evidence.tools.sources import PREFIX
from evidence.values import walk


def replay(case: ReportedCase, options: Options) -> Plan:
    """The source is told which steps to skip. A last line stands for the call, and all the rest."""
    start, source, doubt = start_of(case, options), case.source, case.in_doubt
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
    blocked = not_pending(case) or emptied(case) or ("" if source else NO_SOURCE)
    if not blocked and any(line.mark == Mark.BLOCKED for line in lines):
        blocked = DOUBT
    elif not blocked and case.accepted(UNDO):
        blocked = "Its steps were undone. Finish the compensation."
    return Plan(BatchAction.REPLAY, case, lines, blocked or _unfit(case, options), options)


def compensation(case: ReportedCase) -> Plan:
    lines = [Line(step, Mark.UNDOES, "") for step in reversed(case.standing)]
    blocked = not_pending(case) or emptied(case) or ("" if case.source else NO_SOURCE)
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

"""Keeps each run's letter in step with the run. `evidence.letters` makes these calls."""

from deadletters import actions, approvals, causes, deploys, doubts, stopped_runs, transitions
from deadletters.models import Letter, LetterStatus, Stage
from evidence.access import nixie
from evidence.catalog import catalog
from evidence.letters import Failure
from evidence.models import Approval, Event, Run, StopReason
from evidence.receipts import Outcome

ENGINE = nixie("engine")

# What a letter takes over from the one before it
_INHERITED = [
    "rule_replays",
    "rule_trials",
    "completed_steps",
    "last_checkpoint",
    "trace_known",
    "effect_trace",
    "payload_problem",
]
_INVALID = (StopReason.INVALID_ACTION, StopReason.INVALID_OUTPUT)
_OUTSIDE_A_CALL = (StopReason.WORKFLOW_ERROR, StopReason.WORKFLOW_CHANGED, StopReason.EXPIRED)


def run_stopped(run: Run, failure: Failure) -> None:
    """Open a letter; or, if it was a compensation that failed, bring its letter back."""
    previous = run.letters.order_by("pk").last()
    if previous and previous.status == LetterStatus.COMPENSATING:
        _fail_compensation(previous, failure)
        return
    letter = Letter(
        run=run,
        previous=previous,
        cause=causes.cause_of(run, failure),
        step=failure.step,
        reason=failure.reason,
        stage=_stage(failure),
        error_code=failure.code,
        error_message=failure.message,
        traceback=failure.trace,
        differs_at=failure.differs_at,
        difference=deploys.difference(run, failure),
    )
    if failure.keepable:
        letter.keepable = list(failure.asked_now)
    if failure.step:
        letter.retry_count = max(failure.step.tries - 1, 0)
    if previous:
        for name in _INHERITED:
            setattr(letter, name, getattr(previous, name))
    transitions.open_letter(stopped_runs.with_steps(letter))


def run_compensated(run: Run) -> None:
    """Close the letter, and put on record what could not be undone."""
    stopped = stopped_runs.with_steps(run.letters.get(status=LetterStatus.COMPENSATING))
    transitions.finish_compensation(stopped)
    cannot_undo = [step.step_id for step in stopped.standing]
    actions.record(stopped.letter, ENGINE, "compensated", cannot_undo=cannot_undo)


def evidence_arrived(run: Run, event: Event, *, may_resume: bool) -> None:
    """Evidence is always recorded, but resumes no run that a person has taken in hand."""
    stopped = stopped_runs.get(run.letters.latest("pk").pk)
    letter = stopped.letter
    step = next(step for step in stopped.steps if step.pk == event.step_id)
    undecided = stopped.doubts or stopped.divergence or stopped.left_behind_by(step)
    left_to_a_person = letter.claimant or letter.said_no or stopped.undoing or undecided
    resumes = may_resume and letter.pending and not left_to_a_person
    if letter.pending or letter.status == LetterStatus.DISCARDED:
        doubts.after_doubt(letter, step, go_on=resumes)
    shows = "did not happen"
    if event.outcome == Outcome.ACCEPTED:
        shows = "happened"
    action = "evidence"
    if event.needs_review:
        action = "contradicted"
    why = f"{event.get_kind_display()} from {event.source} shows that {step.step_id} {shows}."
    actions.record(letter, ENGINE, action, reason=why, step=step.step_id, resumed=resumes or None)


def approval_expired(run: Run, approval: Approval) -> None:
    """A no that nobody said is on record too."""
    approvals.record(approval, ENGINE, "expire")


def _fail_compensation(letter: Letter, failure: Failure) -> None:
    error = failure.message
    step_id = None
    if failure.step:
        error = f"{failure.step.tool}: {error}"
        step_id = failure.step.step_id
    transitions.fail_compensation(stopped_runs.with_steps(letter), error)
    why = "An undo failed."
    if failure.reason == StopReason.UNKNOWN_OUTCOME:
        why = "A step may or may not have happened."
    actions.record(
        letter, ENGINE, "compensation_failed", reason=why, code=failure.code, step=step_id
    )


def _stage(failure: Failure) -> str:
    if failure.reason in _INVALID:
        return Stage.VALIDATION
    if failure.step is None or failure.reason in _OUTSIDE_A_CALL:
        return Stage.UNKNOWN
    if tool := catalog().tool_of(failure.step):
        return tool.stage
    return Stage.TOOL_CALL

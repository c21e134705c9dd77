"""Follows what the engine announces, inside the engine's own transaction."""

from typing import Any

from django.dispatch import receiver

from deadletters import actions, audit, cases, causes
from deadletters.models import Letter, LetterStatus, Stage
from evidence import signals
from evidence.access import nixie
from evidence.catalog import catalog
from evidence.models import Event, Run, StopReason
from evidence.runs import Failure

_INHERITED = [
    "rule_replays",
    "completed_steps",
    "last_checkpoint",
    "trace_known",
    "payload_problem",
]


@receiver(signals.run_stopped)
def open_letter(run: Run, failure: Failure, **_: Any) -> None:
    previous = run.letters.order_by("pk").last()
    step = failure.step
    steps = cases.steps_of([run.pk])[run.pk]
    if previous and previous.status == LetterStatus.COMPENSATING:
        previous.compensation_error = f"{step.tool}: {failure.message}" if step else failure.message
        cases.of(previous, steps).move(LetterStatus.PENDING_REVIEW)
        _record(previous, "compensation_failed", code=failure.code, step=step and step.step_id)
        return
    letter = Letter(
        run=run,
        previous=previous,
        cause=causes.cause_of(run, failure),
        step=step,
        reason=failure.reason,
        stage=_stage(failure),
        error_code=failure.code,
        error_message=failure.message,
        traceback=failure.trace,
        retry_count=max(step.tries - 1, 0) if step else 0,
    )
    for name in _INHERITED if previous else ():
        setattr(letter, name, getattr(previous, name))
    cases.of(letter, steps).trace()
    letter.save()


@receiver(signals.run_compensated)
def close_compensation(run: Run, **_: Any) -> None:
    case = cases.get(run.letters.get(status=LetterStatus.COMPENSATING).pk)
    case.move(LetterStatus.COMPENSATED)
    _record(case.letter, "compensated", cannot_undo=[step.step_id for step in case.standing])


@receiver(signals.evidence_arrived)
def follow_evidence(run: Run, event: Event, resume: bool, **_: Any) -> None:
    """Evidence is always recorded, but resumes no discarded, claimed or compensating run."""
    case = cases.get(run.letters.latest("pk").pk)
    letter = case.letter
    step = next(step for step in case.steps if step.pk == event.step_id)
    resume = resume and letter.pending and not (letter.held_by or case.undoing or case.in_doubt)
    if letter.pending or letter.status == LetterStatus.DISCARDED:
        actions.after_doubt(case, step, resume=resume)
    shows = "happened" if event.outcome == "accepted" else "did not happen"
    why = f"{event.get_kind_display()} from {event.source} shows that {step.step_id} {shows}."
    action = "contradicted" if event.needs_review else "evidence"
    _record(letter, action, reason=why, step=step.step_id, resumed=resume or None)


def _stage(failure: Failure) -> str:
    if failure.reason in (StopReason.INVALID_ACTION, StopReason.INVALID_OUTPUT):
        return Stage.VALIDATION
    in_code = (StopReason.WORKFLOW_ERROR, StopReason.WORKFLOW_CHANGED, StopReason.EXPIRED)
    if failure.step is None or failure.reason in in_code:
        return Stage.UNKNOWN
    tool = catalog().tools.get(failure.step.tool)
    return tool.stage if tool else Stage.TOOL_CALL


def _record(letter: Letter, action: str, **facts: Any) -> None:
    actor = nixie("engine")
    audit.record(actor, f"letter.{action}", target=letter, run_id=letter.run.run_id, **facts)

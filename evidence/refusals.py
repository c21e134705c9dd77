"""Refusals that a run's code may go on from. The step keeps one, so a resumed run meets it too."""

from evidence.letters import Failure
from evidence.masking import safe_text, secrets_in
from evidence.models import Step, StopReason
from evidence.receipts import Refused
from evidence.transitions import steps


def keep(failure: Failure) -> None:
    """Store a certain failure on its step, without stopping the run. Needs the run's lock."""
    step = note(failure)
    if step.waiting:  # a deploy has made it invalid while a person was being asked
        steps.drop_waits(Step.objects.filter(pk=step.pk))
        step.waiting = False
    step.save()


def note(failure: Failure) -> Step:
    """As `keep`, in memory."""
    step = failure.step
    assert step and not step.doubt
    steps.reject(step)
    step.refusal = {
        "reason": failure.reason,
        "code": safe_text(failure.code, 128),
        "message": safe_text(failure.message, 2000, secrets_in(step.payload)),
    }
    return step


def as_failure(step: Step) -> Failure:
    """Why the run stops, if its code does not go on from this refusal."""
    reason = StopReason(step.refusal.get("reason", StopReason.REJECTED))
    return Failure(reason, step.refusal["code"], step.refusal["message"], step)


def as_exception(step: Step) -> Refused:
    """What a workflow's code is told."""
    return Refused(step.refusal["message"], code=step.refusal["code"])

"""Refusals that a run's code may go on from. The step keeps one, so a resumed run meets it too."""

from typing import Any

from evidence.letters import Failure
from evidence.masking import mask, secrets_in
from evidence.models import Step, StopReason
from evidence.receipts import Refused
from evidence.transitions import steps


def keep(failure: Failure, *, exception: Any = None) -> None:
    """Store a certain failure on its step, without stopping the run. Needs the run's lock.

    `exception` is the JSON from which a guarded agent can raise its own exception again.
    """
    step = note(failure)
    if exception is not None:
        step.refusal["refusal"] = mask(exception, secrets_in(step.payload))
    if step.waiting:  # a deploy has made it invalid while a person was being asked
        steps.drop_waits(Step.objects.filter(pk=step.pk))
        step.waiting = False
    step.save()


def note(failure: Failure) -> Step:
    """As `keep`, in memory."""
    step = failure.step
    assert step and not step.doubt
    steps.reject(step)
    failure = failure.storable(secrets_in(step.payload))
    step.refusal = {"reason": failure.reason, "code": failure.code, "message": failure.message}
    return step


def as_failure(step: Step) -> Failure:
    """Why the run stops, if its code does not go on from this refusal."""
    reason = StopReason(step.refusal.get("reason", StopReason.REJECTED))
    return Failure(reason, step.refusal["code"], step.refusal["message"], step)


def as_exception(step: Step) -> Refused:
    """What a workflow's code is told."""
    return Refused(step.refusal["message"], code=step.refusal["code"])

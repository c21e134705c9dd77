"""Nobody can say that a step did not happen while a call of it may still act.

A step's `live_until` says how long that is. A process that still has the call, a worker or an
agent, keeps moving it on. For one that went silent, it is the deadline of its attempt.
"""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Greatest, Now
from django.utils import timezone

from evidence import leftovers
from evidence.config import config
from evidence.models import Step
from evidence.receipts import Outcome


def may_act_until(step: Step) -> datetime | None:
    """The time until which a call may act at least, or None if none can any more."""
    if step.live_until and step.live_until > timezone.now():
        return step.live_until
    return None


def may_be_cut_off(step: Step) -> bool:
    """Whether its agent went silent in the call, and so may still be at it out of Nixie's sight."""
    return step.guarded and step.live_until is not None


def note(step: Step, *, until: datetime) -> None:
    """A call may act for so long. The step is not saved."""
    step.live_until = max(until, step.live_until or until)


def note_left_behind(step: Step) -> None:
    """Before a worker stores a step: one of its calls may have been left behind, here or not."""
    if not step.doubt:
        return
    step.refresh_from_db(fields=["live_until"])
    if step.idempotency_key in _keys_left_behind():
        note(step, until=timezone.now() + timedelta(seconds=config().engine.lease))


def renew(steps: QuerySet[Step], *, seconds: float) -> None:
    """Calls of these steps are still under way. It passes over a step that is locked just then."""
    until = Now() + timedelta(seconds=seconds)
    with transaction.atomic():
        free = steps.select_for_update(of=["self"], no_key=True, skip_locked=True).values("pk")
        Step.objects.filter(pk__in=free).update(live_until=Greatest("live_until", until))


def renew_left_behind() -> None:
    """Renew the calls that this process has left behind."""
    if keys := _keys_left_behind():
        renew(Step.objects.filter(idempotency_key__in=keys), seconds=config().engine.lease)


def note_returned(step: Step, attempt: int) -> None:
    """That attempt can act no more. If another of the step may, its time has to run out."""
    if not step.evidence.filter(outcome=Outcome.UNKNOWN).exclude(number=attempt).exists():
        Step.objects.filter(pk=step.pk).update(live_until=None)


def _keys_left_behind() -> list[str]:
    return [call.key for call in leftovers.of(leftovers.Kind.CALL)]

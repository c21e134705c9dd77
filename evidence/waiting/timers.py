"""A sleep, or a wait for a signal: a step that is accepted when its time or its signal comes."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from evidence.models import Signal, Step
from evidence.tools import waits
from evidence.transitions import steps


def check(step: Step) -> bool:
    """Begin the wait, or end it if it is over. Returns whether it is."""
    now = timezone.now()
    seconds = waits.seconds_of(step.payload)
    until = step.wake_at  # a replay does not start its clock again
    if until is None and seconds is not None:
        until = now + timedelta(seconds=seconds)
    signal = _signal_for(step)
    if signal is None and (until is None or until > now):
        steps.begin_wait(step, until=until)
        return False
    if signal:
        step.result = signal.data
        signal.step = step
        signal.save(update_fields=["step"])
    steps.end_wait(step)
    steps.accept(step)
    step.save()
    return True


def _signal_for(step: Step) -> Signal | None:
    """The oldest that no current step has taken. After a rewind, it is handed over again."""
    if step.tool != waits.WAIT_FOR.name:
        return None
    free = Q(step=None) | Q(step=step) | Q(step__superseded=True)
    return Signal.objects.filter(free, run=step.run_id, name=step.payload["name"]).first()

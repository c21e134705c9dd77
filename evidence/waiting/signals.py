"""Takes in a signal for a run, and hands it to a step that waits for it."""

from evidence.errors import Conflict
from evidence.models import Run, RunKind, Signal
from evidence.requests import SignalRequest
from evidence.tools.waits import WAIT_FOR
from evidence.waiting import parking, timers

MAX_SIGNALS = 10_000


def receive(run: Run, request: SignalRequest, *, sender: str) -> tuple[Signal, bool]:
    """Keep a signal for a locked run. Returns it, and whether it is new."""
    if earlier := run.signals.filter(signal_id=request.signal_id).first():
        return earlier, False
    if run.is_final:
        raise Conflict(f"Run {run.name} is {run.status}, and takes no signal.")
    if run.kind == RunKind.REPORTED:
        raise Conflict(f"{run.name} runs in another system, to which Nixie passes no signal.")
    if run.signals.count() >= MAX_SIGNALS:
        raise Conflict(f"A run takes at most {MAX_SIGNALS:,} signals.")
    signal = run.signals.create(
        signal_id=request.signal_id, name=request.name, data=request.data, sender=sender
    )
    for step in run.steps.filter(waiting=True, tool=WAIT_FOR.name):
        if timers.check(step):
            parking.wake(step)
    return signal, True

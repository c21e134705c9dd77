"""A worker puts a run down while its step waits, and whoever ends the wait has it taken up."""

from django.db.models.functions import Now
from django.utils import timezone

from evidence import leases
from evidence.models import Run, Step
from evidence.signals import announce_news, announce_work
from evidence.tools.base import YEAR
from evidence.transitions import runs


def park(step: Step) -> None:
    """Give up the lease until the wait is over. Meanwhile the run is in no queue."""
    run = step.run
    ends = [moment for moment in (step.wake_at, run.expires_at) if moment]
    seconds = min([(end - timezone.now()).total_seconds() for end in ends], default=YEAR)
    leases.idle(run, seconds=seconds)
    if run.guarded:  # its agent may want to leave meanwhile
        announce_news([run.run_id])


def wake(step: Step) -> None:
    """The step's wait has ended: have its worker or its agent go on."""
    run = step.run
    row = Run.objects.filter(pk=run.pk)
    if not step.guarded:
        # A worker takes steps in order, so one that holds the lease has no call in flight.
        row.update(lease=None, lane="", due_at=Now(), waiting_since=timezone.now())
        announce_work()
    if run.guarded and run.open and not run.held:
        row.update(lapses=0)
        runs.want_agent(run)
    announce_news([run.run_id])

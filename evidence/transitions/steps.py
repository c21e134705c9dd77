"""Every change of a step's status, and of which row stands for a step.

A function that takes one step changes its status in memory, since the hot statements store it
together with its attempt. The others write at once. Whatever is stored needs the run's lock.
"""

from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from evidence.models import Run, Step, StepStatus
from evidence.signals import announce_work
from evidence.steps import next_generation
from evidence.transitions import approvals
from evidence.transitions.table import Table

PENDING = StepStatus.PENDING
RUNNING = StepStatus.RUNNING
RETRYABLE = StepStatus.RETRYABLE
ACCEPTED = StepStatus.ACCEPTED
REJECTED = StepStatus.REJECTED
UNKNOWN = StepStatus.UNKNOWN

TABLE = Table(initial=PENDING)
BEGIN_CALL = TABLE.allow(PENDING, RETRYABLE, to=RUNNING)
AWAIT_RETRY = TABLE.allow(RUNNING, to=RETRYABLE)
# A step that waits for a resend is accepted when a report proves its first call.
ACCEPT = TABLE.allow(RUNNING, UNKNOWN, PENDING, RETRYABLE, to=ACCEPTED)
REJECT = TABLE.allow(RUNNING, UNKNOWN, PENDING, RETRYABLE, to=REJECTED)
PUT_IN_DOUBT = TABLE.allow(RUNNING, PENDING, RETRYABLE, REJECTED, to=UNKNOWN)
TRY_AGAIN = TABLE.allow(REJECTED, UNKNOWN, RETRYABLE, to=PENDING)


def begin_call(step: Step) -> None:
    """The step gets its next attempt."""
    BEGIN_CALL.apply(step)
    step.attempts += 1
    step.tries += 1
    step.first_called_at = step.first_called_at or timezone.now()


def await_retry(step: Step) -> None:
    """The call failed, and another is safe. Any doubt stays."""
    AWAIT_RETRY.apply(step)


def retry_now(step: Step, *, extra: bool) -> None:
    """End a step's backoff, at once. An `extra` try is not counted against `max_attempts`."""
    if extra:
        Step.objects.filter(pk=step.pk, tries__gt=0).update(tries=F("tries") - 1)
    Run.objects.filter(pk=step.run_id).update(due_at=Now())
    announce_work()


def accept(step: Step) -> None:
    """The step certainly happened."""
    ACCEPT.apply(step)
    _close(step)


def reject(step: Step) -> None:
    """The step certainly did not happen, and gets no further try by itself."""
    REJECT.apply(step)
    _close(step)


def put_in_doubt(step: Step) -> None:
    """The step may have happened. Only evidence or a person moves it on."""
    PUT_IN_DOUBT.apply(step)
    step.doubt = True
    step.refusal = None
    step.closed_at = None
    step.look_up_at = timezone.now()


def doubted_elsewhere(step: Step) -> None:
    """Another system does not know whether this step of its own happened. Nobody can be asked."""
    put_in_doubt(step)
    step.look_up_at = None


def completed_elsewhere(step_id: str, *, read: bool = False) -> Step:
    """A stand-in, never stored, for a step that another system reports by name."""
    return Step(step_id=step_id, status=ACCEPTED, effect="none" if read else "once")


def _close(step: Step) -> None:
    step.doubt = False
    step.closed_at = timezone.now()
    step.look_up_at = None


def begin_wait(step: Step, *, until: datetime | None) -> None:
    """Store that the step waits for an approval, a time or a signal. It keeps its status."""
    step.waiting = True
    step.wake_at = until
    step.save()


def end_wait(step: Step) -> None:
    """Store that what the step waited for has come."""
    step.waiting = False
    step.save(update_fields=["waiting"])


def drop_waits(rows: QuerySet[Step]) -> None:
    """Nothing is waited for on behalf of these steps, until they are asked for again."""
    waiting = rows.filter(waiting=True)
    if waiting.exists():
        approvals.withdraw(waiting)
        waiting.update(waiting=False)


def expose_doubts(run: Run) -> None:
    """Put each step in doubt that was waiting for a resend, so that none hides behind another."""
    doubted = run.steps.filter(doubt=True, status__in=[*PUT_IN_DOUBT.sources, UNKNOWN])
    doubted.update(status=PUT_IN_DOUBT.target, look_up_at=timezone.now())


def try_again(*steps: Step, provisional: bool = False) -> None:
    """Give steps a new round of tries; under a new key, where the old one holds a refusal."""
    same_key = []
    for step in steps:
        if step.key_spent:
            supersede(step, provisional=provisional)
        else:
            TRY_AGAIN.apply(step)
            same_key.append(step.pk)
    Step.objects.filter(pk__in=same_key).update(
        status=TRY_AGAIN.target,
        tries=0,
        closed_at=None,
        refusal=None,
        kept=False,
        provisional=provisional,
    )


def mark_undone(undo: Step) -> None:
    """If `undo` is an accepted undo, note on its step that the effect no longer stands."""
    if undo.undoes_id and undo.accepted:
        assert connection.in_atomic_block, "it belongs in the transaction that stores the undo"
        Step.objects.filter(pk=undo.undoes_id).update(undone_at=undo.closed_at)


def supersede(step: Step, **changes: Any) -> Step:
    """Replace `step` by a pending copy under a new key. The old row keeps its evidence."""
    retire(Step.objects.filter(pk=step.pk))
    successor = next_generation(step, **changes)
    successor.save()
    return successor


def retire(rows: QuerySet[Step]) -> None:
    """These rows no longer stand for their steps, and are kept as evidence only."""
    rows.update(superseded=True, provisional=False)


def reinstate(step: Step) -> None:
    """Make this row stand for its step again, in place of any later one."""
    retire(step.run.steps.filter(step_id=step.step_id, generation__gt=step.generation))
    step.superseded = False
    step.provisional = False
    step.save(update_fields=["superseded", "provisional"])


def keep_as_sent(*steps: Step) -> None:
    """Let these finished steps answer the run's code, whatever payload it asks for them with."""
    Step.objects.filter(pk__in=[step.pk for step in steps]).update(kept=True)


def offer(step: Step) -> None:
    """Leave a step for the run's code to take, if it asks for the very same call again."""
    Step.objects.filter(pk=step.pk).update(provisional=True)


def take_offered(step: Step, position: int) -> None:
    """The run's code has asked for an offered step, at this place."""
    step.provisional = False
    step.position = position
    step.save(update_fields=["provisional", "position"])

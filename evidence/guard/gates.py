"""A guarded agent's steps that wait: for an approval, a time or a signal."""

from django.utils import timezone

from evidence.errors import Invalid
from evidence.guard import instructions
from evidence.guard.instructions import Instruction
from evidence.models import ApprovalStatus, Run, Step
from evidence.tools import waits
from evidence.tools.base import Tool
from evidence.transitions import steps
from evidence.waiting import approvals, parking, timers


def wait(step: Step) -> Instruction:
    """The answer to a sleep, or to a wait for a signal."""
    if step.pk is None:
        try:
            waits.require_sound(waits.WAITS[step.tool], step.payload)
        except ValueError as error:
            raise Invalid("payload", str(error)) from None
        step.save()
    if timers.check(step):
        return instructions.reuse(step)
    return instructions.waiting(step)


def ask_approval(step: Step, tool: Tool) -> Instruction | None:
    """What the agent is told instead of `call`, unless the call has or needs no yes."""
    if not approvals.concern(step, tool, step.payload):
        return None
    if step.pk is None:  # a resumed model may ask in other words, and nobody need answer the old
        steps.drop_waits(step.run.steps.filter(tool=step.tool, unmet=True))
    step.save()
    if approvals.check(step, tool):
        return None
    if not step.run.goes_on:
        return instructions.stop(step.run)
    if step.refused:
        return instructions.raise_again(step)
    return instructions.waiting(step)


def end_due_waits(run: Run) -> None:
    """End those of the agent's own waits whose time has come. A worker sees to its own."""
    for step in run.steps.filter(waiting=True, wake_at__lte=timezone.now(), declared__isnull=False):
        if not run.goes_on:
            return
        if step.is_wait:
            timers.check(step)
            parking.wake(step)
        else:
            approvals.expire(step.approvals.get(status=ApprovalStatus.PENDING), step)

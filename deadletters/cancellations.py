"""An operator stops a run. It becomes a letter once its calls in flight are recorded."""

from django.db import transaction

from deadletters import audit, kinds, wording
from evidence import submissions
from evidence.access import Actor
from evidence.errors import Conflict
from evidence.letters import Failure
from evidence.models import Run, RunStatus, StopReason
from evidence.transitions import runs


class NotRunning(Conflict):
    """There is nothing to cancel."""

    code = "not_running"


@transaction.atomic
def cancel(run_id: str, *, actor: Actor, reason: str) -> Run:
    """Let no further step of this run start."""
    actor.require("cancel runs")
    reason = audit.checked_reason(reason)
    run = submissions.find_run(run_id, lock=True)
    target = f"run {run.run_id}"
    if why_not := obstacle(run):
        raise NotRunning(wording.with_last_entry(why_not, target, {"run.cancel": "cancelled it"}))
    why = f"Cancelled by {actor.name}: {reason}"
    runs.cancel(run, Failure(StopReason.CANCELLED, "cancelled", why))
    audit.record(actor, "run.cancel", target=target, run_id=run.run_id, reason=reason)
    return run


def obstacle(run: Run) -> str:
    """Why this run cannot be cancelled, if it cannot."""
    if run.status == RunStatus.DEAD:
        return f"Run {run.name} has already stopped, and has a letter."
    if run.status != RunStatus.RUNNING:
        return f"Run {run.name} is {run.get_status_display().lower()}."
    if run.cancelling:
        return f"Run {run.name} is already cancelled, and stops once its call has ended."
    if not kinds.KINDS[run.kind].can_be_cancelled:
        return f"{run.name} runs in another system, and can only be stopped there."
    return ""

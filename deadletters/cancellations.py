"""An operator stops a run. It becomes a letter once its calls in flight are recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from django.db import transaction
from django.db.models import QuerySet

from deadletters import audit, kinds, wording
from deadletters.filters import RunFilter
from evidence import submissions
from evidence.access import Actor
from evidence.errors import Conflict, Invalid, NotFound
from evidence.letters import Failure
from evidence.models import Run, RunQuerySet, RunStatus, StopReason
from evidence.transitions import runs

MAX_RUNS = 500  # that one request cancels


class NotRunning(Conflict):
    """There is nothing to cancel."""

    code = "not_running"


@dataclass
class Selection:
    """What a cancellation of several runs would come to."""

    runs: list[Run] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)  # why, by run id
    more: bool = False  # further runs were chosen than one request takes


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


def among(runs: QuerySet[Run]) -> Selection:
    """Which of these runs can be cancelled, the oldest first."""
    oldest = list(runs.defer("input", "result").order_by("pk")[: MAX_RUNS + 1])
    selection = Selection(more=len(oldest) > MAX_RUNS)
    for run in oldest[:MAX_RUNS]:
        if why_not := obstacle(run):
            selection.left_alone[run.run_id] = why_not
        else:
            selection.runs.append(run)
    return selection


def matching(filters: Mapping[str, Any]) -> Selection:
    """The runs in progress that match. No filter at all is an error, never "everything"."""
    if not filters:
        raise Invalid("filter", f"is empty; use {', '.join(RunFilter.base_filters)}")
    chosen = cast(RunQuerySet, RunFilter.select(filters))
    in_progress = chosen.not_reported().filter(status=RunStatus.RUNNING)
    being_stopped = Run.objects.filter(stopping__isnull=False).only("stopping")
    return among(in_progress.exclude(pk__in=[run.pk for run in being_stopped if run.cancelling]))


def cancel_each(run_ids: list[str], *, actor: Actor, reason: str) -> dict[str, str]:
    """Cancel these runs one by one. Returns those that were left alone, each with the reason."""
    actor.require("cancel runs")
    audit.checked_reason(reason)
    left_alone = {}
    for run_id in run_ids:
        try:
            cancel(run_id, actor=actor, reason=reason)
        except (NotRunning, NotFound) as refusal:
            left_alone[run_id] = str(refusal)
    return left_alone

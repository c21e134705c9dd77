"""The processes that serve workflows, and the jobs that they are handed."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Count, Max, Min, Q, QuerySet
from django.db.models.functions import Now

from evidence.config import config
from evidence.guard import instructions
from evidence.guard.messages import WorkRequest
from evidence.models import Run, RunStatus, ServingAgent, Step, StepStatus
from evidence.transitions.statements import execute

OFFERED_FOR = timedelta(seconds=5)  # then another agent is told of the run
FORGOTTEN_AFTER = timedelta(days=7)

_SERVING = """
    INSERT INTO evidence_servingagent (process, name, workflow, seen_at, until)
    SELECT DISTINCT %(process)s::uuid, %(name)s, workflow, now(),
        now() + make_interval(secs => %(seconds)s)
    FROM unnest(%(workflows)s::text[]) workflow ORDER BY workflow
    ON CONFLICT (process, workflow) DO UPDATE SET seen_at = now(), until = excluded.until
"""
_WITH_JOBS = """
    SELECT workflow FROM evidence_run
    WHERE wanted_since IS NOT NULL AND (offered_until IS NULL OR offered_until < now())
    UNION
    SELECT workflow FROM evidence_step step JOIN evidence_run run ON run.id = step.run_id
    WHERE step.status = 'unknown' AND look_up_wanted
"""


def note_serving(request: WorkRequest, *, waits: float) -> None:
    """The agent counts as serving while it waits, and for a lease after that."""
    agent = request.agent
    seconds = waits + config().engine.hold
    execute(
        _SERVING, process=agent.id, name=agent.name, workflows=request.workflows, seconds=seconds
    )


def note_gone(process: UUID, workflows: list[str]) -> None:
    """The agent has hung up."""
    ServingAgent.objects.filter(process=process, workflow__in=workflows).update(until=Now())


def forget_the_long_gone() -> None:
    """Each start of an agent leaves rows behind."""
    ServingAgent.objects.filter(until__lt=Now() - FORGOTTEN_AFTER).delete()


def workflows_with_jobs() -> set[str]:
    """Those for which `take_jobs` would find something now."""
    return {workflow for (workflow,) in execute(_WITH_JOBS)}


def take_jobs(request: WorkRequest) -> list[dict[str, Any]]:
    """Jobs for this agent, which no other is told of for a few seconds."""
    if workflows_with_jobs().isdisjoint(request.workflows) and not request.run_id:
        return []
    with transaction.atomic():
        jobs = [_job_for(run) for run in _take_runs(request)]
        look_ups = _take_look_ups(request, limit=request.limit - len(jobs))
    # The next look-up may wake the app at once. A run is never locked after its steps.
    Run.objects.filter(pk__in=[step.run_id for step in look_ups]).update(woken_at=None)
    return jobs + [_job("lookup", step.run, step) for step in look_ups]


def _take_runs(request: WorkRequest) -> list[Run]:
    wanted = Run.objects.filter(wanted_since__isnull=False, workflow__in=request.workflows)
    if request.run_id:
        wanted = wanted.filter(run_id=request.run_id)
    else:
        wanted = wanted.filter(Q(offered_until=None) | Q(offered_until__lt=Now()))
    locked = wanted.select_for_update(no_key=True, skip_locked=not request.run_id)
    taken = list(locked.defer("input").order_by("wanted_since")[: request.limit])
    Run.objects.filter(pk__in=[run.pk for run in taken]).update(offered_until=Now() + OFFERED_FOR)
    return taken


def _take_look_ups(request: WorkRequest, *, limit: int) -> list[Step]:
    wanted = Step.objects.filter(
        status=StepStatus.UNKNOWN, look_up_wanted=True, run__workflow__in=request.workflows
    )
    if request.run_id:
        wanted = wanted.filter(run__run_id=request.run_id)
    locked = wanted.select_for_update(of=["self"], no_key=True, skip_locked=True)
    taken = list(locked.select_related("run").defer("run__input")[:limit])
    Step.objects.filter(pk__in=[step.pk for step in taken]).update(look_up_wanted=False)
    return taken


def _job_for(run: Run) -> dict[str, Any]:
    if run.status == RunStatus.COMPENSATING:
        return _job("undo", run, run.steps.next_undo())
    return _job("resume", run, None)


def _job(kind: str, run: Run, step: Step | None) -> dict[str, Any]:
    about = None
    if step:
        about = {"tool": step.tool, "payload": step.payload, **instructions.naming(step)}
    return {"kind": kind, "run_id": run.run_id, "workflow": run.workflow, "step": about}


@dataclass
class Presence:
    """How one workflow's agents stand."""

    serving: list[str] = field(default_factory=list)  # the names of the processes
    last_served: datetime | None = None
    held: int = 0  # runs that a process is working on
    waiting: int = 0  # runs that wait for one
    waiting_since: datetime | None = None


def presence(workflow: str) -> Presence:
    """Of one workflow."""
    return _presences(Q(workflow=workflow))[workflow]


def presences() -> dict[str, Presence]:
    """Of each workflow that is served, was lately, or has a run that is held or waits."""
    return dict(sorted(_presences(Q()).items()))


def _presences(only: Q) -> dict[str, Presence]:
    found: dict[str, Presence] = defaultdict(Presence)
    agents = ServingAgent.objects.filter(only)
    for workflow, seen_at in agents.values_list("workflow").annotate(Max("seen_at")):
        found[workflow].last_served = seen_at
    serving = agents.filter(until__gt=Now()).order_by("name")
    for workflow, name in serving.values_list("workflow", "name"):
        found[workflow].serving.append(name)
    held = Run.objects.filter(only, hold__isnull=False, ended_at=None, held_until__gt=Now())
    for workflow, count in _by_workflow(held).annotate(Count("pk")):
        found[workflow].held = count
    wanted = _by_workflow(Run.objects.filter(only, wanted_since__isnull=False))
    for workflow, count, since in wanted.annotate(Count("pk"), Min("wanted_since")):
        found[workflow].waiting = count
        found[workflow].waiting_since = since
    return found


def _by_workflow(runs: QuerySet[Run]) -> QuerySet[Run, Any]:
    return runs.order_by().values_list("workflow")

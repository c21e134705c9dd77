"""Incidents about work that nobody takes up."""

from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import urlencode

from django.db.models import Count, Min
from django.utils import timezone

from dashboard.durations import age, exactly
from dashboard.measures import queue, staffing
from dashboard.notices.incidents.base import Incident, Kind
from deadletters.context import runbooks
from evidence.config import config
from evidence.guard import agents
from evidence.models import Provider, Run
from evidence.providers import paused_workflows

MOST_NAMED = 10


def late_steps(open_keys: set[str], *, failing_providers: list[str]) -> Iterator[Incident]:
    """Waiting that an outage explains begins none. A try that fails again ends none."""
    limit = config().alerts.queue_age
    if Kind.QUEUE.key() in open_keys:
        runs = queue.waiting_or_being_tried()
    else:
        runs = queue.waiting().exclude(its_provider__in=failing_providers)
    runs = runs.filter(waiting_since__lt=timezone.now() - timedelta(seconds=limit))
    late = runs.aggregate(size=Count("pk"), oldest=Min("waiting_since"))
    if late["size"]:
        text = f"For over {exactly(limit)}: {late['size']:,}. The oldest: {age(late['oldest'])}."
        paused = Provider.objects.filter(paused=True, name__in=runs.values("lane")).order_by("name")
        if names := paused.values_list("name", flat=True)[:MOST_NAMED]:
            text += f" Paused: {', '.join(names)}."
        yield Incident(
            key=Kind.QUEUE.key(),
            title="Steps are left waiting",
            text=text,
            path="/measures/queue_age/rows/",
        )


def missing_workers(open_keys: set[str]) -> Iterator[Incident]:
    """One if there is no worker at all, and one if there are too few or the wrong ones."""
    workers = staffing.current()
    patience = config().alerts.worker_silence
    if not workers.alive:
        yield Incident(
            key=Kind.WORKERS.key(),
            title="No worker is running",
            text="No step is taken until one starts.",
            path="/",
            patience=patience,
        )
        if Kind.SOME_WORKERS.key() not in open_keys:
            return
    if lines := _shortages(workers):
        yield Incident(
            key=Kind.SOME_WORKERS.key(),
            title="A worker is missing",
            text="\n".join(lines),
            path="/",
            newest=len(workers.silent) + len(workers.unserved),
            patience=patience,
        )


def missing_agents() -> Iterator[Incident]:
    """One for each workflow with replays, undos or interrupted runs that no agent takes up."""
    limit = config().alerts.agent_wait
    since = timezone.now() - timedelta(seconds=limit)
    by_workflow = Run.objects.filter(wanted_since__lt=since, test=False).values_list("workflow")
    for workflow, count, oldest in by_workflow.annotate(Count("pk"), Min("wanted_since")):
        served = "No process serves this workflow."
        if workflow in paused_workflows():
            served = "The workflow is paused."
        elif agents.presence(workflow).serving:
            served = "A process serves this workflow, but has not taken them up."
        yield Incident(
            key=Kind.AGENT.key(workflow),
            title=f"Runs of {workflow} wait for an agent",
            text=f"For over {exactly(limit)}: {count:,}. The oldest: {age(oldest)}. {served}",
            path=f"/runs/?{urlencode({'workflow': workflow, 'wants_agent': 'yes'})}",
            runbooks=runbooks.of_workflow(workflow),
            newest=count,
        )


def _shortages(workers: staffing.Staffing) -> list[str]:
    lines = [
        f"The {worker.name} has been silent for {age(worker.seen_at)}."
        for worker in workers.silent[:MOST_NAMED]
    ]
    lines += [
        f"No worker takes the {work.what} {work.name}. Runs that wait for one: {work.waiting:,}."
        for work in workers.unserved[:MOST_NAMED]
    ]
    return lines

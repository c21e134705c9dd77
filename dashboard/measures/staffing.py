"""Which workers are alive, which have died, and which work none of the live ones takes."""

from collections import Counter
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Count

from dashboard.measures import queue
from deadletters import audit
from evidence import heartbeats, lanes, teams
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.models import Heartbeat
from evidence.teams import tools as team_tools


@dataclass(frozen=True, kw_only=True)
class Unserved:
    """A tool or a workflow that lacks a worker."""

    what: str  # "tool" or "workflow"
    name: str
    waiting: int  # runs


@dataclass(frozen=True, kw_only=True)
class Staffing:
    """The workers, as the overview and the alerts tell of them."""

    alive: list[Heartbeat]
    silent: list[Heartbeat]  # they did not sign off, and none has taken their place
    unserved: list[Unserved]


def current() -> Staffing:
    """How things stand now."""
    alive = list(heartbeats.alive("worker"))
    silent = list(heartbeats.silent("worker").order_by("-seen_at"))
    return Staffing(alive=alive, silent=silent, unserved=_unserved(alive))


@transaction.atomic
def forget(name: str, *, actor: Actor) -> None:
    """A person says that this silent worker is not meant to come back."""
    actor.require("settle letters")
    teams.require_everything("forget a worker")
    removed, _ = heartbeats.silent("worker").filter(name=name).delete()
    if removed:
        audit.record(actor, "worker.forget", target="workers", name=name)


def _unserved(workers: list[Heartbeat]) -> list[Unserved]:
    if any(worker.tools is None and worker.workflows is None for worker in workers):
        return []
    own = team_tools.within_reach()
    tools = {name: tool for name, tool in own.items() if catalog().workers_call(name)}
    tool_of_lane = {lanes.of_tool(tool): name for name, tool in tools.items()}
    by_tool = Counter({name: 0 for name in tools if not any(w.calls(name) for w in workers)})
    by_workflow: Counter[str] = Counter()
    for workflow, lane, count in (
        queue.waiting().values_list("workflow", "lane").annotate(Count("pk"))
    ):
        takers = [worker for worker in workers if worker.takes(workflow)]
        tool = tool_of_lane.get(lane)
        if not takers:
            by_workflow[workflow] += count
        elif tool and not any(worker.calls(tool) for worker in takers):
            by_tool[tool] += count
    return _listed("workflow", by_workflow) + _listed("tool", by_tool)


def _listed(what: str, waiting: Counter[str]) -> list[Unserved]:
    return [Unserved(what=what, name=name, waiting=count) for name, count in waiting.most_common()]

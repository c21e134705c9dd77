"""The tables of runs, their steps and their evidence."""

from evidence.models.agents import Divergence, DivergenceVerdict, ServingAgent
from evidence.models.runs import IN_PROGRESS, LIVE, RemovedRun, Run, RunKind, RunStatus, StopReason
from evidence.models.shared import Heartbeat, Provider
from evidence.models.steps import Attempt, Event, EventKind, Step, StepStatus

__all__ = [
    "IN_PROGRESS",
    "LIVE",
    "Attempt",
    "Divergence",
    "DivergenceVerdict",
    "Event",
    "EventKind",
    "Heartbeat",
    "Provider",
    "RemovedRun",
    "Run",
    "RunKind",
    "RunStatus",
    "ServingAgent",
    "Step",
    "StepStatus",
    "StopReason",
]

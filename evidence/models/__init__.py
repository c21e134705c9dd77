"""The tables of runs, their steps and their evidence."""

from evidence.models.agents import Divergence, DivergenceVerdict, ServingAgent
from evidence.models.runs import (
    IN_PROGRESS,
    LIVE,
    SAID_NO,
    WAITING,
    Erased,
    RemovedRun,
    Run,
    RunKind,
    RunQuerySet,
    RunStatus,
    StopReason,
)
from evidence.models.shared import Heartbeat, Provider
from evidence.models.steps import Attempt, Event, EventKind, Step, StepStatus
from evidence.models.waits import Approval, ApprovalStatus, Signal

__all__ = [
    "IN_PROGRESS",
    "LIVE",
    "SAID_NO",
    "WAITING",
    "Approval",
    "ApprovalStatus",
    "Attempt",
    "Divergence",
    "DivergenceVerdict",
    "Erased",
    "Event",
    "EventKind",
    "Heartbeat",
    "Provider",
    "RemovedRun",
    "Run",
    "RunKind",
    "RunQuerySet",
    "RunStatus",
    "ServingAgent",
    "Signal",
    "Step",
    "StepStatus",
    "StopReason",
]

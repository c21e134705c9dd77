"""The tables of letters, batches, rules and the audit log."""

from deadletters.models.audit import AuditEntry
from deadletters.models.batches import (
    UNENDED,
    Batch,
    BatchAction,
    BatchItem,
    BatchStatus,
    Condition,
    Ending,
    ItemState,
    Rule,
)
from deadletters.models.letters import OPEN, Cause, Letter, LetterStatus, Note, Stage
from deadletters.models.progress import ProgressStatus, TaskProgress
from deadletters.models.queues import Drain, QueueMessage
from deadletters.models.spending import CallOutcome, ModelCall, Spent

__all__ = [
    "OPEN",
    "UNENDED",
    "AuditEntry",
    "Batch",
    "BatchAction",
    "BatchItem",
    "BatchStatus",
    "CallOutcome",
    "Cause",
    "Condition",
    "Drain",
    "Ending",
    "ItemState",
    "Letter",
    "LetterStatus",
    "ModelCall",
    "Note",
    "ProgressStatus",
    "QueueMessage",
    "Rule",
    "Spent",
    "Stage",
    "TaskProgress",
]

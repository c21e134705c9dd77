"""Receipts from a holder that had lost its lease, or from a call past its time limit."""

from evidence.models import EventKind, Step
from evidence.receipts import Outcome, Receipt
from evidence.reconciliation import events


def record(step: Step, attempt: int, receipt: Receipt) -> None:
    """Keep a late receipt as evidence. It never overwrites a newer decision."""
    recorded = step.evidence.filter(number=attempt, outcome=receipt.outcome, code=receipt.code)
    if recorded.exists():  # only the commit's answer was lost
        return
    # A timeout must not take the place of the real result, which may still follow it.
    external_id = ""
    if receipt.outcome != Outcome.UNKNOWN:
        external_id = events.attempt_id(step, attempt)
    events.add(step, events.of_receipt(step, EventKind.LATE_RESULT, receipt, external_id))

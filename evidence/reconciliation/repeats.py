"""A provider that answers a call from its store of keys shows that an earlier one was applied."""

from dataclasses import replace

from evidence.models import EventKind, Step
from evidence.receipts import Receipt
from evidence.reconciliation import events

_WORDS = "The resend was answered as a repeat: the earlier call had happened, and this one did not."


def record(step: Step, receipt: Receipt) -> None:
    """Keep such an answer as evidence, if a person had given a verdict on the earlier call."""
    if receipt.is_repeat and step.events.filter(kind=EventKind.VERDICT).exists():
        worded = replace(receipt, message=_WORDS)
        external_id = f"repeat {step.pk}.{step.attempts}"
        events.add(step, events.of_receipt(step, EventKind.REPEAT, worded, external_id))

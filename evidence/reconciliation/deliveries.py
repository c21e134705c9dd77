"""A provider's delivery events, which may come twice, out of order or before our receipt."""

import re
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from evidence.masking import safe_text
from evidence.models import Event, EventKind, Step
from evidence.receipts import Outcome
from evidence.reconciliation import events
from evidence.values import storable_text

UNMATCHED_FOR = timedelta(hours=1)  # how long an event waits for the receipt that names it


def record(
    *,
    provider: str,
    kind: EventKind,
    external_id: str,
    outcome: Outcome = Outcome.ACCEPTED,
    reference: str = "",
    provider_message_id: str = "",
    message: str = "",
    at: datetime | None = None,
    result: Any = None,
) -> None:
    """Store an event with its step: by `reference` if that came back, or by the provider's id.

    `outcome` is what it shows. If that the mail was sent, `result` becomes the step's result.
    """
    event = Event(
        kind=kind,
        source=provider,
        external_id=storable_text(external_id, 256),
        at=at or timezone.now(),
        outcome=outcome,
        message=safe_text(message, 2000),
        provider_message_id=storable_text(provider_message_id, 256),
        result=result,
    )
    step = referred_to(reference, provider=provider) or _sent_as(event)
    if step:
        events.add(step, event)
    elif event.provider_message_id:
        Event.objects.bulk_create([event], ignore_conflicts=True)


def unmatched() -> QuerySet[Event]:
    """The recent events that have found no step yet."""
    return Event.objects.filter(step=None, at__gt=timezone.now() - UNMATCHED_FOR)


def match_early_events() -> None:
    """Give their steps to the events that came before our receipt."""
    for event in unmatched():
        if step := _sent_as(event):
            Event.objects.filter(pk=event.pk).update(step=step)


def referred_to(reference: str, **narrowed: str) -> Step | None:
    """The step with this `Step.reference`, among those whose fields are as `narrowed`."""
    run_pk = re.match(r"[0-9]{1,18}(?=-)", reference)
    if run_pk is None:
        return None
    candidates = Step.objects.filter(run=int(run_pk[0]), **narrowed).select_related("run")
    for step in candidates.only("idempotency_key", "run__created_at"):
        if step.reference == reference:
            return step
    return None


def _sent_as(event: Event) -> Step | None:
    sent = Step.objects.exclude(provider_message_id="").filter(provider=event.source)
    return sent.filter(provider_message_id=event.provider_message_id).first()

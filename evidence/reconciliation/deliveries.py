"""A provider's delivery events, which may come twice, out of order or before our receipt."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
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


def events_of(steps: Collection[Step]) -> QuerySet[Event]:
    """These steps' events, and any that came before their receipts. Give them to `by_step`."""
    message_ids = [step.provider_message_id for step in steps if step.provider_message_id]
    early = Q(step=None, provider_message_id__in=message_ids)
    return Event.objects.filter(Q(step__among=[step.pk for step in steps]) | early)


def by_step(steps: Collection[Step], found: Iterable[Event]) -> dict[int, list[Event]]:
    """These events under their steps' ids. An early one is known by its provider's id."""
    by_message = defaultdict(list)
    for step in steps:
        by_message[step.provider, step.provider_message_id].append(step.pk)

    sorted_out: dict[int, list[Event]] = {step.pk: [] for step in steps}
    for event in found:
        if event.step_id:
            sorted_out[event.step_id].append(event)
        else:
            for pk in by_message[event.source, event.provider_message_id]:
                sorted_out[pk].append(event)
    return sorted_out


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

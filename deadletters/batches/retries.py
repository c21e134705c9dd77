"""Tries a running batch's failed calls again sooner than their backoff would.

A wave waits for its outcomes, and a mail's backoff grows to an hour. Without these extra tries, a
batch would stand still for that long after its provider had come back.
"""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Subquery
from django.utils import timezone

from deadletters.models import BatchItem, BatchStatus, ItemState
from evidence import policy
from evidence.catalog import catalog
from evidence.models import Attempt, Provider, Run, Step, StepStatus
from evidence.transitions import steps

EVERY = timedelta(seconds=30)


def backing_off(items: Any) -> list[Attempt]:
    """The last attempts of the steps that these items' runs are waiting to try again."""
    in_progress = items.filter(state=ItemState.STARTED).values("letter__run")
    by_workers = Step.objects.current().filter(declared=None)
    waiting = by_workers.filter(
        run__in=in_progress, status=StepStatus.RETRYABLE, run__lease=None, run__lane=""
    )
    last = Attempt.objects.filter(step=OuterRef("pk")).order_by("-number").values("pk")[:1]
    attempts = Attempt.objects.filter(pk__in=waiting.values(last=Subquery(last)))
    light = attempts.select_related("step__run").defer(
        "reply", "step__payload", "step__result", "step__run__input"
    )
    return list(light.filter(step__run__due_at__gt=timezone.now()).order_by("ended_at"))


def earliest_try(attempt: Attempt) -> datetime:
    """When a batch may try the step again. A provider's Retry-After is honoured."""
    assert attempt.ended_at is not None
    asked_for = timedelta(seconds=(attempt.detail or {}).get("retry_after", 0))
    return attempt.ended_at + max(EVERY, asked_for)


def bring_forward() -> None:
    """Test each failing provider with one step, and wake all the steps of one that answers."""
    by_provider = defaultdict(list)
    for attempt in backing_off(BatchItem.objects.filter(batch__status=BatchStatus.RUNNING)):
        by_provider[attempt.step.provider].append(attempt)
    providers = Provider.objects.in_bulk(by_provider)
    for name, attempts in by_provider.items():
        for attempt in _worth_trying(providers.get(name) or Provider(name), attempts):
            _try_now(attempt.step)


def _worth_trying(provider: Provider, oldest_first: list[Attempt]) -> list[Attempt]:
    now = timezone.now()
    if provider.paused or provider.is_barred(now):
        return []
    rested = [attempt for attempt in oldest_first if earliest_try(attempt) <= now]
    if not provider.failures:
        return rested
    tested_lately = any(attempt.started_at > now - EVERY for attempt in oldest_first)
    if tested_lately:
        return []
    return rested[:1]


@transaction.atomic
def _try_now(step: Step) -> None:
    """The try is an extra one for as long as the tool's own tries would have lasted."""
    unchanged = Run.objects.filter(pk=step.run_id, lease=None, due_at=step.run.due_at)
    run = unchanged.select_for_update(skip_locked=True, no_key=True).only("waiting_since").first()
    tool = catalog().tool_of(step)
    if run is None or run.waiting_since is None or tool is None:
        return
    is_extra = timezone.now() < run.waiting_since + policy.patience(tool)
    steps.retry_now(step, extra=is_extra)

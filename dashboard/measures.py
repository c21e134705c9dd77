"""Rolls what the engine does into one row a minute, for the charts."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import Count, Max, Min, Q
from django.db.models.functions import TruncMinute
from django.utils import timezone

from dashboard.models import Rollup
from evidence.models import Attempt, Run

CELL = ["measure", "minute", "workflow", "provider"]


def roll_up() -> None:
    now = timezone.now()
    cells = [_queue_age(now), *_retry_rate(now)]
    figures = ["count", "total", "peak", "sample_data"]
    Rollup.objects.bulk_create(
        cells, update_conflicts=True, unique_fields=CELL, update_fields=figures
    )


def queue() -> dict[str, Any]:
    """The runs that wait for a worker, a retry or a provider: how many, and since when."""
    waiting = Run.objects.filter(due_at__isnull=False, lease=None, waiting_since__isnull=False)
    return waiting.aggregate(count=Count("pk"), oldest=Min("waiting_since"))


def _queue_age(now: datetime) -> Rollup:
    key = {"measure": "queue_age", "minute": now.replace(second=0, microsecond=0)}
    cell = Rollup.objects.filter(**key, sample_data=False).first() or Rollup(
        count=0, total=0, peak=0
    )
    age = max((now - (queue()["oldest"] or now)).total_seconds(), 0)
    return Rollup(**key, count=cell.count + 1, total=cell.total + age, peak=max(cell.peak, age))


def _retry_rate(now: datetime) -> list[Rollup]:
    """Counted again from the last minute rolled up, so a pause in the scheduler loses nothing."""
    rolled = Rollup.objects.filter(measure="retry_rate", sample_data=False)
    last = rolled.aggregate(last=Max("minute"))["last"] or now - timedelta(days=1)
    since = last.replace(second=0, microsecond=0) - timedelta(minutes=1)
    minutes = (
        Attempt.objects.filter(started_at__gte=since)
        .order_by()
        .values_list(TruncMinute("started_at", tzinfo=UTC), "step__run__workflow", "step__provider")
    )
    counted = minutes.annotate(calls=Count("pk"), retries=Count("pk", filter=Q(retry=True)))
    return [
        Rollup(
            **dict(zip(CELL, ["retry_rate", *cell], strict=True)),
            count=calls,
            total=retries,
            peak=min(retries, 1),
        )
        for *cell, calls, retries in counted
    ]

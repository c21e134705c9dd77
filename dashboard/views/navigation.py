"""The counts beside the links in every page's navigation."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.db.models import Count
from django.http import HttpRequest

from dashboard.counts import count_up_to
from dashboard.measures import unanswered
from deadletters import tallies
from deadletters.models import Batch, BatchStatus

MOST_APPROVALS = 99  # every page counts so many


def waiting_counts(request: HttpRequest) -> dict[str, Callable[[], dict[str, Any]]]:
    """A context processor. It counts only when a template asks, and then once."""

    @cache
    def counts() -> dict[str, Any]:
        needs_a_person = [BatchStatus.AWAITING_APPROVAL, BatchStatus.HALTED]
        by_status = Batch.objects.filter(status__in=needs_a_person).values_list("status")
        batches = dict(by_status.annotate(Count("pk")))
        requests = batches.get(BatchStatus.AWAITING_APPROVAL, 0)
        return {
            "letters": tallies.total().letters,
            "batches": sum(batches.values()),
            "approvals": count_up_to(MOST_APPROVALS, unanswered.oldest_first(), besides=requests),
        }

    return {"waiting": counts}

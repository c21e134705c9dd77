"""The counts beside the links in every page's navigation."""

from collections.abc import Callable
from functools import cache

from django.http import HttpRequest

from deadletters.models import Batch, BatchStatus, Letter, LetterStatus


def waiting_counts(request: HttpRequest) -> dict[str, Callable[[], dict[str, int]]]:
    """A context processor. It counts only when a template asks, and then once."""

    @cache
    def counts() -> dict[str, int]:
        needs_a_person = [BatchStatus.AWAITING_APPROVAL, BatchStatus.HALTED]
        return {
            "letters": Letter.objects.filter(status=LetterStatus.PENDING_REVIEW).count(),
            "batches": Batch.objects.filter(status__in=needs_a_person).count(),
        }

    return {"waiting": counts}

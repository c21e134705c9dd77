"""A queue reports no success, so a wave waits to see whether its replays die again.

The wait is over once the dead-letter queue has been found empty, `watch_for` after the replay.
Silence from a queue that nobody reads proves nothing.
"""

from datetime import timedelta

from django.db.models import Q, QuerySet

from deadletters.models import Batch, BatchItem, Drain, ItemState
from evidence.catalog import catalog
from evidence.models import RunStatus


def watched() -> Q:
    """The items for whose runs, once handed back, that wait is not over."""
    sources = catalog().queue_sources()
    drains = Drain.objects.in_bulk([source.name for source in sources])
    items = Q(pk__in=[])
    for source in sources:
        its_items = Q(letter__run__source=source.name)
        drain = drains.get(source.name)
        if drain and drain.emptied_at:
            watched_from = drain.emptied_at - timedelta(seconds=source.watch_for)
            its_items &= Q(letter__run__ended_at__gt=watched_from)
        items |= its_items
    return items


def items_of(batch: Batch) -> QuerySet[BatchItem]:
    """Those of a batch that wait for nothing else."""
    started = batch.items.filter(state=ItemState.STARTED)
    return started.filter(watched(), letter__run__status=RunStatus.HANDED_BACK)

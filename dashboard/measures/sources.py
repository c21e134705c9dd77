"""How each source is doing. Its page, its alert and its metrics all read it from here."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from deadletters.models import Drain
from evidence import providers, teams
from evidence.catalog import catalog
from evidence.tools.sources.queues import QueueSource

STALE_AFTER = timedelta(seconds=30)  # a drainer reads its queue every few seconds


@dataclass(frozen=True)
class QueueState:
    """A source with a dead-letter queue, and what its drainers have noted."""

    source: QueueSource
    drain: Drain
    paused: bool

    @property
    def failing(self) -> bool:
        """Whether its latest try failed."""
        return self.drain.failing_since is not None

    @property
    def is_read(self) -> bool:
        """Whether it is being drained, so that its depth is known."""
        read_at = self.drain.read_at
        if self.failing or self.paused or read_at is None:
            return False
        return timezone.now() - read_at < STALE_AFTER

    @property
    def depth(self) -> int:
        """How many messages were in the queue when it was last read."""
        return self.drain.depth + self.drain.too_large

    @property
    def errors(self) -> list[dict[str, Any]]:
        """The latest first."""
        return [
            error | {name: datetime.fromisoformat(error[name]) for name in ("first_at", "last_at")}
            for error in self.drain.errors
        ]


def queues() -> list[QueueState]:
    """One for each source with a dead-letter queue, among those within reach."""
    within_reach = teams.configured_sources()
    sources = [source for source in catalog().queue_sources() if source.name in within_reach]
    if not sources:
        return []
    drains = Drain.objects.in_bulk()
    paused = providers.paused_names()
    return [
        QueueState(source, drains.get(source.name, Drain()), source.provider in paused)
        for source in sources
    ]

"""Frees the runs that queue for a provider, a tool or code that no worker has any more."""

import logging
import time

from evidence import heartbeats, lanes
from evidence.models import Run

logger = logging.getLogger(__name__)

EVERY = 3  # seconds, as is the next
PATIENCE = 15  # for a worker that is only restarting


class StrandedLanes:
    """A freed run goes on under its tool's new provider, or stops with a letter that says why."""

    def __init__(self) -> None:
        self._known_here = lanes.known_here()
        self._stranded_since: dict[str, float] = {}
        self._look_at = 0.0

    def look(self) -> None:
        """Call it at will: it acts only when that is due."""
        now = time.monotonic()
        if now < self._look_at:
            return
        self._look_at = now + EVERY
        earlier = self._stranded_since
        self._stranded_since = {lane: earlier.get(lane, now) for lane in self._stranded()}
        for lane, since in self._stranded_since.items():
            if now - since >= PATIENCE:
                freed = lanes.release(Run.objects.filter(lane=lane))
                logger.warning("No worker has %s any more. Runs that waited: %s.", lane, freed)

    def _stranded(self) -> set[str]:
        queueing = [lane for lane in lanes.occupied() if not lane.startswith(lanes.WORKFLOW_PREFIX)]
        unknown = set(queueing) - self._known_here
        if not unknown:
            return unknown
        return unknown - heartbeats.known_to_workers()

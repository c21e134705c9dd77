"""A dead-letter queue that is not drained hides its failures from everyone."""

from collections.abc import Iterator

from dashboard.durations import age
from dashboard.measures import sources
from dashboard.measures.sources import QueueState
from dashboard.notices.incidents.base import Incident, Kind
from evidence import heartbeats
from evidence.config import config

PATIENCE = 10  # seconds for which a source may fail, as while its broker restarts


def undrained(open_keys: set[str]) -> Iterator[Incident]:
    """Neither a pause nor the lack of any worker begins one. Only a drain that works ends one."""
    for state in sources.queues():
        name = state.source.name
        key = Kind.SOURCE.key(name)
        if state.is_read or (key not in open_keys and _is_explained(state)):
            continue
        yield Incident(
            key=key,
            title=f"The dead letters of {name} are not being drained",
            text=f"{_why(state)} {_last_read(state)}",
            path=f"/sources/{name}/",
            patience=PATIENCE if state.failing else config().alerts.worker_silence,
            quiet=state.paused,
        )


def _is_explained(state: QueueState) -> bool:
    return state.paused or not (state.failing or heartbeats.presence("worker").alive)


def _why(state: QueueState) -> str:
    if state.paused:
        return "It is paused, and whether it works again is not known."
    if state.failing:
        return f"Its latest error: {state.errors[0]['message'].rstrip('.')}."
    return "No worker reads it."


def _last_read(state: QueueState) -> str:
    queue = state.source.dead_letter_queue
    if state.drain.read_at is None:
        return f"{queue} has never been read."
    return f"{queue} was last read {age(state.drain.read_at)} ago."

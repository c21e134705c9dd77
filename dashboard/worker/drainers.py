"""A thread in each worker for each dead-letter queue that it may drain."""

import threading

from dashboard.worker.options import own_tools
from deadletters.outside.draining import Drainer
from evidence.catalog import catalog
from evidence.tools.sources.base import PREFIX

SECONDS_TO_FINISH = 5  # a batch that is cut off comes again, and may be flagged as a copy

_running: dict[Drainer, threading.Thread] = {}


def start() -> None:
    """A worker that is limited to some tools drains only the sources among them."""
    tools = own_tools()
    for source in catalog().queue_sources():
        if tools is None or PREFIX + source.name in tools:
            drainer = Drainer(source)
            _running[drainer] = threading.Thread(target=drainer.keep_draining, daemon=True)
            _running[drainer].start()


def stop() -> None:
    """Let each finish the batch that it is at."""
    for drainer in _running:
        drainer.stopping.set()
    for thread in _running.values():
        thread.join(SECONDS_TO_FINISH)

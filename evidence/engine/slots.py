"""How one worker's slots are shared out among providers."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from evidence import lanes, leftovers
from evidence.catalog import catalog


class Slots:
    """Keeps a hanging provider from taking all of a worker's slots."""

    def __init__(self, count: int, tools: list[str] | None = None) -> None:
        self._count = count
        self._tools = tools
        self._known = lanes.known_here()
        self._in_use: Counter[str] = Counter()
        self._lock = threading.RLock()

    def may_call(self, tool: str) -> bool:
        """Whether this worker calls that tool at all."""
        return self._tools is None or tool in self._tools

    def serves(self, lane: str) -> bool:
        """Whether this worker could make the calls that queue in that lane."""
        if lane.startswith(lanes.CODE_PREFIX):
            return lane in self._known
        if lane.startswith(lanes.TOOL_PREFIX) and lane not in self._known:
            return False
        if self._tools is None or lane.startswith(lanes.WORKFLOW_PREFIX):
            return True
        tools = [tool for name, tool in catalog().tools.items() if self.may_call(name)]
        return any(lane in (lanes.of_provider(tool), lanes.of_tool(tool)) for tool in tools)

    def room(self, provider: str) -> int:
        """A provider may hold three quarters of what the others leave.

        A call that is left behind keeps its slot, so that threads cannot pile up."""
        with self._lock:
            own = self._in_use[provider]
            others = self._in_use.total() - own
        for call in leftovers.of(leftovers.Kind.CALL):
            if call.name == provider:
                own += 1
            else:
                others += 1
        most = self._count - others
        if len(catalog().providers) != 1:
            most = most * 3 // 4
        return max(most, 1) - own

    @contextmanager
    def take(self, provider: str) -> Iterator[bool]:
        """Hold a slot for one call. Yields False if the provider has no room."""
        with self._lock:
            granted = self.room(provider) > 0
            if granted:
                self._in_use[provider] += 1
        try:
            yield granted
        finally:
            if granted:
                with self._lock:
                    self._in_use[provider] -= 1

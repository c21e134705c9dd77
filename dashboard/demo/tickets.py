"""The queue from which the demo's guarded agent takes its tickets."""

import random
import time
from collections import deque
from typing import Any

DIES = "dies in the middle of the charge"
INTERRUPTED = "is interrupted after the mail"
CUSTOMERS = ["Rosa Lindqvist", "Samir Okafor", "Tove Marchetti", "Umar Novak", "Vera Tanaka"]
SEAT = 1200  # cents
EVERY = 30  # seconds between two tickets that go well


class Tickets:
    """Each is handed out once, with what is to befall the agent that works on it."""

    def __init__(self) -> None:
        self._mishaps: deque[str] = deque()
        self._next_at = time.monotonic() + EVERY

    def add_trouble(self) -> None:
        """Have the next tickets go wrong."""
        self._mishaps.extend([DIES, INTERRUPTED])

    def take(self) -> dict[str, Any]:
        """The next `ticket` and its `mishap`, or nothing."""
        if self._mishaps:
            return {"ticket": _ticket(), "mishap": self._mishaps.popleft()}
        if time.monotonic() < self._next_at:
            return {}
        self._next_at = time.monotonic() + EVERY
        return {"ticket": _ticket(), "mishap": None}


def _ticket() -> dict[str, Any]:
    name = random.choice(CUSTOMERS)
    return {
        "number": random.randrange(10_000_000, 100_000_000),
        "name": name,
        "email": f"{name.lower().replace(' ', '.')}@example.com",
        "seats": random.randint(2, 6),
    }

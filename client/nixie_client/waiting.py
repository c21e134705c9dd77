"""Calls that wait for an approval, a time or a signal, and when their run stops blocking."""

import math
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from nixie_client.errors import Waiting

if TYPE_CHECKING:
    from nixie_client.calls import StepCall

Seconds = float | timedelta

SLEEP = "nixie.sleep"
WAIT_FOR = "nixie.wait_for"

YEAR = 365 * 86400
BRIEFLY = 1  # seconds for which a served run blocks, unless its app says otherwise
LONGEST_NAME = 128  # of a signal
WORDS = {"approval": "a person's approval", "time": "the end of a sleep", "signal": "a signal"}


class Patience:
    """A run is left once it has done nothing but wait for `block_for` seconds.

    So no call is ever cut short, and none is put off because one beside it waits. The run's lock
    guards all of this.
    """

    def __init__(self, block_for: float) -> None:
        self.block_for = block_for
        self._waits: dict[StepCall, tuple[str, str]] = {}  # its step, and what it waits for
        self._active_at = time.monotonic()

    def begin_wait(self, call: "StepCall", step_id: str, waits_for: str) -> None:
        """Nixie has said that the call waits."""
        if call not in self._waits:
            self._active_at = time.monotonic()
        self._waits[call] = (step_id, waits_for)

    def end_wait(self, call: "StepCall") -> None:
        """The call goes on, or is over."""
        self._waits.pop(call, None)
        self._active_at = time.monotonic()

    def seconds_left(self, in_flight: Iterable["StepCall"]) -> float:
        """For how long the run blocks at least."""
        now = time.monotonic()
        if any(call not in self._waits and not call.is_overdue(now) for call in in_flight):
            return max(self.block_for, BRIEFLY)
        return max(self._active_at + self.block_for - now, 0)

    def waits(self) -> dict[str, str]:
        """What each step waits for, by its id."""
        return dict(self._waits.values())


def leaving(run_id: str, waits: dict[str, str]) -> Waiting:
    """A new exception that says what the run waits for."""
    causes = [f"{WORDS.get(cause, cause)} ({step_id})" for step_id, cause in waits.items()]
    message = f"Run {run_id} waits for {' and '.join(causes)}. It goes on when it is resumed."
    return Waiting(message, waits)


def as_block_for(value: Seconds | None) -> float:
    """The setting in seconds. None is for as long as it takes."""
    if value is None:
        return math.inf
    return as_seconds("block_for", value)


def as_seconds(what: str, value: Seconds) -> float:
    """The length of a wait, or a ValueError."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= YEAR:
        raise ValueError(f"{what} is a number of seconds, from 0 up to a year: {value!r}")
    return value


def sleep_payload(seconds: Seconds) -> dict[str, object]:
    """That of the tool `nixie.sleep`."""
    return {"seconds": as_seconds("A sleep", seconds)}


def wait_for_payload(name: str, timeout: Seconds | None) -> dict[str, object]:
    """That of the tool `nixie.wait_for`."""
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME:
        raise ValueError(f"A signal's name is text of 1 to {LONGEST_NAME} characters: {name!r}")
    if timeout is not None:
        timeout = as_seconds("timeout", timeout)
    return {"name": name, "timeout": timeout}

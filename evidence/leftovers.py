"""The threads of this process that are past their time limit.

Python cannot end a thread, so they are left behind and counted. Only a new process is rid of them.
"""

import time
from dataclasses import dataclass, field
from enum import StrEnum


class Kind(StrEnum):
    """What such a thread is doing."""

    CALL = "call"
    QUESTION = "question"  # a look-up, or a message that wakes an app
    CODE = "code"


@dataclass(frozen=True, eq=False)
class Leftover:
    """One such thread."""

    kind: Kind
    name: str  # of the provider, or of the workflow
    key: str = ""  # of a call
    since: float = field(default_factory=time.monotonic)


_all: set[Leftover] = set()


def add(kind: Kind, name: str, *, key: str = "") -> Leftover:
    """Note a thread that is being left behind."""
    leftover = Leftover(kind, name, key)
    _all.add(leftover)
    return leftover


def remove(leftover: Leftover) -> None:
    """Its work has ended after all."""
    _all.discard(leftover)


def of(kind: Kind) -> list[Leftover]:
    """Those of one kind."""
    return [leftover for leftover in _all.copy() if leftover.kind == kind]


def older_than(seconds: float) -> list[Leftover]:
    """Those that have been past their limit for so long."""
    before = time.monotonic() - seconds
    return [leftover for leftover in _all.copy() if leftover.since <= before]

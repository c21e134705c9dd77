"""A time limit for the patterns in a JSON Schema.

jsonschema matches with `re`, which can backtrack for years and lets no other thread run meanwhile.
The `regex` library reads the same patterns, has a time limit, and lets go of the interpreter.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import regex
from jsonschema import _keywords, _legacy_keywords, _utils

LIMIT = 1.0  # processor seconds, for all the slow matches in one value
QUICK = 0.001  # a match as quick as this keeps the interpreter, as taking it back costs more

# An escape, or a brace that begins no count. To `regex`, the one in "/{id}" would mean more.
_ESCAPE_OR_BRACE = re.compile(r"\\N\{[^}]*\}|\\.|\{(?!\d+\}|\d*,\d*\})", re.DOTALL)

_seconds_left: ContextVar[float | None] = ContextVar("seconds_left", default=None)


@contextmanager
def time_limit() -> Iterator[None]:
    """Inside, a validation whose patterns take too long raises a ValueError."""
    token = _seconds_left.set(LIMIT)
    try:
        yield
    finally:
        _seconds_left.reset(token)


class _Matcher:
    """Stands for `re` inside jsonschema. For its other users in this process, it is `re`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(re, name)

    def search(self, pattern: str, text: str) -> object:
        seconds = _seconds_left.get()
        if seconds is None:
            return re.search(pattern, text)
        with suppress(TimeoutError):
            return _compiled(pattern).search(text, timeout=QUICK, concurrent=False)
        began = time.thread_time()
        try:
            return _compiled(pattern).search(text, timeout=max(seconds, 0), concurrent=True)
        except (TimeoutError, MemoryError):
            raise ValueError(
                f"The pattern {pattern!r} took over {LIMIT:g} s to match. Simplify the pattern."
            ) from None
        finally:
            _seconds_left.set(seconds - (time.thread_time() - began))


@lru_cache(maxsize=1000)
def _compiled(pattern: str) -> Any:
    return regex.compile(_ESCAPE_OR_BRACE.sub(_with_plain_brace, pattern))


def _with_plain_brace(match: re.Match[str]) -> str:
    if match[0] == "{":
        return r"\{"
    return match[0]


# jsonschema has no setting for this. New keywords would not do: it also matches outside them, and
# goes back to its own wherever a schema has "$schema". The tests try each way to a pattern.
for _module in (_keywords, _legacy_keywords, _utils):
    vars(_module)["re"] = _Matcher()

"""A run's metadata: a few short strings, by which people and other tools know the run.

It is no part of what the run was asked to do, so other metadata never makes it another run.
"""

import re
import sys
from typing import Annotated, Any
from uuid import UUID

from pydantic import BeforeValidator

from evidence.values import storable_text

MAX_NAMES = 20
LONGEST_NAME = 64
LONGEST_VALUE = 256
NAME = rf"[A-Za-z][A-Za-z0-9_.-]{{0,{LONGEST_NAME - 1}}}"
NAME_RULE = f"a name is a letter, then letters, digits, _, - or ., and {LONGEST_NAME} at most"

TRACE_ID = "trace_id"
RESUMED_TRACE_ID = "resumed_trace_id"
# These are added unasked, so they never count towards the limit.
_TRACE_NAMES = {TRACE_ID, RESUMED_TRACE_ID}


def is_name(text: object) -> bool:
    """Whether a value may be kept under it."""
    return isinstance(text, str) and re.fullmatch(NAME, text) is not None


def _checked(given: Any) -> dict[str, str]:
    """Names without a value are left out."""
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise ValueError("must be an object of names and short strings")
    if _is_too_much(given):
        raise ValueError(f"has more than {MAX_NAMES} names")
    if not all(map(is_name, given)):
        raise ValueError(NAME_RULE)
    texts = {name: _as_text(name, value) for name, value in given.items() if value is not None}
    return {name: text for name, text in texts.items() if text}


def _is_too_much(metadata: dict[str, Any]) -> bool:
    return len(metadata.keys() - _TRACE_NAMES) > MAX_NAMES


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise ValueError(f"the value of {name} must be a string or a whole number")
    text = str(value).strip()
    if len(text) > LONGEST_VALUE:
        raise ValueError(f"the value of {name} is longer than {LONGEST_VALUE} characters")
    if storable_text(text) != text:
        raise ValueError(f"the value of {name} holds \\u0000 or a lone surrogate")
    return text


Metadata = Annotated[dict[str, str], BeforeValidator(_checked)]


def merged(stored: dict[str, str], later: dict[str, str]) -> dict[str, str]:
    """A name keeps its first value, and new ones are added while there is room.

    Another trace is kept beside the first, in place of any other later one.
    """
    both = dict(stored)
    for name, value in later.items():
        if not _is_too_much(both | {name: value}):
            both.setdefault(name, value)
    if TRACE_ID in later and later[TRACE_ID] != both[TRACE_ID]:
        both[RESUMED_TRACE_ID] = later[TRACE_ID]
    return both


def pair(name: str, value: str) -> str:
    """One entry, as it is stored and indexed."""
    return f"{name}={value}"


def from_pairs(pairs: list[str]) -> dict[str, str]:
    """The metadata that these entries stand for."""
    parts = (entry.partition("=") for entry in pairs)
    return {name: value for name, _, value in parts}


def current_trace() -> dict[str, str]:
    """The id of the OpenTelemetry trace that this code runs in, if there is one, as metadata."""
    tracing = sys.modules.get("opentelemetry.trace")  # nothing is traced until it is imported
    if tracing is None:
        return {}
    span = tracing.get_current_span().get_span_context()
    if not span.is_valid:
        return {}
    return {TRACE_ID: tracing.format_trace_id(span.trace_id)}

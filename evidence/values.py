"""Limits on the JSON that Nixie stores, and ways to show text that PostgreSQL cannot hold."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 64
MAX_PAYLOAD_BYTES = 2 * 2**20
MAX_RESULT_BYTES = 8 * 2**20
MAX_STEPS = 10_000
MAX_ID = 2**63 - 1  # of any row: PostgreSQL's bigint

ERASED = "(erased)"  # stands where a person's data was
DROPPED = "(dropped by retention)"

UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_COMPACT = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_CANONICAL = json.JSONEncoder(sort_keys=True, default=str).encode
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"


class NotJson(ValueError):
    """A value holds something that JSON has no form for."""


def is_id(text: str) -> bool:
    """Whether this text from outside is a number that could be a row's id."""
    return text.isascii() and text.isdecimal() and len(text) < len(str(MAX_ID))


def dumps(value: Any) -> str:
    """JSON in ASCII, which carries any string exactly."""
    return _COMPACT(value)


def loads(text: str | bytes) -> Any:
    """Parse JSON from outside. Any failure is a ValueError that names the cause."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"is not valid JSON ({error})") from None


def digest(value: Any) -> str:
    """A SHA-256 in hex that does not depend on the order of keys."""
    return hashlib.sha256(_CANONICAL(value).encode()).hexdigest()


def walk(value: Any) -> Iterator[tuple[int, Any]]:
    """Every key and value inside `value`, with its depth."""
    stack = [(0, value)]
    while stack:
        depth, item = stack.pop()
        yield depth, item
        if isinstance(item, dict):
            for key, part in item.items():
                stack.append((depth + 1, key))
                stack.append((depth + 1, part))
        elif isinstance(item, list | tuple):
            stack.extend((depth + 1, part) for part in item)


def storable_json(value: Any, limit: int) -> Any:
    """`value` as it will read back from the database, or a ValueError that says why it cannot."""
    if any(depth > MAX_DEPTH for depth, _ in walk(value)):
        raise ValueError(TOO_DEEP)
    try:
        text = dumps(value)
    except (TypeError, ValueError) as error:
        raise NotJson(f"is not JSON ({error})") from None
    if len(text) > limit and _size_in_utf8(value) > limit:
        raise ValueError(f"is larger than {limit // 2**20} MiB")
    return json.loads(text)


def _size_in_utf8(value: Any) -> int:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="surrogatepass"))


def has_unstorable_text(value: Any) -> bool:
    """Whether any key or string holds a NUL or a lone surrogate."""
    return any(isinstance(item, str) and UNSTORABLE.search(item) for _, item in walk(value))


def storable_text(text: str, limit: int | None = None) -> str:
    """Spell out NULs and lone surrogates as escapes, and mark any cut."""
    text = UNSTORABLE.sub(_escaped, text)
    if limit is not None and len(text) > limit:
        return text[: limit - 1] + "…"
    return text


def _escaped(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def same_json(left: Any, right: Any) -> bool:
    """Whether two values would be stored alike. To Python, 1 == 1.0 == True."""
    return left == right and dumps(left) == dumps(right)

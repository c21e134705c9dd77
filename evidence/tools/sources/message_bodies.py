"""A queue message's body in a payload: readable where it can be, and always the exact bytes.

`body` is a JSON value, a text or Base64, and `bodyFormat` says which. A body is kept as JSON only
if writing it in one of the usual layouts gives its very bytes again.
"""

import base64
import json
import re
from typing import Any

from evidence.values import MAX_DEPTH, walk

MAX_BODY_BYTES = 16 * 2**20  # RabbitMQ's own default limit
LARGEST_PARSED = 2**20  # bytes; parsed JSON takes many times its size in memory
DEEPEST = MAX_DEPTH - 8  # leaves room for what is put around a payload

CUT = "bodyIsCut"  # in a payload that has only the start of the body
TEXT = "text"
BASE64 = "base64"
_JSON_LAYOUTS: dict[str, dict[str, Any]] = {
    "json": {"separators": (",", ":"), "ensure_ascii": False},
    "json-ascii": {"separators": (",", ":")},
    "json-spaced": {"ensure_ascii": False},
    "json-spaced-ascii": {},
    "json-indented": {"indent": 2, "ensure_ascii": False},
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def describe(content: bytes) -> dict[str, Any]:
    """The `body` and `bodyFormat` of these bytes."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return _as_base64(content)
    if _CONTROL_CHARACTER.search(text):
        return _as_base64(content)
    return _as_json(text) or {"body": text, "bodyFormat": TEXT}


def content_of(body: Any, body_format: str) -> bytes:
    """The bytes to send, or a ValueError that says why there are none."""
    if body_format in _JSON_LAYOUTS:
        return _written(body, body_format).encode()
    if body_format not in (TEXT, BASE64):
        formats = ", ".join([*_JSON_LAYOUTS, TEXT, BASE64])
        raise ValueError(f"bodyFormat must be one of {formats}")
    if not isinstance(body, str):
        raise ValueError(f"body must be a string, as bodyFormat is {body_format}")
    if body_format == TEXT:
        return body.encode()
    try:
        return base64.b64decode(body, validate=True)
    except ValueError:
        raise ValueError("body is not Base64") from None


def _as_base64(content: bytes) -> dict[str, Any]:
    return {"body": base64.b64encode(content).decode(), "bodyFormat": BASE64}


def _as_json(text: str) -> dict[str, Any] | None:
    if len(text) > LARGEST_PARSED or not text.startswith(("{", "[")):
        return None
    try:
        value = json.loads(text)
        if any(depth > DEEPEST for depth, _ in walk(value)):
            return None
        for layout in _JSON_LAYOUTS:
            if _written(value, layout) == text:
                return {"body": value, "bodyFormat": layout}
    except (ValueError, RecursionError):
        return None
    return None


def _written(value: Any, layout: str) -> str:
    return json.dumps(value, allow_nan=False, **_JSON_LAYOUTS[layout])

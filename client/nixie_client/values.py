"""Turns Python values into the JSON that Nixie stores, and back into their annotated types."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from nixie_client.errors import Unstorable

MAX_DEPTH = 62  # Nixie's 64, less the levels that an undo's payload adds
MAX_PAYLOAD_BYTES = 2 * 2**20
MAX_RESULT_BYTES = 8 * 2**20
_UNSTORABLE_TEXT = re.compile("[\x00\ud800-\udfff]")


def as_payload(value: Any) -> Any:
    """The JSON of an argument or an input. A `SecretStr` is stored as its stars."""
    return _bounded(_plain(value, depth=0, is_payload=True), MAX_PAYLOAD_BYTES)


def as_result(value: Any) -> Any:
    """The JSON of a result."""
    return _bounded(_plain(value, depth=0, is_payload=False), MAX_RESULT_BYTES)


def as_json_text(value: Any, what: str) -> str:
    """The JSON of a value that must be plain already. `what` names it in the error."""
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise Unstorable(f"{what} cannot be stored as JSON, so nothing was sent: {error}") from None


def size_of(value: Any) -> int:
    """The bytes that Nixie counts for a JSON value."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="surrogatepass"))


def storable_text(text: str, limit: int) -> str:
    """The start of `text`, without the characters that PostgreSQL cannot hold."""
    return _UNSTORABLE_TEXT.sub("\ufffd", text[:limit])


class Shape:
    """An annotated type, which stored JSON can be read as."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._adapter: TypeAdapter[Any] | None = None

    def read(self, stored: Any) -> Any:
        """`stored` as this type, or a ValueError."""
        if self._annotation is Any:
            return json.loads(json.dumps(stored))
        if isinstance(self._annotation, str):
            raise ValueError(f"the annotation {self._annotation!r} cannot be resolved")
        try:
            if self._adapter is None:
                self._adapter = TypeAdapter(self._annotation)
            return self._adapter.validate_json(json.dumps(stored))
        except (PydanticUserError, NameError, TypeError) as error:
            raise ValueError(f"{self._annotation!r} cannot be read from JSON") from error


def _bounded(value: Any, limit: int) -> Any:
    try:
        size = size_of(value)
    except ValueError as error:  # an integer with thousands of digits
        raise Unstorable(str(error)) from None
    if size > limit:
        raise Unstorable(f"it is larger than {limit // 2**20} MiB")
    return value


def _plain(value: Any, *, depth: int, is_payload: bool) -> Any:
    def inner(part: Any) -> Any:
        return _plain(part, depth=depth + 1, is_payload=is_payload)

    if depth > MAX_DEPTH:
        raise Unstorable(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, BaseModel):
        try:
            fields = value.model_dump(by_alias=True, round_trip=True, warnings=False)
        except ValueError as error:
            raise Unstorable(f"this {type(value).__name__} has no JSON form") from error
        return _plain(fields, depth=depth, is_payload=is_payload)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: inner(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if isinstance(value, Mapping):
        return {_key(inner(key)): inner(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [inner(part) for part in value]
    if isinstance(value, set | frozenset):  # each process has its own order
        return sorted(map(inner, value), key=json.dumps)
    return _scalar(value, is_payload=is_payload)


def _scalar(value: Any, *, is_payload: bool) -> Any:
    if isinstance(value, Iterator):
        raise Unstorable(f"a {type(value).__name__} can be read only once")
    if isinstance(value, float) and not math.isfinite(value):
        raise Unstorable(f"JSON has no {value}")
    if isinstance(value, SecretStr | SecretBytes) and not is_payload:
        raise Unstorable("it holds a secret")
    if value is not None and type(value) not in (str, int, float, bool):
        try:
            value = to_jsonable_python(value)
        except ValueError as error:
            raise Unstorable(f"this {type(value).__name__} has no JSON form") from error
    if is_payload and isinstance(value, str) and _UNSTORABLE_TEXT.search(value):
        raise Unstorable("it holds a NUL or a lone surrogate")
    return value


def _key(key: Any) -> str:
    if isinstance(key, str):
        return key
    return json.dumps(key)

"""Turns the Python objects in a payload into JSON values, as pydantic writes them."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from evidence.values import MAX_DEPTH, TOO_DEEP, dumps, walk


def as_json(value: Any) -> Any:
    """`value` as JSON values, or a ValueError. The same value always gives the same JSON."""
    try:
        return to_jsonable_python(_opened(value))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except (PydanticSerializationError, TypeError) as error:
        raise ValueError(f"is not JSON ({error})") from None


def as_result(value: Any) -> Any:
    """What a workflow returned, as JSON values. No provider needs it, so a secret stays masked."""
    for depth, part in walk(value):
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if isinstance(part, Iterator):  # reading it would run the user's code, perhaps for ever
            raise ValueError("holds an iterator")
    return to_jsonable_python(value)


def _opened(value: Any) -> Any:
    """Pydantic itself would write a secret's mask in its place, and a set in any order."""
    if isinstance(value, BaseModel):
        return to_jsonable_python(_opened(value.model_dump(by_alias=True)), fallback=str)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _opened(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _opened(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_opened(part) for part in value]
    if isinstance(value, set | frozenset):
        return _in_order([as_json(part) for part in value])
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    return value


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=dumps)

"""Stores what a step returned, so that a later try gets an equal value or none at all."""

import contextlib
import json
import typing
from collections.abc import Callable
from typing import Any, NoReturn

from kombu.utils import json as celery_json

from nixie_client.celery.payload import exact_json
from nixie_client.errors import NixieError
from nixie_client.values import Shape, as_result


class ResultNotKept(NixieError):
    """The task used the result of a step that was completed earlier, and that has none stored."""


class NotKept:
    """Stands for a result that is not stored. A task may ignore it, but any use of it raises."""

    def __init__(self, step_name: str) -> None:
        self._step_name = step_name

    def __repr__(self) -> str:
        return f"<the result of {self._step_name}, which was not kept>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # libraries ask any object for these
            raise AttributeError(name)
        self.refuse()

    def refuse(self, *_: Any) -> NoReturn:
        """Raise ResultNotKept."""
        raise ResultNotKept(
            f"The step {self._step_name!r} was completed earlier, but its result was not kept."
        )

    __bool__ = __str__ = __format__ = __int__ = __float__ = __eq__ = refuse
    __getitem__ = __iter__ = __len__ = __contains__ = refuse


def store(result: Any, function: Callable[..., Any]) -> Any:
    """JSON that `read` turns into an equal value, or a ValueError."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        stored = exact_json(result)
        if read(stored, function) == result:
            return stored
    stored = as_result(result)
    if read(stored, function) != result:
        raise ValueError(f"JSON would change this {type(result).__name__}; annotate its type")
    return stored


def read(stored: Any, function: Callable[..., Any]) -> Any:
    """As the type that `function` says it returns, or else as Celery reads JSON."""
    value = celery_json.loads(json.dumps(stored))
    has_celerys_types = value != stored
    if has_celerys_types:
        return value
    try:
        return Shape(typing.get_type_hints(function).get("return", Any)).read(stored)
    except (ValueError, TypeError, NameError):
        return value

"""A workflow may have several functions at once. A run keeps the version that it started with."""

import re
from collections.abc import Callable
from typing import Any

from evidence.errors import ConfigError

Function = Callable[..., Any]
NONE = ""  # of a function that names no version, which is the oldest


def name_of(version: int | str | None) -> str:
    """A version as a run stores it."""
    if version is None:
        return NONE
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", str(version)):
        raise ConfigError(f"version={version!r}: use a whole number, or a name such as '2.1'")
    return str(version)


def oldest_first(functions: dict[str, Function]) -> dict[str, Function]:
    """By their versions, in which numbers count as numbers: v9 comes before v10."""
    return {version: functions[version] for version in sorted(functions, key=_with_padded_numbers)}


def function_for(version: str, functions: dict[str, Function]) -> Function | None:
    """A run that started before its workflow had versions takes the oldest."""
    if version == NONE:
        return next(iter(functions.values()), None)
    return functions.get(version)


def _with_padded_numbers(version: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(64), version)

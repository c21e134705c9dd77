"""Refusals that pages, the API and commands pass on to whoever asked."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError


class ConfigError(Exception):
    """The set-up is wrong. The message is one line that names the cause."""


class Refusal(Exception):
    """A request that changed nothing. `status` is its HTTP status."""

    status = 400
    code = ""  # for a program that must tell this refusal from others
    facts: Mapping[str, Any] = {}  # more for that program, beside the code


class Invalid(Refusal):
    """One field of the request is wrong."""

    status = 422

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class Forbidden(Refusal):
    """The actor may not do this."""

    status = 403


class NotFound(Refusal):
    """What the request names does not exist."""

    status = 404


class Conflict(Refusal):
    """The request does not fit the present state of what it names."""

    status = 409


class RunStopped(Conflict):
    """The run is not running, and takes nothing new from its agent."""

    code = "run_stopped"


def message_of(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors in words, without the prefix that it gives a validator's own."""
    return problem["msg"].removeprefix("Value error, ")


def problems(error: ValidationError, *path: str) -> str:
    """Name each bad field on one line, without quoting values, which may be secret."""
    described = []
    for problem in error.errors()[:5]:
        place = ".".join(str(part) for part in (*path, *problem["loc"]))
        message = message_of(problem)
        described.append(f"{place}: {message}" if place else message)
    return "; ".join(described)

"""Refusals that pages, the API and commands pass on to whoever asked."""

from pydantic import ValidationError


class ConfigError(Exception):
    """The set-up is wrong. The message is one line that names the cause."""


class Refusal(Exception):
    """A request that changed nothing. `status` is its HTTP status."""

    status = 400


class Invalid(Refusal):
    status = 422

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


def problems(error: ValidationError, *path: str) -> str:
    """Name each bad field on one line, without quoting values, which may be secret."""
    found = [
        (".".join(map(str, (*path, *item["loc"]))), item["msg"].removeprefix("Value error, "))
        for item in error.errors()[:5]
    ]
    return "; ".join(f"{place}: {message}" if place else message for place, message in found)

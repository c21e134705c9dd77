"""Refusals that pages, the API and commands pass on to whoever asked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError


class ConfigError(Exception):
    """The set-up is wrong. Each argument is one line that names a cause."""

    def __str__(self) -> str:
        return "; ".join(self.args)


class Mistakes:
    """Gathers what is wrong with the set-up, so that one try names it all."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, *lines: str) -> None:
        """Note those that are new."""
        self.lines += [line for line in lines if line not in self.lines]

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Note a ConfigError of the block, and go on after it."""
        try:
            yield
        except ConfigError as error:
            self.add(*error.args)

    def raise_any(self) -> None:
        """Raise one ConfigError for all, if there are any."""
        if self.lines:
            raise ConfigError(*self.lines)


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


def each_problem(error: ValidationError, *path: str) -> list[str]:
    """Name each bad field, without quoting values, which may be secret."""
    described = []
    for problem in error.errors():
        if problem["type"] == "default_factory_not_called":  # it only follows from another
            continue
        place = ".".join(str(part) for part in (*path, *problem["loc"]))
        message = message_of(problem)
        described.append(f"{place}: {message}" if place else message)
    return described


def problems(error: ValidationError, *path: str) -> str:
    """The first few of them, on one line."""
    return "; ".join(each_problem(error, *path)[:5])

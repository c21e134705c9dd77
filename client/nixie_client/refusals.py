"""Stores an exception that means "not applied", and makes it again for a resumed run."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nixie_client.errors import Refused
from nixie_client.values import as_payload, size_of

Classes = tuple[type[BaseException], ...]

LARGEST_ATTRIBUTE = 20_000  # bytes
_OF_OS_ERRORS = ("errno", "strerror", "filename")  # these are not in its __dict__
_SLACK_RESPONSES = ("SlackResponse", "AsyncSlackResponse")


def message_of(error: BaseException) -> str:
    """`str(error)`, even if the class's own `__str__` fails."""
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def stored(error: BaseException) -> dict[str, Any]:
    """Its classes by name, its message, and its arguments and attributes if they are simple."""
    attributes = {name: _simple(value) for name, value in vars(error).items()}
    if isinstance(error, OSError):
        for name in _OF_OS_ERRORS:
            if getattr(error, name) is not None:
                attributes[name] = _simple(getattr(error, name))
    return {
        "classes": [[base.__module__, base.__qualname__] for base in type(error).__mro__],
        "message": message_of(error)[:LARGEST_ATTRIBUTE],
        "args": [_simple(value) for value in error.args],
        "attributes": attributes,
    }


def restored(refusal: Any, declared: Classes, *, code: str, message: str) -> BaseException:
    """The stored exception. Only a declared class or a subclass is made; nothing is imported."""
    known = [subclass for base in declared for subclass in _with_subclasses(base)]
    with contextlib.suppress(KeyError, TypeError, ValueError):  # another program stored it
        for module, name in refusal["classes"]:
            # The module is __main__ in one process and has its own name in another.
            namesakes = [candidate for candidate in known if candidate.__qualname__ == name]
            namesakes.sort(key=lambda namesake: namesake.__module__ != module)
            if namesakes:
                return _made(namesakes[0], refusal)
    return Refused(message, code=code)


def _made(kind: type[BaseException], refusal: dict[str, Any]) -> BaseException:
    message = refusal["message"]
    error = _filled(kind, refusal)
    if message_of(error) != message:
        error.args = (message,)
    if message_of(error) != message:  # its __str__ needs what could not be stored
        members = {"__str__": lambda _: message, "__module__": kind.__module__}
        error = _filled(type(kind.__name__, (kind,), members), refusal)
    return error


def _filled(kind: type[BaseException], refusal: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)  # __init__ may want anything
    error.args = tuple(refusal["args"])
    for name, value in refusal["attributes"].items():
        if not name.startswith("__"):
            with contextlib.suppress(AttributeError):
                setattr(error, name, value)
    return error


def _with_subclasses(base: type[BaseException]) -> Iterator[type[BaseException]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _with_subclasses(subclass)


def _simple(value: Any) -> Any:
    try:
        if type(value).__name__ in _SLACK_RESPONSES:  # callers read `error.response["error"]`
            value = value.data
        plain = as_payload(value)
    except Exception:  # nothing about an attribute may keep the refusal from being recorded
        return None
    if size_of(plain) > LARGEST_ATTRIBUTE:
        return None
    return plain

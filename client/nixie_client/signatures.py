"""Turns a function's arguments into a payload, and a payload or a stored result back."""

import inspect
import logging
import sys
import typing
from collections.abc import Callable, Collection
from functools import cached_property
from inspect import BoundArguments, Parameter
from types import SimpleNamespace
from typing import Any

from pydantic import ValidationError

from nixie_client.errors import Unstorable
from nixie_client.values import MAX_PAYLOAD_BYTES, Shape, as_payload, as_result, size_of

logger = logging.getLogger("nixie_client")

# What frameworks hand to a tool beside the model's arguments. They are known by package and
# name, so that none has to be imported.
CONTEXTS = {
    ("agents", "RunContextWrapper"),
    ("fastmcp", "Context"),
    ("langchain_core", "BaseCallbackManager"),
    ("langchain_core", "InjectedToolArg"),
    ("langchain_core", "RunnableConfig"),
    ("langgraph", "BaseStore"),
    ("langgraph", "Runtime"),
    ("langgraph", "ToolRuntime"),
    ("mcp", "Context"),
    ("pydantic_ai", "RunContext"),
}


class Signature:
    """The parameters and the result of one function."""

    def __init__(self, function: Callable[..., Any], injected: Collection[str] = ()) -> None:
        self._function = function
        self._signature = _signature_of(function)
        self.parameters = self._signature.parameters
        self._named_injected = {*injected, *({"self", "cls"} & set(list(self.parameters)[:1]))}
        takes_any = any(
            parameter.kind is Parameter.VAR_KEYWORD for parameter in self.parameters.values()
        )
        for name in injected:
            if name not in self.parameters and not takes_any:
                raise TypeError(f"injected: the function has no parameter {name!r}.")

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> BoundArguments:
        """The arguments by name, or the TypeError that the function would raise."""
        return self._signature.bind(*args, **kwargs)

    def payload(self, arguments: BoundArguments) -> dict[str, Any]:
        """The arguments and defaults as JSON, less the injected ones."""
        given = self._by_name(arguments)
        payload = {}
        for name, value in (self._defaults | given).items():
            if self._is_injected(name, value):
                continue
            try:
                payload[name] = as_payload(value)
            except Unstorable as error:
                if name in given:
                    raise Unstorable(
                        f"The argument {name!r} cannot be stored: {error}. "
                        "If it is no part of the call, name it in `injected`."
                    ) from None
        if size_of(payload) > MAX_PAYLOAD_BYTES:
            largest = max(payload, key=lambda name: size_of(payload[name]))
            raise Unstorable(f"The arguments are larger than 2 MiB together; {largest!r} is most.")
        return {name: payload[name] for name in sorted(payload, key=self._position)}

    def arguments(self, payload: Any, original: BoundArguments | None = None) -> BoundArguments:
        """A payload as typed arguments, or a ValueError.

        Of the `original` arguments, those stay that are injected or that the payload leaves alike.
        """
        if not isinstance(payload, dict):
            raise ValueError("the payload is not an object")
        given = dict(self._defaults)
        if original:
            given |= self._by_name(original)
        values = {name: value for name, value in given.items() if self._is_injected(name, value)}
        for name, stored in payload.items():
            if name in values:
                continue
            if name in given and _is_stored_as(given[name], stored):
                values[name] = given[name]
            else:
                values[name] = self._read(name, stored)
        return self._bound(self._defaults | values)

    def undo_arguments(self, undone: dict[str, Any]) -> BoundArguments:
        """The `payload` and `result` of the step that is undone, as the first two arguments."""
        names = [name for name in self.parameters if name not in self._injected]
        if not set(names).issuperset(undone):
            undone = dict(zip(names, [undone["payload"], undone["result"]], strict=False))
        values = {name: self._read_if_it_fits(name, stored) for name, stored in undone.items()}
        return self._bound(self._defaults | values)

    def read_input(self, stored: Any) -> list[Any]:
        """A workflow's arguments: the run's input, unless the function takes none."""
        return [self._read_if_it_fits(name, stored) for name in list(self.parameters)[:1]]

    def store_result(self, value: Any) -> tuple[Any, Any]:
        """The JSON of a result, and the value that a resumed run would get for it."""
        stored = as_result(value)
        try:
            return stored, self._shapes["return"].read(stored)
        except ValueError:
            if type(value) is type(stored) and value == stored:
                return stored, value
            raise Unstorable("its JSON cannot be read back as the annotated type") from None

    def read_result(self, stored: Any) -> Any:
        """A stored result as its annotated type. One that does not fit comes as it is."""
        return self._read_if_it_fits("return", stored)

    def _read_if_it_fits(self, name: str, stored: Any) -> Any:
        try:
            return self._shapes[name].read(stored)
        except ValueError:
            logger.info("What is stored for %s of %r does not fit its type.", name, self._function)
            return stored

    def _read(self, name: str, stored: Any) -> Any:
        parameter = self.parameters.get(name)
        if parameter is None or parameter.kind is Parameter.VAR_KEYWORD:
            return stored
        try:
            if parameter.kind is Parameter.VAR_POSITIONAL:
                return [self._shapes[name].read(part) for part in stored]
            return self._shapes[name].read(stored)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {_problem_in(error)}") from None

    def _bound(self, values: dict[str, Any]) -> BoundArguments:
        args = []
        for name, parameter in self.parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                args.extend(values.pop(name, ()))
            elif parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                if name not in values:
                    raise ValueError(f"{name}: is missing")
                args.append(values.pop(name))
        try:
            return self.bind(tuple(args), values)
        except TypeError as error:
            raise ValueError(str(error)) from None

    def _by_name(self, arguments: BoundArguments) -> dict[str, Any]:
        values = {}
        for name, value in arguments.arguments.items():
            if self.parameters[name].kind is Parameter.VAR_KEYWORD:
                values.update(value)
            else:
                values[name] = value
        return values

    def _position(self, name: str) -> int:
        return [*self.parameters, name].index(name)

    def _is_injected(self, name: str, value: Any) -> bool:
        return name in self._injected or _is_context(type(value))

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        parameters = self.parameters.values()
        return {
            parameter.name: parameter.default
            for parameter in parameters
            if parameter.default is not parameter.empty
        }

    @cached_property
    def _injected(self) -> set[str]:
        annotated = {name for name in self.parameters if _names_context(self._annotations[name])}
        return self._named_injected | annotated

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        return {name: Shape(annotation) for name, annotation in self._annotations.items()}

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """Resolved at the first call, when the classes that they name are defined."""
        written = {name: parameter.annotation for name, parameter in self.parameters.items()}
        written["return"] = self._signature.return_annotation
        function = inspect.unwrap(self._function)
        module = sys.modules.get(getattr(function, "__module__", ""))
        names = getattr(function, "__globals__", getattr(module, "__dict__", {}))
        return {name: _resolved(annotation, names) for name, annotation in written.items()}


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # some built-in functions tell none, such as time.time
        return inspect.signature(lambda *args, **kwargs: None)


def _resolved(annotation: Any, names: dict[str, Any]) -> Any:
    if annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return str(annotation)


def _problem_in(error: Exception) -> str:
    """In one line, for an operator."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"]), first["msg"]])


def _is_stored_as(value: Any, stored: Any) -> bool:
    try:
        return bool(as_payload(value) == stored)
    except Unstorable:
        return False


def _names_context(annotation: Any) -> bool:
    parts = [annotation, typing.get_origin(annotation), type(annotation)]
    if any(_is_context(part) for part in parts):
        return True
    return any(_names_context(part) for part in typing.get_args(annotation))


def _is_context(kind: Any) -> bool:
    for base in getattr(kind, "__mro__", ()):
        package = base.__module__.partition(".")[0]
        if (package, base.__name__) in CONTEXTS:
            return True
    return False

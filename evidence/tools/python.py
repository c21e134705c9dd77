"""A typed Python function as a tool."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from evidence.errors import ConfigError, problems
from evidence.receipts import Outcome, Receipt, ToolError
from evidence.tools import exceptions, traffic
from evidence.tools.base import Call, Tool, id_in
from evidence.values import dumps


class PythonTool(Tool):
    """A function declared with `@tool`. Its annotations are its schemas."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    function: Callable[..., Any]
    lookup: Callable[..., Any] | None = None  # called like the tool; None means "not found"
    takes: TypeAdapter
    gives: TypeAdapter

    @classmethod
    def of(cls, function: Callable[..., Any], **options: Any) -> Self:
        """The tool for a function, or a ConfigError if its signature does not fit."""
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters)
        takes_payload = len(parameters) in (1, 2) and parameters[0] in hints
        if not takes_payload or "return" not in hints:
            raise ConfigError(
                f"@tool({options['name']!r}): the function must take a payload, and optionally "
                "the call, with type annotations on the payload and on what it returns"
            )
        try:
            takes = TypeAdapter(hints[parameters[0]])
            gives = TypeAdapter(hints["return"])
            schemas = {"input_schema": takes.json_schema(), "output_schema": gives.json_schema()}
        except PydanticUserError as error:
            raise ConfigError(f"@tool({options['name']!r}): {error.message}") from None
        traffic.install()
        options.setdefault("description", inspect.getdoc(function) or "")
        return cls(function=function, takes=takes, gives=gives, **schemas, **options)

    def normalise(self, payload: Any) -> Any:
        """The payload as given, with the defaults of its model filled in."""
        parsed = self._parse(payload)
        if not isinstance(parsed, BaseModel) or not isinstance(payload, dict):
            return payload
        # Defaults are stored, so that a generated one is the same on every retry. What the caller
        # gave stays as given: a dump would mask a SecretStr and apply each validator twice.
        defaults = parsed.model_dump(
            mode="json", by_alias=True, exclude=parsed.model_fields_set, round_trip=True
        )
        return payload | defaults

    def check_result(self, result: Any) -> None:
        """Raise a ValueError unless the result is of the function's return type."""
        try:
            self.gives.validate_json(dumps(result), by_name=True)
        except ValidationError as error:
            # Pydantic's JSON reader refuses half a surrogate pair, which the schema does not.
            if error.errors()[0]["type"] != "json_invalid":
                raise ValueError(problems(error)) from None
            super().check_result(result)

    def call(self, payload: Any, call: Call) -> Receipt:
        """Call the function. If it returns, the call is accepted."""
        watch = traffic.watch(call.key)
        try:
            value = self._invoke(self.function, payload, call)
        except ToolError:
            raise
        except Exception as error:
            if self.effect == "none":  # a read's earlier tries do not matter
                raise
            receipt = exceptions.classify_watched(error, watch, keyed=self.keyed)
            if receipt is None:
                raise
            return receipt
        return replace(self._receipt(value), detail=watch.repeat_mark())

    @property
    def can_look_up(self) -> bool:
        """Whether it was declared with a `lookup`."""
        return self.lookup is not None

    def look_up(self, payload: Any, call: Call) -> Receipt | None:
        """What `lookup` returns stands for the function's own result."""
        assert self.lookup
        value = self._invoke(self.lookup, payload, call)
        if value is None or value is False:
            return None
        return self._receipt(value)

    def _parse(self, payload: Any) -> Any:
        allows_extra = self.input_schema.get("additionalProperties", False) is not False
        extra: Literal["forbid"] | None = None if allows_extra else "forbid"
        try:
            return self.takes.validate_json(dumps(payload), extra=extra)
        except ValidationError as error:
            if error.errors()[0]["type"] != "json_invalid":
                raise
        # An undo is sent its step's result, which may hold half a surrogate pair.
        return self.takes.validate_python(payload, extra=extra)

    def _invoke(self, function: Callable[..., Any], payload: Any, call: Call) -> Any:
        arguments = (self._parse(payload), call)
        wanted = len(inspect.signature(function).parameters)  # it need not take the call
        value = function(*arguments[:wanted])
        if inspect.iscoroutine(value):
            return asyncio.run(value)
        return value

    def _receipt(self, value: Any) -> Receipt:
        try:
            result = self.gives.dump_python(value, mode="json", by_alias=True, warnings=False)
        except (ValueError, RecursionError):
            # The function returned, so its effect stands even if the value cannot be written down.
            result = value
        return Receipt(Outcome.ACCEPTED, result=result, provider_message_id=id_in(result))

"""`@effect`: a function whose every call is a step of the guarded run."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from inspect import BoundArguments
from typing import Any, Literal, cast

from nixie_client import refusals
from nixie_client.calls import StepCall, not_sent
from nixie_client.context import Function, Scope, current_scope, entered, is_async
from nixie_client.errors import Refused, Unstorable
from nixie_client.ids import Occurrences, valid_id
from nixie_client.signatures import Signature
from nixie_client.values import as_payload
from nixie_client.waiting import YEAR

LONGEST_NAME = 128
LONGEST_URL = 1000
_WEB_URL = re.compile(r"https?://[^\s\\/?#@]+([/?#][^\s\\]*)?", re.IGNORECASE)

declared_effects: dict[str, "Effect"] = {}  # by name, for undos and look-ups


def effect(
    name: str,
    *,
    effect: Literal["none", "idempotent", "once"] = "once",
    not_applied: type[BaseException] | Collection[type[BaseException]] = (),
    compensate_with: str | None = None,
    key_window: float | timedelta | None = None,
    timeout: float | timedelta | None = None,
    sensitive: bool = False,
    approve: bool = False,
    approve_if: Mapping[str, Any] | None = None,
    approve_within: float | timedelta | None = None,
    lookup: Callable[..., Any] | None = None,
    injected: Collection[str] = (),
    runbook: str | None = None,
) -> Callable[[Function], Function]:
    """Record each call of the function before it is made, and never make it twice.

    `not_applied` are the exceptions which show that nothing happened; any other is doubt.
    `injected` names the parameters that are no part of the payload, such as a connection.
    With `approve` each call waits for a person's yes, and with `approve_if` each whose payload fits
    that JSON Schema. A no raises `Refused`, as does silence for `approve_within` seconds.
    `runbook` is the web address of what to do when it fails.
    """
    if not isinstance(name, str):
        raise TypeError('An effect needs a name: write @effect("name").')

    def decorate(function: Function) -> Function:
        declared = Effect(
            name,
            function,
            effect=effect,
            not_applied=not_applied,
            compensate_with=compensate_with,
            key_window=key_window,
            timeout=timeout,
            sensitive=sensitive,
            approve=approve,
            approve_if=approve_if,
            approve_within=approve_within,
            lookup=lookup,
            injected=injected,
            runbook=runbook,
        )
        declared_effects[declared.name] = declared
        return cast(Function, declared.wrapper())

    return decorate


def sensitive_effects() -> list[str]:
    """The names of this process's effects that are marked `sensitive`."""
    return sorted(name for name, declared in declared_effects.copy().items() if declared.sensitive)


def as_effect(function: Function) -> Function:
    """`function` if it is an effect, and otherwise an effect that is named after it."""
    inner: Any = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    if hasattr(inner, "nixie_effect"):
        return function
    name = getattr(inner, "__name__", type(inner).__name__)
    return cast(Function, Effect(name, function).wrapper())


class Effect:
    """A function, and how it was declared."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        effect: str = "once",
        not_applied: type[BaseException] | Collection[type[BaseException]] = (),
        compensate_with: str | None = None,
        key_window: float | timedelta | None = None,
        timeout: float | timedelta | None = None,
        sensitive: bool = False,
        approve: bool = False,
        approve_if: Mapping[str, Any] | None = None,
        approve_within: float | timedelta | None = None,
        lookup: Callable[..., Any] | None = None,
        injected: Collection[str] = (),
        runbook: str | None = None,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name}: a generator cannot be an effect, as it has no one result.")
        if effect not in ("none", "idempotent", "once"):
            raise ValueError(f"{name}: effect is 'none', 'idempotent' or 'once', not {effect!r}.")
        if lookup is not None and not callable(lookup):
            raise TypeError(f"{name}: lookup is a function of the payload, not {lookup!r}.")
        if not isinstance(compensate_with, str | None):
            raise TypeError(f'{name}: compensate_with is the name of an effect, such as "refund".')
        if isinstance(injected, str):
            injected = [injected]
        self.name = valid_id(name, LONGEST_NAME)
        self.function = function
        self.lookup = lookup
        self.sensitive = sensitive
        self.signature = Signature(function, injected)
        self._not_applied = _exception_classes(not_applied)
        self._declared: dict[str, Any] = {"effect": effect}
        if compensate_with:
            self._declared["compensate_with"] = valid_id(compensate_with, LONGEST_NAME)
        if key_window is not None:
            self._declared["key_window"] = _seconds("key_window", key_window)
        if timeout is not None:
            self._declared["timeout"] = _seconds("timeout", timeout)
        if sensitive:
            self._declared["sensitive"] = True
        if not isinstance(approve, bool):
            raise TypeError(f"{name}: approve is True or False. For a condition, use approve_if.")
        if approve:
            self._declared["approve"] = True
        if approve_if is not None:
            self._declared["approve_if"] = _schema(approve_if)
        if approve_within is not None:
            self._declared["approve_within"] = _seconds("approve_within", approve_within)
        if lookup:
            self._declared["lookup"] = True
        if runbook is not None:
            self._declared["runbook"] = _runbook(runbook)

    def wrapper(self) -> Callable[..., Any]:
        """What stands in for the function, with its signature and docstring."""

        def call(*args: Any, **kwargs: Any) -> Any:
            return self.perform(*self._prepare(args, kwargs))

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await self.aperform(*self._prepare(args, kwargs))

        wrapper: Any = call
        if is_async(self.function):
            wrapper = acall
        functools.update_wrapper(wrapper, self.function)
        wrapper.nixie_effect = self
        return cast(Callable[..., Any], wrapper)

    def step(self, scope: Scope, payload: Any) -> StepCall:
        """A call of this effect that has not begun."""
        fields = {}
        if scope.rationale:
            fields["decision"] = {"rationale": scope.rationale}
        return StepCall(scope, self.name, payload, self._declared, fields=fields)

    def perform(self, step: StepCall, arguments: BoundArguments) -> Any:
        """Call the function if Nixie says so, and otherwise give what it has stored."""
        step.begin()
        if step.call is None:
            return self._stored(step)
        try:
            arguments = self._edited(step, arguments)
            with entered(_inside(step)):
                value = self.function(*arguments.args, **arguments.kwargs)
        except BaseException as error:
            receipt = step.failure(error, self._refusals(step))
            step.finish(receipt)
            if _becomes_a_stop(error, receipt):
                step.wait_for_siblings()
                raise step.run.stop_as(step.scope.framework.stopped) from error
            raise
        if inspect.iscoroutine(value) and _has_not_started(value):
            value.close()
            problem = f"{self.name} returned a coroutine. Put @effect on an `async def`."
            step.finish(not_sent(problem))
            raise TypeError(problem)
        receipt, value = self._accepted_in(step.scope, value)
        step.finish(receipt | {"outcome": "accepted"})
        return value

    async def aperform(self, step: StepCall, arguments: BoundArguments) -> Any:
        """`perform`, for an async function."""
        await step.abegin()
        if step.call is None:
            return self._stored(step)
        try:
            arguments = self._edited(step, arguments)
            with entered(_inside(step)):
                value = await self.function(*arguments.args, **arguments.kwargs)
        except GeneratorExit as error:  # the coroutine is being closed, and may not await
            step.finish(step.failure(error))
            raise
        except BaseException as error:
            receipt = step.failure(error, self._refusals(step))
            await step.afinish(receipt)
            if _becomes_a_stop(error, receipt):
                await step.run.agent.off_loop(step.wait_for_siblings)
                raise step.run.stop_as(step.scope.framework.stopped) from error
            raise
        receipt, value = self._accepted_in(step.scope, value)
        await step.afinish(receipt | {"outcome": "accepted"})
        return value

    def accepted(self, value: Any) -> tuple[dict[str, Any], Any]:
        """What a receipt says of a result, and the value that the caller gets."""
        try:
            stored, value = self.signature.store_result(value)
        except Unstorable as error:
            return {"result_problem": str(error)}, value
        except Exception as error:  # from the result's own serializers or validators
            return {"result_problem": f"storing it raised {type(error).__name__}"}, value
        return {"result": stored}, value

    def _accepted_in(self, scope: Scope, value: Any) -> tuple[dict[str, Any], Any]:
        try:
            packed = scope.framework.pack(value)
        except Unstorable as error:
            return {"result_problem": str(error)}, value
        if packed is None:
            return self.accepted(value)
        return {"result": packed}, value

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[StepCall, BoundArguments]:
        scope = current_scope(f"The effect {self.name}")
        arguments = self.signature.bind(args, kwargs)
        return self.step(scope, self.signature.payload(arguments)), arguments

    def _refusals(self, step: StepCall) -> refusals.Classes:
        return self._not_applied + step.scope.framework.not_applied + (EditDoesNotFit,)

    def _edited(self, step: StepCall, arguments: BoundArguments) -> BoundArguments:
        if not step.answer.get("edited"):
            return arguments
        try:
            return self.signature.arguments(step.answer["payload"], arguments)
        except ValueError as error:
            raise EditDoesNotFit(f"The edited payload does not fit {self.name}: {error}") from None

    def _stored(self, step: StepCall) -> Any:
        answer = step.answer
        if answer["action"] == "reuse":
            if answer.get("result_unknown"):
                step.run.without_result.add(step.scope.parent)
            if (unpacked := step.scope.framework.unpack(answer["result"])) is not None:
                return unpacked
            return self.signature.read_result(answer["result"])
        error = refusals.restored(
            answer["refusal"], self._refusals(step), code=answer["code"], message=answer["message"]
        )
        step.run.note_refusal(error, answer["step_id"])
        raise error


class EditDoesNotFit(Refused):
    """An operator's payload cannot be turned into the function's arguments."""


def _inside(step: StepCall) -> Scope:
    """The scope of the function's body. Effects that it calls are steps within this one."""
    return dataclasses.replace(
        step.scope,
        call=step.call,
        call_id=step.scope.call_id or step.step_id,
        parent=step.step_id,
        occurrences=Occurrences(),
        step_id=None,
        enclosing=(*step.scope.enclosing, step),
    )


def _becomes_a_stop(error: BaseException, receipt: dict[str, Any]) -> bool:
    """A cancellation or an exit has to go on as it is."""
    return receipt["outcome"] == "unknown" and isinstance(error, Exception)


def _has_not_started(coroutine: Any) -> bool:
    return inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED


def _exception_classes(given: Any) -> refusals.Classes:
    if not isinstance(given, list | tuple | set | frozenset):
        given = [given]
    for kind in given:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"not_applied takes classes of exception, and {kind!r} is none.")
    return tuple(given)


def _schema(given: Any) -> Any:
    """Nixie checks the rest, before the first call."""
    if not isinstance(given, Mapping):
        raise TypeError(f"approve_if is a JSON Schema, as a dict, and {given!r} is none.")
    return as_payload(given)


def _runbook(url: Any) -> str:
    """Nixie would refuse each call that came with a bad one."""
    if not isinstance(url, str) or len(url) > LONGEST_URL or not _WEB_URL.fullmatch(url):
        raise ValueError(f"runbook is a web address, such as https://example.com/page: {url!r}")
    return url


def _seconds(setting: str, value: float | timedelta) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not isinstance(value, int | float) or not 0 < value <= YEAR:
        raise ValueError(f"{setting} is a number of seconds, above 0 and up to a year: {value!r}")
    return value

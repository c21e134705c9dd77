"""What the running code is inside of: a guard, a tool call of a framework, an effect."""

import contextvars
import functools
import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

from nixie_client.errors import NotGuarded, Stopped
from nixie_client.ids import Occurrences
from nixie_client.refusals import Classes

if TYPE_CHECKING:
    from nixie_client.calls import StepCall
    from nixie_client.runs import GuardedRun

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """One attempt at an effect. Give `key` to a provider that drops repeats."""

    key: str
    attempt: int
    run_id: str
    step_id: str
    reference: str  # stands for the key where a provider takes only short, plain tags
    deadline: float  # on the clock of time.monotonic()

    @property
    def seconds_left(self) -> float:
        """The time until the deadline. Never zero, which a socket takes as “do not block”."""
        return max(self.deadline - time.monotonic(), 0.01)


@dataclass(frozen=True)
class Framework:
    """What a framework's exceptions mean, and how its own kinds of result are stored."""

    not_applied: Classes = ()  # recorded as refusals, like those that an effect declares
    pauses: Classes = ()  # nothing was applied, and the same step is called again later
    stopped: type[Stopped] = Stopped  # a subclass that the framework does not swallow
    pack: Callable[[Any], Any] = lambda result: None  # its JSON, if it is of the framework's own
    unpack: Callable[[Any], Any] = lambda stored: None  # the result, if `pack` made this JSON


@dataclass(frozen=True)
class Scope:
    """Where in a run the code is. It decides how the next step is named."""

    run: "GuardedRun"
    framework: Framework = Framework()
    call_id: str | None = None  # the tool call, or outermost effect, that steps here belong to
    parent: str | None = None  # steps are known by this and their order, not by their arguments
    occurrences: Occurrences = field(default_factory=Occurrences)
    step_id: str | None = None  # chosen with `run.step`
    call: Call | None = None
    enclosing: tuple["StepCall", ...] = ()  # the calls whose functions this code is inside
    rationale: str | None = None  # what the model said as it asked for the tool call


_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("nixie", default=None)


def find_scope() -> Scope | None:
    """The scope, if there is a guard. A forked child is outside its parent's."""
    scope = _scope.get()
    if scope is None or scope.run.pid != os.getpid():
        return None
    return scope


def current_scope(needed_by: str) -> Scope:
    """The scope, or NotGuarded."""
    scope = find_scope()
    if scope is None:
        raise NotGuarded(
            f"{needed_by} was called outside a guard. Call it inside `with client.guard(...)`. "
            "For a thread of your own, wrap its function in `nixie_client.carry`. "
            "In a test, use `nixie_client.testing`."
        )
    return scope


@contextmanager
def entered(scope: Scope | None) -> Iterator[None]:
    """Make `scope` the current one."""
    outer = _scope.get()
    _scope.set(scope)
    try:
        yield
    finally:
        _scope.set(outer)  # a token would fail where a framework leaves in another context


def current_run() -> "GuardedRun":
    """The run of the guard that this code is inside."""
    return current_scope("current_run()").run


def current_call() -> Call:
    """The attempt that this effect's function is making."""
    scope = find_scope()
    if scope is None or scope.call is None:
        raise NotGuarded("current_call() was called outside an effect's function.")
    return scope.call


def carry(function: Function) -> Function:
    """`function`, made to run inside the present guard in whichever thread calls it."""
    return within(current_scope("carry()"), function)


def within(scope: Scope, function: Function) -> Function:
    """`function`, made to run in `scope`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with entered(scope):
            return function(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        with entered(scope):
            return await function(*args, **kwargs)

    if is_async(function):
        return cast(Function, functools.wraps(function)(acall))
    return cast(Function, functools.wraps(function)(call))


def is_async(function: Callable[..., Any]) -> bool:
    """Whether it is an `async def`, or an object whose `__call__` is."""
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)

"""A task's steps, each of which runs once over all its retries, redeliveries and replays."""

import asyncio
import contextvars
import functools
import hashlib
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from celery import current_task
from kombu.utils import json as celery_json

from nixie_client.celery.results import NotKept
from nixie_client.celery.tries import Try
from nixie_client.context import is_async
from nixie_client.errors import NotGuarded

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

MAX_NAME = 100
_NEEDS_AWAIT = "The step {name!r} is async, and did not run. Use `await astep(...)`."
_NOT_THE_TASKS = (
    "The step {name!r} did not run, as it was called outside its task's own thread and process. "
    "For a thread, wrap its function in `nixie_client.celery.carry`."
)

_current: contextvars.ContextVar[Try | None] = contextvars.ContextVar("nixie_try", default=None)
_is_worker = False  # this process has run a task for a worker


def step(name: str, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Return `function(*args, **kwargs)`, or what that returned in an earlier try of this task.

    Raises StepInDoubt if an earlier call may have had its effect.
    """
    _check(name, function, [*args, *kwargs.values()])
    if is_async(function):
        raise TypeError(_NEEDS_AWAIT.format(name=name))
    current = _try_for(name)
    if current is None:
        return _finished(name, function(*args, **kwargs))
    name = _name_in(current, name)
    if not current.begin(name):
        return cast(Result, current.result_of(name, function))
    try:
        result = _finished(name, function(*args, **kwargs))
    except BaseException as error:
        current.fail(name, error)
        raise
    current.complete(name, result, function)
    return result


async def astep(
    name: str, function: Callable[..., Awaitable[Result]], /, *args: Any, **kwargs: Any
) -> Result:
    """`step`, for an async function."""
    _check(name, function, [*args, *kwargs.values()])
    current = _try_for(name)
    if current is None:
        return await _awaited(function(*args, **kwargs))
    name = _name_in(current, name)
    if not await asyncio.to_thread(current.begin, name):
        return cast(Result, current.result_of(name, function))
    try:
        result = await _awaited(function(*args, **kwargs))
    except BaseException as error:
        await asyncio.to_thread(current.fail, name, error)
        raise
    await asyncio.to_thread(current.complete, name, result, function)
    return result


def carry(function: Function) -> Function:
    """`function`, made to take its steps as this task's in whichever thread calls it."""
    current = _current.get()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        token = _current.set(current)
        try:
            return function(*args, **kwargs)
        finally:
            _current.reset(token)

    return cast(Function, call)


def enter(current: Try) -> None:
    """The steps that this thread takes are now those of `current`."""
    global _is_worker
    _is_worker = True
    _current.set(current)


def leave() -> None:
    """This thread's task has ended."""
    _current.set(None)


def _check(name: str, function: Callable[..., Any], arguments: list[Any]) -> None:
    if not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"A step's name has 1 to {MAX_NAME} characters.")
    if not callable(function):
        raise TypeError(f"The step {name!r} needs a function, and not what a call of it returns.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"The step {name!r} is a generator, which does nothing until it is read.")
    for argument in arguments:
        if isinstance(argument, NotKept):
            argument.refuse()


def _try_for(name: str) -> Try | None:
    """None outside a worker, as in a direct call or in eager mode."""
    current = _current.get()
    if current is not None and current.pid == os.getpid():
        return current
    in_other_thread = threading.current_thread() is not threading.main_thread()
    in_task_of_other_app = bool(current_task) and _is_in_worker(current_task.request)
    if current is not None or (_is_worker and in_other_thread and not in_task_of_other_app):
        raise NotGuarded(_NOT_THE_TASKS.format(name=name))
    return None


def _is_in_worker(request: Any) -> bool:
    return bool(request.id) and not request.is_eager and not request.called_directly


def _name_in(current: Try, name: str) -> str:
    """A task that calls another directly has that one's steps too, apart for each call."""
    if not current_task or current_task.request.id == current.request.id:
        return name
    inner = current_task.request
    try:
        call = celery_json.dumps([current_task.name, inner.args, inner.kwargs])
    except (TypeError, ValueError):
        call = current_task.name
    digest = hashlib.sha256(f"{name} {call}".encode(errors="replace")).hexdigest()
    return current.next_name(f"{name[:80]}@{digest[:12]}")


def _finished(name: str, result: Result) -> Result:
    """A plain function, such as a lambda or a decorator, may hide an async one."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(_NEEDS_AWAIT.format(name=name))
    return result


async def _awaited(result: Any) -> Any:
    if inspect.isawaitable(result):
        return await result
    return result

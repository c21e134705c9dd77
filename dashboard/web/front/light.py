"""Answers `evidence.routes.LIGHT_ROUTES` without Django's middleware, by the very same views.

It answers only what goes well. Any other request has changed nothing, and is left to Django, which
has the words for each refusal.
"""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, Self, TypeVar, get_type_hints
from urllib.parse import parse_qsl

from django.conf import settings
from django.db import Error, connection
from ninja.responses import NinjaJSONEncoder

import dashboard.web.api  # noqa: F401  (it imports every module that declares a route)
from dashboard.access import accounts
from dashboard.web.front.waiting import Waiter, Waiters
from evidence import teams
from evidence.access import Actor
from evidence.errors import Refusal
from evidence.guard import agents
from evidence.prefix import without_prefix
from evidence.routes import LIGHT_ROUTES, MAX_WAIT, Reply
from evidence.values import loads

T = TypeVar("T")

THREADS = 8  # each keeps a connection to the database
LOOK_ANYWAY = 5  # seconds; the most that a lost notice costs


@dataclass(frozen=True)
class Answer:
    """A response, ready to send."""

    status: int
    body: bytes

    @classmethod
    def of(cls, body: Any, status: int) -> Self:
        """With this JSON, written as Django's way in would write it."""
        return cls(status, json.dumps(body, cls=NinjaJSONEncoder).encode())


@dataclass(frozen=True)
class _Request:
    """All that a light view reads of its request."""

    auth: Actor


class _Route:
    def __init__(self, path: str, view: Callable[..., Reply]) -> None:
        self.pattern = re.compile("/api/v1" + path.replace("{run_id}", "(?P<run_id>[^/]+)"))
        self.view = view
        hints = get_type_hints(view)
        self.body = hints["body"]
        self.waits = "wait" in hints

    def call(self, token: str, body: IO[bytes], arguments: dict[str, Any]) -> Reply | None:
        actor = accounts.authenticate(token)
        if actor is None:
            return None
        body.seek(0)
        try:
            parsed = self.body.model_validate(loads(body.read()))
        except ValueError:
            return None
        return _within_reach(actor, partial(self.view, _Request(actor), body=parsed, **arguments))


def _within_reach(actor: Actor, view: Callable[[], Reply]) -> Reply:
    """What a reply leaves for later is done in other threads, and has the same reach."""
    if actor.teams is None:
        return view()
    with teams.reaching(actor.teams):
        reply = view()
    return replace(
        reply,
        again=reply.again and partial(_within_reach, actor, reply.again),
        hung_up=reply.hung_up and teams.reaching(actor.teams)(reply.hung_up),
    )


class LightRoutes:
    """One for each web process."""

    def __init__(self) -> None:
        self._routes = [_Route(path, view) for path, view in LIGHT_ROUTES.items()]
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="light")
        self._waiters = Waiters(partial(self._in_a_thread, agents.workflows_with_jobs))

    async def answer(
        self, scope: dict[str, Any], body: IO[bytes], *, hang_up: Callable[[], Awaitable[Any]]
    ) -> Answer | None:
        """None leaves the request to Django. `hang_up` returns if the sender goes away."""
        token = _token_in(scope)
        seconds = _wait_in(scope)
        if scope["method"] != "POST" or token is None or seconds is None:
            return None
        path = without_prefix(scope["path"])
        for route in self._routes:
            if match := route.pattern.fullmatch(path):
                break
        else:
            return None
        arguments: dict[str, Any] = match.groupdict()
        if route.waits:
            arguments["wait"] = seconds
        # It listens before it looks, or it could miss the news in between.
        with self._waiters.on_run(arguments.get("run_id", "")) as waiter:
            reply = await self._in_a_thread(partial(route.call, token, body, arguments))
            if reply and reply.again and seconds:
                reply = await self._wait(reply, waiter, min(seconds, MAX_WAIT), hang_up)
        if reply is None:
            return None
        return Answer.of(reply.body, reply.status)

    async def _wait(
        self, reply: Reply, waiter: Waiter, seconds: float, hang_up: Callable[[], Awaitable[Any]]
    ) -> Reply:
        give_up = time.monotonic() + seconds
        gone = asyncio.ensure_future(hang_up())
        gone.add_done_callback(lambda _: waiter.wake())
        try:
            while reply.again and (seconds_left := give_up - time.monotonic()) > 0:
                if not reply.workflows:
                    seconds_left = min(seconds_left, LOOK_ANYWAY)
                woken = await self._waiters.wait(waiter, reply.workflows, seconds_left)
                if gone.done():
                    if reply.hung_up:
                        await self._in_a_thread(reply.hung_up)
                    break
                if woken or not reply.workflows:
                    reply = await self._in_a_thread(reply.again) or reply
                if reply.again is None:
                    self._waiters.job_taken()
            return reply
        finally:
            gone.cancel()

    async def _in_a_thread(self, work: Callable[[], T]) -> T | None:
        return await asyncio.get_running_loop().run_in_executor(self._threads, _or_none, work)


def _or_none(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except Refusal:
        return None
    except Error:
        with suppress(Error):
            connection.close()
        return None


def _token_in(scope: dict[str, Any]) -> str | None:
    headers = dict(scope["headers"])
    if settings.SECURE_SSL_REDIRECT and headers.get(b"x-forwarded-proto") != b"https":
        return None
    scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer":
        return None
    return token


def _wait_in(scope: dict[str, Any]) -> float | None:
    query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
    with suppress(ValueError):
        seconds = float(query.get("wait", 0))
        if 0 <= seconds <= 3600:
            return seconds
    return None

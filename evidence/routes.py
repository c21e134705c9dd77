"""The routes that agents call at every step, and on which they wait.

They are ordinary routes of the API. `nixie web` also serves them by a lighter way, on which a
request that waits holds no thread; under a plain WSGI server it holds one, and polls.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Annotated, Any, TypeVar

from django.db import connection
from django.http import HttpRequest
from ninja import Query, Router, Status

from evidence.access import Actor

MAX_WAIT = 60
Wait = Annotated[float, Query(ge=0, le=3600)]

# Past this many threads that poll, a request is answered at once.
_pollers = threading.BoundedSemaphore(48)


class ApiRequest(HttpRequest):
    """A request whose token has been checked."""

    auth: Actor


@dataclass(frozen=True)
class Reply:
    """A route's answer. With `again`, a better one may come: that function looks for it."""

    body: dict[str, Any]
    status: int = 200
    again: Callable[[], "Reply"] | None = None
    workflows: list[str] = field(default_factory=list)  # whose jobs it waits for, if not on a run
    hung_up: Callable[[], None] | None = None  # to call if the agent goes away meanwhile


View = TypeVar("View", bound=Callable[..., Reply])

# By path. A view takes the request, of which it reads only `auth`, and `body`; and `run_id` and
# `wait` where it has them.
LIGHT_ROUTES: dict[str, Callable[..., Reply]] = {}


def light(router: Router, path: str, *, response: Any) -> Callable[[View], View]:
    """Declare such a route, for POST."""

    def register(view: View) -> View:
        @wraps(view)
        def polling(request: ApiRequest, **arguments: Any) -> Status:
            reply = _poll(view(request, **arguments), min(arguments.get("wait", 0), MAX_WAIT))
            return Status(reply.status, reply.body)

        router.post(path, response=response, exclude_unset=True)(polling)
        LIGHT_ROUTES[path] = view
        return view

    return register


def _poll(reply: Reply, seconds: float) -> Reply:
    if not _pollers.acquire(blocking=False):
        return reply
    try:
        started = time.monotonic()
        while reply.again and (waited := time.monotonic() - started) < seconds:
            if waited > 2:
                connection.close()
            time.sleep(min(0.01 + waited / 5, 0.5))
            reply = reply.again()
        return reply
    finally:
        _pollers.release()

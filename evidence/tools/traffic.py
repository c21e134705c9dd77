"""Notes the HTTP requests that a Python tool sends during one call.

An exception tells only of the last request, while a library may have retried or followed a
redirect before it. So, as tracing libraries do, this wraps the public methods through which
nearly all clients send: those of http.client (under urllib, urllib3, requests, botocore and most
SDKs) and the transports of httpx and httpx2. It changes no request, and keeps no path or body.
"""

import http.client
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from evidence.tools import statuses

# The packages whose own exceptions can only be about requests that are seen here.
SEEN_CLIENTS = {"httpx", "requests", "urllib", "urllib3", "openai", "anthropic"}

_REQUEST_LINE = re.compile(rb"(?!CONNECT )([A-Z]+) (\S+) HTTP/1\.[01]\r\n")


@dataclass
class Sent:
    """A request that may have left."""

    host: str
    is_write: bool
    has_key: bool = False  # a header holds the call's idempotency key
    at: float = field(default_factory=time.monotonic)
    left: bool = True
    status_code: int | None = None  # None while, or since, no answer came
    headers: dict[str, str] = field(default_factory=dict)  # of the answer, in lower case

    def answered(self, status: int, headers: Any) -> None:
        """Note the answer's head."""
        self.status_code = status
        self.headers = statuses.in_lower_case(headers)

    @property
    def succeeded(self) -> bool:
        """Whether the answer was a 2xx."""
        return self.status_code is not None and statuses.is_success(self.status_code)

    @property
    def may_have_acted(self) -> bool:
        """All may have, but one that never left, a refused one, and a read that went well."""
        if not self.left:
            return False
        if self.status_code is None:
            return True
        if self.succeeded:
            return self.is_write
        refused = 400 <= self.status_code < 500 or self.status_code in (307, 308, 529)
        return not refused


@dataclass
class Watch:
    """The requests of one call, in order."""

    key: str
    began: float = field(default_factory=time.monotonic)
    requests: list[Sent] = field(default_factory=list)

    def may_have_missed_one(self) -> bool:
        """Whether a request went astray meanwhile in a thread that the tool may have started."""
        return any(sent.may_have_acted and not sent.succeeded for sent in self.of_other_threads())

    def of_other_threads(self) -> list[Sent]:
        """What was sent meanwhile outside any call. The tool may have started those threads."""
        return [sent for sent in list(_of_other_threads) if sent.at >= self.began]

    def repeat_mark(self) -> dict[str, Any]:
        """The detail of an accepted receipt: whether an earlier call had the effect."""
        for sent in self.requests:
            if sent.has_key and sent.may_have_acted:
                return statuses.repeat_mark(sent.headers)
        return {}


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)
_of_other_threads: deque[Sent] = deque(maxlen=1000)
_awaiting_answer: WeakKeyDictionary[Any, Sent] = WeakKeyDictionary()  # by connection


def watch(key: str) -> Watch:
    """From now on, count what this thread and its tasks send as part of one call."""
    started = Watch(key)
    _watch.set(started)
    return started


@cache
def install() -> None:
    """Wrap the clients, once. A deployment without Python tools never does."""
    import httpx
    import httpx2

    _wrap_http_client(http.client.HTTPConnection)
    _wrap_httpx(httpx)
    _wrap_httpx(httpx2)


def _note(method: str, host: str, target: str, header_values: list[str]) -> Sent:
    signs_in = target.partition("?")[0].endswith("/token")  # as with OAuth
    sent = Sent(host, is_write=method not in ("GET", "HEAD", "OPTIONS") and not signs_in)
    current = _watch.get()
    if current is None:
        _of_other_threads.append(sent)
        return sent
    sent.has_key = any(value.strip('" ') == current.key for value in header_values)
    current.requests.append(sent)
    return sent


def _wrap_http_client(connection: Any) -> None:
    send = connection.send
    getresponse = connection.getresponse

    @wraps(send)
    def noting_send(self: Any, data: Any) -> None:
        if isinstance(data, bytes) and (line := _REQUEST_LINE.match(data)):
            if self.sock is None and self.auto_open:
                self.connect()  # as `send` would: what fails here has not left
            head = data.partition(b"\r\n\r\n")[0].decode("latin-1")
            values = [header.partition(":")[2] for header in head.split("\r\n")]
            target = line[2].decode("latin-1")
            _awaiting_answer[self] = _note(line[1].decode(), self.host, target, values)
        send(self, data)

    @wraps(getresponse)
    def noting_getresponse(self: Any) -> Any:
        response = getresponse(self)
        if sent := _awaiting_answer.pop(self, None):
            sent.answered(response.status, response.headers)
        return response

    connection.send = noting_send
    connection.getresponse = noting_getresponse


def _wrap_httpx(library: Any) -> None:
    handle = library.HTTPTransport.handle_request
    handle_async = library.AsyncHTTPTransport.handle_async_request
    before_sending = (
        library.ConnectError,
        library.ConnectTimeout,
        library.PoolTimeout,
        library.ProxyError,
        library.UnsupportedProtocol,
        library.LocalProtocolError,
    )

    @contextmanager
    def noted(request: Any) -> Iterator[Sent]:
        url = request.url
        sent = _note(request.method, url.host, url.path, list(request.headers.values()))
        try:
            yield sent
        except before_sending:
            sent.left = False
            raise

    @wraps(handle)
    def noting_handle(self: Any, request: Any) -> Any:
        with noted(request) as sent:
            response = handle(self, request)
        sent.answered(response.status_code, response.headers)
        return response

    @wraps(handle_async)
    async def noting_handle_async(self: Any, request: Any) -> Any:
        with noted(request) as sent:
            response = await handle_async(self, request)
        sent.answered(response.status_code, response.headers)
        return response

    library.HTTPTransport.handle_request = noting_handle
    library.AsyncHTTPTransport.handle_async_request = noting_handle_async

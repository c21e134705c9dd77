"""The ASGI application. A request gets a thread only once all of it has arrived."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from a2wsgi import WSGIMiddleware
from django.conf import settings

from dashboard.views.upload import MAX_UPLOAD
from dashboard.web.front.light import Answer, LightRoutes

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

THREADS = 64  # for Django
SILENCE = 60  # seconds for which a sender may pause
IN_MEMORY = 2**20  # a larger body waits on disk
CHUNK = 2**16


class Refused(Exception):
    """The request's body will not be read to its end."""

    def __init__(self, status: HTTPStatus, detail: str) -> None:
        self.answer = Answer.of({"detail": detail}, status)


class Front:
    """Serves a WSGI application, and the light routes beside it."""

    def __init__(self, django: Any) -> None:
        self._django: Any = WSGIMiddleware(django, workers=THREADS)
        self._light = LightRoutes()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._django(scope, receive, send)
            return
        with SpooledTemporaryFile(IN_MEMORY) as body:
            try:
                await _read(scope, receive, body)
            except ConnectionError:
                return
            except Refused as refusal:
                await _send(send, refusal.answer, close=True)
                return
            size = body.tell()
            if answer := await self._light.answer(scope, body, hang_up=receive):
                await _send(send, answer)
            else:
                await self._django(_for_django(scope, size), _replay(body, size), send)


async def _read(scope: Message, receive: Receive, body: IO[bytes]) -> None:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if scope["path"].endswith("/import/"):
        limit += MAX_UPLOAD
    too_large = Refused(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"body: is larger than {limit // 2**20:,} MiB"
    )
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        raise too_large
    while True:
        try:
            async with asyncio.timeout(SILENCE):
                message = await receive()
        except TimeoutError:
            stalled = f"body: nothing more came for {SILENCE} seconds"
            raise Refused(HTTPStatus.REQUEST_TIMEOUT, stalled) from None
        if message["type"] == "http.disconnect":
            raise ConnectionError
        body.write(message.get("body", b""))
        if body.tell() > limit:
            raise too_large
        if not message.get("more_body"):
            return


def _for_django(scope: Message, size: int) -> Message:
    """With the body's true length. To WSGI, a header with _ in its name would pass for another."""
    headers = [
        (name, value)
        for name, value in scope["headers"]
        if b"_" not in name and name not in (b"content-length", b"transfer-encoding")
    ]
    return scope | {"headers": [*headers, (b"content-length", b"%d" % size)]}


def _replay(body: IO[bytes], size: int) -> Receive:
    body.seek(0)

    async def receive() -> Message:
        chunk = body.read(CHUNK)
        return {"type": "http.request", "body": chunk, "more_body": body.tell() < size}

    return receive


async def _send(send: Send, answer: Answer, *, close: bool = False) -> None:
    headers = [
        (b"content-type", b"application/json; charset=utf-8"),
        (b"content-length", b"%d" % len(answer.body)),
        (b"cache-control", b"no-store"),
        (b"x-content-type-options", b"nosniff"),
    ]
    if close:
        headers.append((b"connection", b"close"))
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})

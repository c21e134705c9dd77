"""Has Anymail's backends read their replies within Nixie's limits, and keep them as evidence."""

from io import BytesIO
from typing import Any

from urllib3 import HTTPResponse

from evidence.tools import bodies, statuses
from evidence.tools.base import Call
from evidence.tools.exchanges import Reply

CHUNK_BYTES = 2**16


def listen(backend: Any, call: Call, *, headers: dict[str, str]) -> list[Reply]:
    """Prepare an open backend for one call. The list gets the reply when it comes."""
    replies: list[Reply] = []

    def keep(status: int, reply_headers: Any, raw: HTTPResponse) -> HTTPResponse:
        """Read the body, and return a copy for the library to read in its turn."""
        with raw:
            body = bodies.read(raw.stream(CHUNK_BYTES, decode_content=True), call)
        replies.append(Reply(status, statuses.in_lower_case(reply_headers), body))
        content = b"" if body.flaw else body.content
        return HTTPResponse(BytesIO(content), preload_content=False)

    def on_requests_response(response: Any, **_: Any) -> None:
        response.raw = keep(response.status_code, response.headers, response.raw)

    def send_for_botocore(request: Any, **_: Any) -> Any:
        # botocore has no hook between a reply's head and its body, so its sending is done here.
        call.check_deadline()
        request.stream_output = True
        response = backend.client._endpoint.http_session.send(request)
        response.raw = keep(response.status_code, response.headers, response.raw)
        return response

    if session := getattr(backend, "session", None):
        session.max_redirects = 0
        session.headers.update(headers)
        session.hooks["response"].append(on_requests_response)
    elif client := getattr(backend, "client", None):
        client.meta.events.register("before-send.sesv2", send_for_botocore)
    return replies

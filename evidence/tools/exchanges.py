"""One HTTP request and its reply. Only the kinds of tool that speak HTTP load this module."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx2

from evidence.tools import bodies
from evidence.tools.base import Call
from evidence.tools.remote import tls


@cache
def system_tls() -> ssl.SSLContext:
    """Trusts the operating system's authorities, as the SDKs of models do."""
    return httpx2.create_ssl_context()


@dataclass(frozen=True)
class Reply:
    """What an HTTP server answered."""

    status: int
    headers: Mapping[str, str]
    body: bodies.Body

    def json(self) -> Any:
        """What its body holds, or a ValueError that says in a sentence why that is not known."""
        if self.status == 204 or self.headers.get("content-length") == "0":
            return None  # it was meant to be empty, unlike a body that never came
        try:
            return self.body.json()
        except ValueError as error:
            raise ValueError(f"The reply {error}.") from None


def exchange(
    method: str,
    url: str,
    call: Call,
    *,
    headers: list[dict[str, str]],
    content: str | None = None,
    trust: ssl.SSLContext | None = None,
) -> Reply:
    """Make one request, and follow no redirect. Of headers with one name, the last is sent.

    Each has a fresh connection: a stale one fails just as a lost reply does.
    """

    def before_sending(event: str, _: object) -> None:
        if event.endswith("send_request_headers.started"):
            call.check_deadline()

    with httpx2.Client(verify=trust or tls(None), timeout=call.seconds_left) as client:
        for some_headers in headers:
            client.headers.update(some_headers)
        trace = {"trace": before_sending}
        with client.stream(method, url, content=content, extensions=trace) as response:
            body = bodies.read(response.iter_bytes(), call)
            return Reply(response.status_code, response.headers, body)

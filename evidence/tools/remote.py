"""What the tool kinds that call a server have in common: address, secrets, TLS, one request."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx
import httpx2
from pydantic import AfterValidator, Field

from evidence.tools import bodies
from evidence.tools.base import Call

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def secret(variable: str | None) -> str:
    """The value of an environment variable. Empty if it is not set, or none is named."""
    return os.environ.get(variable or "", "").strip()


def url_of(*schemes: str) -> AfterValidator:
    """A validator for an address that has one of these schemes, and no password."""

    def check(url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or " " in url:
            beginnings = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"must be an address that starts with {beginnings}")
        if parts.password is not None:
            raise ValueError("must not hold a password; name an environment variable instead")
        return url

    return AfterValidator(check)


@cache
def tls(ca_file: str | None) -> ssl.SSLContext:
    """Checks certificates and host names. Making one is slow, so it is kept."""
    if ca_file:
        return ssl.create_default_context(cafile=ca_file)
    return httpx.create_ssl_context()


@cache
def system_tls() -> ssl.SSLContext:
    """Trusts the operating system's authorities, as the SDKs of models do."""
    return httpx2.create_ssl_context()


def _loadable(ca_file: str) -> str:
    try:
        tls(ca_file)
    except OSError as error:
        raise ValueError(f"cannot be read as PEM certificates: {error.strerror}") from None
    return ca_file


HttpUrl = Annotated[str, url_of("http", "https")]
CaFile = Annotated[str, AfterValidator(_loadable)]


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

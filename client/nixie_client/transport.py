"""Carries requests to Nixie, and sends one again only where that cannot do anything twice."""

import json
import time
from http import HTTPStatus
from typing import Any

import httpx

from nixie_client.errors import NixieError

BACKOFF = 0.25  # seconds, doubled for each try that has failed
NEVER_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout)


class Transport:
    """The connections to one Nixie, under one token. A request is sent at most `tries` times."""

    def __init__(self, url: str, token: str, *, tries: int) -> None:
        self._tries = tries
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={
                "Authorization": f"Bearer {token.strip()}",
                "Content-Type": "application/json",
            },
            timeout=httpx.Timeout(30, connect=5),
        )

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        body: Any = None,
        query: dict[str, Any] | None = None,
        repeatable: bool = True,
    ) -> Any:
        """The JSON of Nixie's answer, or a NixieError.

        A request that is not `repeatable` is sent again only if it cannot have arrived.
        """
        content = None if body is None else json.dumps(body, allow_nan=False)
        tried = 0
        while True:
            try:
                answer = self._http.request(method, path, content=content, params=query)
            except httpx.TransportError as error:
                problem = NixieError(f"Nixie did not answer: {error!r}")
                may_retry = repeatable or isinstance(error, NEVER_CONNECTED)
            else:
                if answer.is_success:
                    return answer.json()
                problem = _refusal(answer)
                may_retry = repeatable and _is_transient(answer.status_code)
            tried += 1
            if not may_retry or tried >= self._tries:
                raise problem
            time.sleep(BACKOFF * 2**tried)


def _is_transient(status: int) -> bool:
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS


def _refusal(answer: httpx.Response) -> NixieError:
    return NixieError(
        f"HTTP {answer.status_code}: {answer.text[:500]}",
        status=answer.status_code,
        code=_code_in(answer),
    )


def _code_in(answer: httpx.Response) -> str | None:
    try:
        body = answer.json()
    except ValueError:  # such as a proxy's error page
        return None
    if isinstance(body, dict) and isinstance(body.get("code"), str):
        return body["code"]
    return None

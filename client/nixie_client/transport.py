"""Carries requests to Nixie, and sends one again only where that cannot do anything twice."""

import os
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx

from nixie_client.errors import NixieError
from nixie_client.values import as_json_text

BACKOFF = 0.25  # seconds, doubled for each try that has failed
LONGEST_WAIT = 20  # seconds for which one request asks Nixie to hold its answer
NEVER_CONNECTED = (httpx.ConnectError, httpx.ConnectTimeout)


class Transport:
    """The connections to one Nixie, under one token. A request is sent at most `tries` times."""

    def __init__(self, url: str, token: str, *, tries: int) -> None:
        self.url = url.rstrip("/")
        self.token = token.strip()
        self.is_closed = False
        self._tries = tries
        self._headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
        }
        self._connections = {os.getpid(): self._connect()}

    def close(self) -> None:
        """Close the connections."""
        self.is_closed = True
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        body: Any = None,
        query: dict[str, Any] | None = None,
        repeatable: bool = True,
        tries: int | None = None,
        timeout: float = 30,
    ) -> Any:
        """The JSON of Nixie's answer, or a NixieError.

        A request that is not `repeatable` is sent again only if it cannot have arrived.
        """
        if self.is_closed:
            raise NixieError("This client has been closed.")
        content = None if body is None else as_json_text(body, f"The body of {method} {path}")
        limits = httpx.Timeout(timeout, connect=min(timeout, 5))
        url = f"{self.url}/api/v1{path}"  # from parts, httpx would parse it three times
        if query:
            url += f"?{httpx.QueryParams(query)}"
        tried = 0
        while True:
            try:
                answer = self._http.request(method, url, content=content, timeout=limits)
            except httpx.RequestError as error:
                problem = _no_answer(error)
                may_retry = repeatable or isinstance(error, NEVER_CONNECTED)
            else:
                if answer.is_success:
                    return _json_in(answer)
                problem = _refusal(answer)
                may_retry = repeatable and is_transient(answer.status_code)
            tried += 1
            if not may_retry or tried >= (tries or self._tries):
                raise problem
            time.sleep(BACKOFF * 2**tried)

    def connect_async(self) -> httpx.AsyncClient:
        """Connections for `wait`, which belong to one event loop."""
        return httpx.AsyncClient(base_url=f"{self.url}/api/v1", headers=self._headers)

    async def wait(self, http: httpx.AsyncClient, path: str, body: Any, seconds: float) -> Any:
        """One POST whose answer Nixie may hold back. Cancelling it hangs up."""
        limits = httpx.Timeout(seconds + 10, connect=5)
        try:
            answer = await http.post(path, json=body, params={"wait": seconds}, timeout=limits)
        except httpx.RequestError as error:
            raise _no_answer(error) from None
        if not answer.is_success:
            raise _refusal(answer)
        return _json_in(answer)

    @property
    def _http(self) -> httpx.Client:
        """A forked child must not talk over its parent's sockets."""
        pid = os.getpid()
        if pid not in self._connections:
            self._connections.setdefault(pid, self._connect())
        return self._connections[pid]

    def _connect(self) -> httpx.Client:
        return httpx.Client(
            headers=self._headers,
            limits=httpx.Limits(max_connections=None),  # a heartbeat never queues behind waits
        )


def run_path(run_id: str) -> str:
    """The path of a run, under which its routes are."""
    if not isinstance(run_id, str):
        raise TypeError(f"A run's id is text, and {run_id!r} is not. Give it as `str(...)`.")
    return f"/runs/{quote(run_id, safe='')}"


def _no_answer(error: httpx.RequestError) -> NixieError:
    return NixieError(f"Nixie did not answer: {error!r}")


def _json_in(answer: httpx.Response) -> Any:
    try:
        return answer.json()
    except ValueError:
        message = f"The answer is not JSON. Is this Nixie's address? {answer.text[:200]}"
        raise NixieError(message, status=answer.status_code) from None


def is_transient(status: int) -> bool:
    """Whether a request that got this HTTP status may work later."""
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS


def _refusal(answer: httpx.Response) -> NixieError:
    facts = _facts_in(answer)
    detail = facts.get("detail")
    if not isinstance(detail, str):
        detail = answer.text
    if answer.status_code == HTTPStatus.UNAUTHORIZED:
        detail = f"{detail.rstrip('.')}. Check NIXIE_TOKEN: it may be wrong, revoked or expired."
    error = NixieError(f"HTTP {answer.status_code}: {detail[:500]}", answer.status_code)
    error.facts = facts
    if isinstance(facts.get("code"), str):
        error.code = facts["code"]
    return error


def _facts_in(answer: httpx.Response) -> dict[str, Any]:
    try:
        body = answer.json()
    except ValueError:  # such as a proxy's error page
        return {}
    if isinstance(body, dict):
        return body
    return {}

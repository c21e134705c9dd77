"""Nixie's HTTP API. A request is sent again only where that cannot do anything twice."""

import json
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict
from urllib.parse import quote

import httpx


class Step(TypedDict):
    run_id: str
    step_id: str
    status: str
    idempotency_key: str
    provider_message_id: str | None
    attempts: int
    result: Any


class Run(TypedDict):
    run_id: str
    workflow: str
    status: str
    steps: list[Step]


class Letter(TypedDict):
    id: int
    run_id: str
    status: str
    reason: str
    error_code: str
    error_message: str
    completed_steps: list[str]


class NixieError(Exception):
    """`status` is that of Nixie's refusal, or None if it did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Stopped(NixieError):
    """The run has stopped and waits for an operator. Ask again once they have replayed it."""


class Client:
    def __init__(self, url: str | None = None, token: str | None = None, *, tries: int = 5) -> None:
        """By default, from NIXIE_URL and NIXIE_TOKEN."""
        url, token = url or os.environ.get("NIXIE_URL"), token or os.environ.get("NIXIE_TOKEN")
        if not (url and token):
            raise NixieError("Give a url and a token, or set NIXIE_URL and NIXIE_TOKEN.")
        self._tries = tries
        self._http = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={
                "Authorization": f"Bearer {token.strip()}",
                "Content-Type": "application/json",
            },
            timeout=httpx.Timeout(30, connect=5),
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def start_run(self, run_id: str, workflow: str, **fields: Any) -> Run:
        """With `input`, `steps` or `open=True`. The same call again returns the same run."""
        return self._ask("POST", "/runs", {"run_id": run_id, "workflow": workflow, **fields})

    def run(self, run_id: str) -> Run:
        return self._ask("GET", f"/runs/{quote(run_id, safe='')}")

    def step(
        self,
        run_id: str,
        step_id: str,
        tool: str,
        payload: Any,
        *,
        timeout: float = 600,
        **fields: Any,
    ) -> Step:
        """Add a step to an open run and wait for its receipt. Asking again gets the first."""
        path, until = f"/runs/{quote(run_id, safe='')}/steps", time.monotonic() + timeout
        body = {"step_id": step_id, "tool": tool, "payload": payload, **fields}
        while True:
            wait = min(max(until - time.monotonic(), 0), 20)
            step = self._ask("POST", path, body, wait=wait)
            if step["status"] == "accepted" and not step["undone"]:
                return step
            if step["run_status"] != "running":
                raise Stopped(
                    f"Run {run_id} is {step['run_status']}, and {step_id} is {step['status']}."
                )
            if not wait:
                raise TimeoutError(f"{step_id} is still {step['status']}. Asking again is safe.")
            time.sleep(0.2)

    def close_run(self, run_id: str) -> Run:
        return self._ask("POST", f"/runs/{quote(run_id, safe='')}/close")

    def report(self, record: dict[str, Any]) -> dict[str, Any]:
        """Report a failure. It is given a time first, by which Nixie knows it again."""
        timed = record.get("enqueuedAt") or record.get("enqueued_at")
        now = {} if timed else {"enqueuedAt": datetime.now(UTC).isoformat()}
        return self._ask("POST", "/dead-letters", record | now)

    def succeeded(self, key: str) -> None:
        """Report that the replay with this key ran to its end."""
        self._ask("POST", f"/replays/{quote(key, safe='')}/succeeded")

    def letters(self, **filters: Any) -> Iterator[Letter]:
        cursor = ""
        while cursor is not None:
            page = self._ask("GET", "/dead-letters", cursor=cursor, **filters)
            yield from page["items"]
            cursor = page["next_cursor"]

    def plan(self, letter_id: int, **options: Any) -> dict[str, Any]:
        return self._ask("GET", f"/dead-letters/{letter_id}/plan", **options)

    def act(
        self,
        letter_id: int,
        action: Literal["replay", "compensate", "discard", "restore", "resolve"],
        reason: str,
        **fields: Any,
    ) -> dict[str, Any]:
        """Never sent again once it may have arrived. After a NixieError, look at the letter."""
        body = {"reason": reason, **fields}
        return self._ask("POST", f"/dead-letters/{letter_id}/{action}", body, repeatable=False)

    def _ask(
        self, method: str, path: str, body: Any = None, repeatable: bool = True, **query: Any
    ) -> Any:
        content = None if body is None else json.dumps(body, allow_nan=False)
        for tried in range(self._tries):
            time.sleep(0.25 * 2**tried if tried else 0)
            try:
                answer = self._http.request(method, path, content=content, params=query)
            except httpx.TransportError as error:
                problem = NixieError(f"Nixie did not answer: {error!r}")
                again = repeatable or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            else:
                if answer.is_success:
                    return answer.json()
                problem = NixieError(
                    f"HTTP {answer.status_code}: {answer.text[:500]}", answer.status_code
                )
                again = repeatable and (answer.status_code >= 500 or answer.status_code == 429)
            if not again:
                break
        raise problem

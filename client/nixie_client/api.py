"""Nixie's HTTP API, as the methods of `Client`."""

import os
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, Literal, TypedDict
from urllib.parse import quote

from nixie_client.errors import NixieError, Stopped
from nixie_client.transport import Transport

LONGEST_WAIT = 20  # seconds for which one request asks Nixie to hold its answer
PAUSE = 0.2  # seconds between two such requests


class Step(TypedDict):
    """A step, with the provider's receipt once it has one."""

    run_id: str
    step_id: str
    status: str
    idempotency_key: str
    provider_message_id: str | None
    attempts: int
    result: Any


class Run(TypedDict):
    """A run and its steps so far."""

    run_id: str
    workflow: str
    status: str
    steps: list[Step]


class Letter(TypedDict):
    """A dead letter: the record of a run that stopped."""

    id: int
    run_id: str
    status: str
    reason: str
    error_code: str
    error_message: str
    completed_steps: list[str]


class Client:
    """Talks to one Nixie. The url and the token default to NIXIE_URL and NIXIE_TOKEN."""

    def __init__(self, url: str | None = None, token: str | None = None, *, tries: int = 5) -> None:
        url = url or os.environ.get("NIXIE_URL")
        token = token or os.environ.get("NIXIE_TOKEN")
        if not url or not token:
            raise NixieError("Give a url and a token, or set NIXIE_URL and NIXIE_TOKEN.")
        self._transport = Transport(url, token, tries=tries)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def start_run(self, run_id: str, workflow: str, **fields: Any) -> Run:
        """With `input`, `steps` or `open=True`. The same call again returns the same run."""
        body = {"run_id": run_id, "workflow": workflow, **fields}
        return self._transport.request("POST", "/runs", body=body)

    def run(self, run_id: str) -> Run:
        """The run as it stands now."""
        return self._transport.request("GET", _run_path(run_id))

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
        path = f"{_run_path(run_id)}/steps"
        body = {"step_id": step_id, "tool": tool, "payload": payload, **fields}
        deadline = time.monotonic() + timeout
        while True:
            seconds_left = max(deadline - time.monotonic(), 0)
            query = {"wait": min(seconds_left, LONGEST_WAIT)}
            step = self._transport.request("POST", path, body=body, query=query)
            if step["status"] == "accepted" and not step["undone"]:
                return step
            if step["run_status"] != "running":
                raise Stopped(
                    f"Run {run_id} is {step['run_status']}, and {step_id} is {step['status']}."
                )
            if seconds_left == 0:
                raise TimeoutError(f"{step_id} is still {step['status']}. Asking again is safe.")
            time.sleep(PAUSE)

    def close_run(self, run_id: str) -> Run:
        """Say that an open run gets no more steps."""
        return self._transport.request("POST", f"{_run_path(run_id)}/close")

    def report(self, record: dict[str, Any]) -> dict[str, Any]:
        """Report a failure. It is given a time first, by which Nixie knows it again."""
        has_time = record.get("enqueuedAt") or record.get("enqueued_at")
        if not has_time:
            record = record | {"enqueuedAt": datetime.now(timezone.utc).isoformat()}
        return self._transport.request("POST", "/dead-letters", body=record)

    def succeeded(self, key: str) -> None:
        """Report that the replay with this key ran to its end."""
        self._transport.request("POST", f"/replays/{quote(key, safe='')}/succeeded")

    def letters(self, **filters: Any) -> Iterator[Letter]:
        """Every letter that fits the filters, fetched a page at a time."""
        cursor = ""
        while cursor is not None:
            query = dict(cursor=cursor, **filters)
            page = self._transport.request("GET", "/dead-letters", query=query)
            yield from page["items"]
            cursor = page["next_cursor"]

    def plan(self, letter_id: int, **options: Any) -> dict[str, Any]:
        """What an action on the letter would do. Give its `plan_hash` to `act`."""
        return self._transport.request("GET", f"/dead-letters/{letter_id}/plan", query=options)

    def act(
        self,
        letter_id: int,
        action: Literal["replay", "compensate", "discard", "restore", "resolve"],
        reason: str,
        **fields: Any,
    ) -> dict[str, Any]:
        """Never sent again once it may have arrived. After a NixieError, look at the letter."""
        path = f"/dead-letters/{letter_id}/{action}"
        body = {"reason": reason, **fields}
        return self._transport.request("POST", path, body=body, repeatable=False)


def _run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"

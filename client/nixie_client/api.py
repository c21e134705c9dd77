"""Nixie's HTTP API, as the methods of `Client`."""

import asyncio
import dataclasses
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import quote

from nixie_client import serving
from nixie_client.agent import Agent
from nixie_client.calls import StepCall
from nixie_client.context import Scope, find_scope
from nixie_client.errors import NixieError, Refused, Stopped
from nixie_client.guards import Guard
from nixie_client.ids import valid_id
from nixie_client.jobs import Workflows
from nixie_client.spool import spool_folder
from nixie_client.tracing import as_metadata, with_trace
from nixie_client.transport import LONGEST_WAIT, Transport, run_path
from nixie_client.values import as_json_text, as_payload
from nixie_client.waiting import BRIEFLY, Seconds, as_block_for

PAUSE = 0.2  # the fewest seconds between two requests that ask Nixie to wait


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
    metadata: dict[str, str]
    status: str
    result: Any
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
    """Talks to one Nixie. The url and the token default to NIXIE_URL and NIXIE_TOKEN.

    Receipts that cannot be delivered wait under `spool`. `secrets` are masked in the errors and
    model turns that a guard sends, as are the values of variables that are named like secrets.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        tries: int = 5,
        spool: str | Path | None = None,
        secrets: Sequence[str] = (),
    ) -> None:
        url = url or os.environ.get("NIXIE_URL")
        token = token or os.environ.get("NIXIE_TOKEN")
        if not url or not token:
            raise NixieError("Give a url and a token, or set NIXIE_URL and NIXIE_TOKEN.")
        self._transport = Transport(url, token, tries=tries)
        self._spool = spool_folder(spool)
        self._secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        self._agents: dict[int, Agent] = {}  # by process id: a forked child is another agent

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def guard(
        self,
        run_id: str,
        workflow: str,
        *,
        input: Any = None,
        subject: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        expires_at: datetime | str | None = None,
        test: bool = False,
        block_for: Seconds | None = None,
    ) -> Guard:
        """Start or resume a run, for `with` or `async with`. Effects inside are its steps.

        It blocks while the run waits for an approval, a time or a signal. With `block_for`, it
        leaves the run after that many seconds of nothing but waiting, and raises `Waiting`.
        `metadata` is a few short strings; it gains the id of the current OpenTelemetry trace.
        """
        fields = {
            "input": input,
            "subject": subject,
            "expires_at": expires_at,
            "test": test or None,
        }
        guard = Guard(self._agent, run_id, workflow, fields, block_for=as_block_for(block_for))
        guard.metadata = as_metadata(metadata)
        return guard

    def serve(
        self,
        workflows: Workflows,
        *,
        concurrency: int = 8,
        block_for: Seconds | None = BRIEFLY,
        stop: threading.Event | None = None,
    ) -> None:
        """Resume these workflows' runs whenever they may go on, and do their undos and look-ups.

        Returns after `stop` is set, Ctrl-C or SIGTERM, once the runs that it has begun have ended.
        A run that has only waited for `block_for` seconds is left, and resumed when its wait ends.
        """
        serving.serve(
            self._agent(),
            workflows,
            concurrency=concurrency,
            block_for=as_block_for(block_for),
            stop=stop,
        )

    async def aserve(
        self,
        workflows: Workflows,
        *,
        concurrency: int = 8,
        block_for: Seconds | None = BRIEFLY,
        stop: asyncio.Event | None = None,
    ) -> None:
        """`serve` on this loop, until `stop` is set or the task is cancelled."""
        stop = stop or asyncio.Event()
        await serving.aserve(
            self._agent(),
            workflows,
            concurrency=concurrency,
            block_for=as_block_for(block_for),
            is_stopped=stop.is_set,
        )

    def resume(
        self, run_id: str, workflows: Workflows, *, block_for: Seconds | None = BRIEFLY
    ) -> int:
        """Do what `serve` would for one run, now. Returns the number of jobs, which may be 0."""
        return serving.resume(self._agent(), run_id, workflows, block_for=as_block_for(block_for))

    async def aresume(
        self, run_id: str, workflows: Workflows, *, block_for: Seconds | None = BRIEFLY
    ) -> int:
        """`resume`, without blocking the loop."""
        agent = self._agent()
        loop = asyncio.get_running_loop()
        seconds = as_block_for(block_for)
        return await agent.off_loop(
            lambda: serving.resume(agent, run_id, workflows, loop, block_for=seconds)
        )

    def start_run(self, run_id: str, workflow: str, **fields: Any) -> Run:
        """With `input`, `steps` or `open=True`. The same call again returns the same run."""
        if fields.get("open") and self._scope_of(run_id):  # the guard has started it
            for step in fields.get("steps") or []:
                self.step(run_id, **step)
            return self.run(run_id)
        body = {"run_id": run_id, "workflow": workflow, **fields}
        return self._transport.request("POST", "/runs", body=with_trace(body))

    def start_runs(self, runs: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Start up to 1,000 runs, or none if one is refused. Each has `start_run`'s arguments.

        Returns the `run_id` of each, and whether it was `created` now or by an earlier call.
        """
        body = {"runs": [with_trace(dict(run)) for run in runs]}
        return self._transport.request("POST", "/bulk/runs", body=body)["runs"]

    def run(self, run_id: str) -> Run:
        """The run as it stands now."""
        return self._transport.request("GET", run_path(run_id))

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
        """Add a step to an open run and wait for its receipt. Asking again gets the first.

        A TimeoutError does not take the step back. Inside a guard, the time that a person takes to
        approve it does not count: the guard's `block_for` says how long that blocks.
        """
        step_id = valid_id(step_id)
        payload = json.loads(as_json_text(payload, f"The payload of the step {step_id}"))
        if scope := self._scope_of(run_id):
            named = dataclasses.replace(scope, step_id=step_id)
            return _guarded_step(
                StepCall(named, tool, payload, None, fields=fields, patience=timeout)
            )
        path = f"{run_path(run_id)}/steps"
        body = {"step_id": step_id, "tool": tool, "payload": payload, **fields}
        deadline = time.monotonic() + timeout
        while True:
            asked_at = time.monotonic()
            seconds_left = max(deadline - asked_at, 0)
            query = {"wait": min(seconds_left, LONGEST_WAIT)}
            try:
                step = self._transport.request("POST", path, body=body, query=query)
            except NixieError as error:
                if error.code == "run_stopped":
                    raise Stopped(str(error), error.status, error.code) from None
                raise
            if step["status"] == "accepted" and not step["undone"]:
                return step
            if step["run_status"] != "running":
                raise Stopped(
                    f"Run {run_id} is {step['run_status']}, and {step_id} is {step['status']}."
                )
            if seconds_left == 0:
                raise TimeoutError(f"{step_id} {_not_ended(step)}. Asking again is safe.")
            time.sleep(max(asked_at + PAUSE - time.monotonic(), 0))

    def close_run(self, run_id: str) -> Run:
        """Say that an open run gets no more steps. Inside its guard, leaving that does so."""
        if self._scope_of(run_id):
            return self.run(run_id)
        return self._transport.request("POST", f"{run_path(run_id)}/close")

    def signal(self, run_id: str, signal_id: str, name: str, data: Any = None) -> dict[str, Any]:
        """Give a run news that it waits for, now or later. A `signal_id` counts once."""
        body = {"signal_id": signal_id, "name": name, "data": as_payload(data)}
        return self._transport.request("POST", f"{run_path(run_id)}/signals", body=body)

    def cancel(self, run_id: str, reason: str) -> Run:
        """As an operator, let no further step of the run start."""
        return self._decide(f"{run_path(run_id)}/cancel", reason=reason)

    def approvals(self, **filters: Any) -> Iterator[dict[str, Any]]:
        """The calls that wait for a person's yes. An agent's token must give a `run_id`."""
        return self._pages("/approvals", filters)

    def approve(self, approval_id: int, reason: str = "", **fields: Any) -> dict[str, Any]:
        """As an operator, let the call go out. A `payload` replaces the one that was asked for."""
        return self._decide(f"/approvals/{approval_id}/approve", reason=reason, **fields)

    def decline(self, approval_id: int, reason: str) -> dict[str, Any]:
        """As an operator, refuse the call."""
        return self._decide(f"/approvals/{approval_id}/decline", reason=reason)

    def report(self, record: dict[str, Any]) -> dict[str, Any]:
        """Report a failure. It is given a time first, by which Nixie knows it again."""
        has_time = record.get("enqueuedAt") or record.get("enqueued_at")
        if not has_time:
            record = record | {"enqueuedAt": datetime.now(timezone.utc).isoformat()}
        return self._transport.request("POST", "/dead-letters", body=with_trace(record))

    def succeeded(self, key: str) -> None:
        """Report that the replay with this key ran to its end."""
        self._transport.request("POST", f"/replays/{quote(key, safe='')}/succeeded")

    def letters(self, **filters: Any) -> Iterator[Letter]:
        """Every letter that fits the filters, fetched a page at a time."""
        return self._pages("/dead-letters", filters)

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
        return self._decide(f"/dead-letters/{letter_id}/{action}", reason=reason, **fields)

    def assign(
        self, cause_id: int, *, owner: str | None = None, ticket: str | None = None
    ) -> dict[str, Any]:
        """As an operator, give a cause an owner or a ticket's address. An empty one removes it."""
        return self._decide(f"/causes/{cause_id}/assign", owner=owner, ticket=ticket)

    def _decide(self, path: str, /, **body: Any) -> Any:
        return self._transport.request("POST", path, body=body, repeatable=False)

    def _pages(self, path: str, filters: dict[str, Any]) -> Iterator[Any]:
        query = filters
        while True:
            page = self._transport.request("GET", path, query=query)
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query = dict(cursor=page["next_cursor"], **filters)

    def _agent(self) -> Agent:
        pid = os.getpid()
        if pid not in self._agents:
            agent = Agent(self._transport, spool=self._spool, secrets=self._secrets)
            self._agents.setdefault(pid, agent)
        return self._agents[pid]

    def _scope_of(self, run_id: str) -> Scope | None:
        """The scope, if this code is inside the guard of that run."""
        scope = find_scope()
        if scope and scope.run.is_named(run_id, self._transport):
            return scope
        return None


def _not_ended(step: dict[str, Any]) -> str:
    if step.get("waiting"):
        return "waits for a person's approval, and goes out if they give it"
    return f"is still {step['status']}, and may still be made"


def _guarded_step(call: StepCall) -> Step:
    call.begin()
    answer = call.answer
    if answer["action"] != "reuse":
        error = Refused(answer["message"], code=answer["code"])
        call.run.note_refusal(error, answer["step_id"])
        raise error
    return {
        "run_id": call.run.run_id,
        "step_id": call.step_id,
        "status": "accepted",
        "idempotency_key": answer["key"],
        "provider_message_id": answer["provider_message_id"] or None,
        "attempts": answer["attempt"],
        "result": answer["result"],
    }

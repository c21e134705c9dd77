"""Passes messages between the caller and the server, and takes out the calls of tools."""

import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from nixie_client import NixieError
from nixie_client.mcp_proxy import calls
from nixie_client.mcp_proxy.knowledge import Knowledge
from nixie_client.mcp_proxy.pipes import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    Message,
    Pipe,
    member,
    parse,
)
from nixie_client.mcp_proxy.runs import Runs
from nixie_client.mcp_proxy.server import NoReply, Server
from nixie_client.tracing import trace_in

RUN_ID = "nixie/run_id"  # in a request's _meta
END = "nixie/end"
METADATA = "nixie/metadata"


class Session:
    """One caller on this process's stdio, and one server."""

    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        knowledge: Knowledge,
        runs: Runs,
        run_id: str | None,
    ) -> None:
        self._server = Server(command, environment)
        self._caller = Pipe(sys.stdout.fileno())
        self._knowledge = knowledge
        self._runs = runs
        self._run_id = run_id
        self._listings: set[str] = set()  # the JSON of the ids of `tools/list` requests
        self._workers: set[threading.Thread] = set()
        self._one_side_left = threading.Event()
        self._server_left = False

    def serve(self) -> int:
        """Relay until either side leaves. Calls in flight end and are recorded first."""
        is_cut_off = True
        try:
            threading.Thread(target=self._read_caller, daemon=True).start()
            server_reader = threading.Thread(target=self._read_server, daemon=True)
            server_reader.start()
            self._one_side_left.wait()
            is_cut_off = self._server_left or not self._caller.has_reader()
            for worker in list(self._workers):
                worker.join(self._knowledge.timeout or calls.USUAL_TIMEOUT)
        finally:
            self._runs.close(is_cut_off=is_cut_off)
            status = self._server.stop()
        server_reader.join(1)
        return status

    def _read_caller(self) -> None:
        try:
            # Not sys.stdin, whose lock a thread must not hold when the interpreter exits.
            for line in os.fdopen(os.dup(0), "rb"):
                if line.strip():
                    self._from_caller(line)
        finally:
            self._one_side_left.set()

    def _read_server(self) -> None:
        try:
            for line in self._server.lines():
                self._from_server(line)
        finally:
            self._server_left = True
            self._one_side_left.set()

    def _from_server(self, line: bytes) -> None:
        message = parse(line.decode(errors="replace"))
        if isinstance(message, dict):
            if "result" in message and (listing := json.dumps(message.get("id"))) in self._listings:
                self._listings.discard(listing)
                self._knowledge.learn(message["result"])
            if self._server.take(message):
                return
        self._caller.write(line)

    def _from_caller(self, line: bytes) -> None:
        message = parse(line)
        if problem := _problem_with(message):
            error = {"code": INVALID_REQUEST, "message": problem}
            self._caller.send({"id": member(message, "id"), "error": error})
            return
        method = member(message, "method")
        if method == "tools/list":
            self._listings.add(json.dumps(message.get("id")))
        elif method == "notifications/cancelled":
            self._server.cancel(member(message, "params", "requestId"))

        if method == "tools/call" and not self._knowledge.is_read_only(message["params"]["name"]):
            self._in_a_thread(self._call, message)
        elif member(message, "params", "_meta", END) and "id" in message:
            self._in_a_thread(self._pass_on, message)
        else:
            self._server.pipe.write(line)

    def _in_a_thread(
        self, answer: Callable[[Message, Future[Message]], Message], request: Message
    ) -> None:
        reply = self._server.expect(request["id"])

        def work() -> None:
            try:
                outcome = answer(request, reply)
                if member(request, "params", "_meta", END) and _went_well(outcome):
                    self._runs.end(self._run_of(request))
            except (NixieError, NoReply) as error:
                outcome = {"error": {"code": INTERNAL_ERROR, "message": str(error)}}
            if "result" in outcome:  # it may have been stored under an older protocol
                outcome = {"result": {"resultType": "complete"} | outcome["result"]}
            self._server.forget(request["id"])
            self._caller.send({"id": request["id"]} | outcome)
            self._workers.discard(worker)

        worker = threading.Thread(target=work, daemon=True)
        self._workers.add(worker)
        worker.start()

    def _call(self, request: Message, reply: Future[Message]) -> Message:
        run = self._runs.for_call(self._run_of(request), _metadata_of(request))
        return calls.answer(request, reply, self._server.pipe, run, self._knowledge)

    def _pass_on(self, request: Message, reply: Future[Message]) -> Message:
        self._server.pipe.send(request)
        return {name: part for name, part in reply.result().items() if name in ("result", "error")}

    def _run_of(self, request: Message) -> str:
        run_id = member(request, "params", "_meta", RUN_ID) or self._run_id
        if not isinstance(run_id, str):
            raise NixieError(
                f"The call belongs to no run. Give the proxy a --run-id, or put {RUN_ID} in _meta."
            )
        return run_id


def _metadata_of(request: Message) -> Message:
    """What the caller gives, and the trace that its call belongs to."""
    given = member(request, "params", "_meta", METADATA) or {}
    if trace := trace_in(member(request, "params", "_meta", "traceparent")):
        return trace | given
    return given


def _problem_with(message: Any) -> str | None:
    """What the proxy cannot read it does not pass on: the server might run it unrecorded."""
    if isinstance(message, list):
        if any(member(part, "method") == "tools/call" for part in message):
            return "Send each tools/call by itself, and not in a batch."
        return None
    if not isinstance(message, dict):
        return "This line is no JSON-RPC message."
    if message.get("method") != "tools/call":
        return None
    name = member(message, "params", "name")
    if "id" not in message or not name or not isinstance(name, str):
        return "A tools/call needs an id and a tool's name."
    for part in ("arguments", "_meta"):
        if not isinstance(member(message, "params", part), dict | None):
            return f"A call's {part} must be an object."
    if not isinstance(member(message, "params", "_meta", METADATA), dict | None):
        return f"A call's {METADATA} must be an object."
    return None


def _went_well(outcome: Message) -> bool:
    result = outcome.get("result")
    if result is None:
        return False
    return not result.get("isError") and result.get("resultType") != "input_required"

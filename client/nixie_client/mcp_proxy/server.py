"""The MCP server's process, and the calls that wait for its reply."""

import json
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from nixie_client.mcp_proxy.pipes import Message, Pipe

EXIT_TIME = 1  # seconds that the server gets to exit by itself, and again after SIGTERM


class NoReply(Exception):
    """The caller cancelled the call, or the server exited."""


class Server:
    """Starts the command, and pairs its replies with the requests that the proxy waits for."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdin
        self.pipe = Pipe(self._process.stdin.fileno())
        self._lock = threading.Lock()
        self._replies: dict[str, Future[Message]] = {}  # by the JSON of a request's id

    def lines(self) -> Iterator[bytes]:
        """What the server writes. When that ends, no awaited reply will come."""
        assert self._process.stdout
        yield from self._process.stdout
        with self._lock:
            for reply in self._replies.values():
                _fail(reply, "The server exited.")

    def expect(self, request_id: Any) -> Future[Message]:
        """The reply to this request is the proxy's, until `forget`."""
        reply: Future[Message] = Future()
        with self._lock:
            self._replies[json.dumps(request_id)] = reply
        return reply

    def forget(self, request_id: Any) -> None:
        """The caller has been answered."""
        with self._lock:
            self._replies.pop(json.dumps(request_id), None)

    def take(self, message: Message) -> bool:
        """Hand a reply to the call that waits for it. Returns false if none does."""
        with self._lock:
            reply = self._replies.get(json.dumps(message.get("id")))
            if reply is None or "method" in message:
                return False
            if not reply.done():
                reply.set_result(message)
            return True

    def cancel(self, request_id: Any) -> None:
        """Stop waiting: a server does not answer a request that was cancelled."""
        with self._lock:
            if reply := self._replies.get(json.dumps(request_id)):
                _fail(reply, "The caller cancelled the call.")

    def stop(self) -> int:
        """End the server as MCP asks: close its input, then SIGTERM, then SIGKILL."""
        assert self._process.stdin
        self.pipe.detach()
        self._process.stdin.close()
        for escalate in (self._process.terminate, self._process.kill):
            try:
                return self._process.wait(EXIT_TIME)
            except subprocess.TimeoutExpired:
                escalate()
        return self._process.wait()


def _fail(reply: Future[Message], why: str) -> None:
    if not reply.done():
        reply.set_exception(NoReply(why))

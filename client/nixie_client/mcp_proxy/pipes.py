"""Lines of JSON-RPC over stdio."""

import json
import os
import threading
import time
from typing import Any

Message = dict[str, Any]

INVALID_REQUEST = -32600
INTERNAL_ERROR = -32603
DYING_TIME = 0.1  # seconds in which a killed process closes the rest of its files


class Pipe:
    """Where whole lines are written, from any thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()

    def write(self, data: bytes) -> bool:
        """Returns false if the reader has gone."""
        rest = memoryview(data)
        with self._lock:
            try:
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            except OSError:
                return False
        return True

    def send(self, message: Message) -> bool:
        """Write one message. Returns false if the reader has gone."""
        return self.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    def detach(self) -> None:
        """Write no more. The descriptor is about to be closed, and its number to be used again."""
        self._descriptor = -1

    def has_reader(self) -> bool:
        """A caller that closes a session still reads, until the server exits. A dead one does not.

        JSON ignores the space by which this finds out.
        """
        time.sleep(DYING_TIME)
        return self.write(b" ")


def parse(line: bytes | str) -> Any:
    """The JSON in a line, or None."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def member(value: Any, *path: str) -> Any:
    """What is at this path of objects, or None."""
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def text_result(text: str, *, is_error: bool) -> Message:
    """A tool's result that the proxy has written itself."""
    return {"content": [{"type": "text", "text": text}], "isError": is_error}

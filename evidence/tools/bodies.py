"""Reads the body of a provider's reply within a limit of size and of time."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from evidence.tools.base import Call
from evidence.values import MAX_RESULT_BYTES, loads

MAX_EXCERPT = 20_000


@dataclass(frozen=True)
class Body:
    """A reply's body, or as much of it as was read."""

    content: bytes
    flaw: str = ""  # why it is not whole, in words that follow "The reply"

    @property
    def excerpt(self) -> str:
        """Its beginning, for a person or for the words of an error."""
        return self.content[:MAX_EXCERPT].decode(errors="replace")

    def json(self) -> Any:
        """What it holds; or a ValueError, in words that follow "The reply"."""
        if self.flaw:
            raise ValueError(self.flaw)
        return loads(self.content)


def read(chunks: Iterable[bytes], call: Call) -> Body:
    """Read a streamed body. It never raises, since the reply's status counts without it.

    The chunks must be of bounded size however tightly the body is compressed. Those of httpx2's
    `iter_bytes` and of urllib3's `stream` are; those of httpx are not.
    """
    content = bytearray()
    try:
        for chunk in chunks:
            # A reply that is late but whole is still evidence; one that drips is given up.
            if content and time.monotonic() > call.deadline:
                return Body(bytes(content), "took too long")
            content += chunk
            if len(content) > MAX_RESULT_BYTES:
                too_large = f"is larger than {MAX_RESULT_BYTES // 2**20} MiB"
                return Body(bytes(content[:MAX_EXCERPT]), too_large)
    except Exception as error:  # each client has exceptions of its own
        return Body(bytes(content), f"broke off ({type(error).__name__})")
    return Body(bytes(content))

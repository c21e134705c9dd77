"""A file as text that is read once, a little at a time."""

import io
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any, NamedTuple

from evidence.errors import Invalid

MAX_RECORD = 64 * 2**20  # characters, in a line or in a JSON value
HEAD = 2**20  # characters, from which a file's layout is told
NOT_UTF8 = "is not UTF-8 text; save the file as UTF-8"
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a stray byte


class Item(NamedTuple):
    """A value in the file, or the problem that kept it from being read."""

    line: int
    size: int = 0
    value: Any = None
    problem: str = ""
    key: str = ""  # under which it stands, in a file that is keyed by id


class Text:
    """Every line end is a newline here. `head` may be looked at before the text is read."""

    def __init__(self, file: IO[bytes]) -> None:
        buffered = io.BufferedReader(file)  # type: ignore[type-var]
        encoding = json.detect_encoding(buffered.peek(4))
        self._stream = io.TextIOWrapper(buffered, encoding, errors="surrogateescape")
        self.head = self._read()

    def pieces(self) -> Iterator[str]:
        """All of it, cut anywhere."""
        return chain([self.head], iter(self._read, ""))

    def lines(self) -> Iterator[str]:
        """All of it, in lines. One that is too long is cut, a little past `MAX_RECORD`."""
        begun = ""
        for piece in self.pieces():
            for part in io.StringIO(piece):
                if len(begun) <= MAX_RECORD:
                    begun += part
                if part.endswith("\n"):
                    yield begun
                    begun = ""
        if begun:
            yield begun

    def _read(self) -> str:
        try:
            return self._stream.read(HEAD)
        except UnicodeError:  # such as UTF-16 that is cut short
            raise Invalid("file", NOT_UTF8) from None


def has_stray_bytes(text: str) -> bool:
    """Whether some of it could not be decoded."""
    return not text.isascii() and bool(_UNDECODED.search(text))


def too_long() -> str:
    """What is wrong with a record that is past the limit."""
    return f"is longer than {MAX_RECORD // 2**20} MiB"

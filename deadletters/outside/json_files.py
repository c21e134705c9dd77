"""Reads the values in a file, each with its line: one object, a JSON array or JSON Lines."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any, NamedTuple

from evidence.errors import Invalid
from evidence.values import TOO_DEEP, loads

MAX_LINE = 64 * 2**20
MAX_DOCUMENT = 256 * 2**20
NOT_UTF8 = "is not UTF-8 text; save the file as UTF-8"
NOT_JSON = (
    "is not JSON. Import the JSON Lines export (.jsonl): "
    "the CSV export is a summary for spreadsheets, without payloads and steps"
)
_BLANKS = b"\xef\xbb\xbf \t\r\n"  # with the bytes of a byte order mark
_VALUE_START = re.compile(r"[^\s,]")
_OPENS_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[")


class Item(NamedTuple):
    """A value in the file, or the problem that kept it from being read."""

    line: int
    size: int = 0
    value: Any = None
    problem: str = ""


def read(file: IO[bytes]) -> Iterator[Item]:
    """The file's items in order. Raises Invalid where none of it can be read."""
    lines = _lines(file)
    head = []
    filled = []  # the first two lines that are not blank
    for line in lines:
        head.append(line)
        if line.strip(_BLANKS):
            filled.append(line)
        if len(filled) == 2:
            break
    if _is_json_lines(filled):
        return _json_lines(chain(head, lines))
    if filled and _is_something_else(filled[0]):
        raise Invalid("file", NOT_JSON)
    content = b"".join([*head, file.read(MAX_DOCUMENT + 1)])
    return _document(_decoded(content))


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """A line that is too long comes in several pieces."""
    while line := file.readline(MAX_LINE):
        yield line


def _is_json_lines(first_lines: list[bytes]) -> bool:
    """One whole object is enough, as the other line may be a broken record."""
    if not first_lines or _OPENS_ARRAY.match(first_lines[0]):
        return False
    items = (_parse_line(number, line) for number, line in enumerate(first_lines, start=1))
    return any(isinstance(item.value, dict) for item in items)


def _is_something_else(first_line: bytes) -> bool:
    """Such as a table. JSON in another encoding has a refusal of its own."""
    return not first_line.lstrip(_BLANKS + b"\xff\xfe\x00").startswith((b"{", b"["))


def _json_lines(lines: Iterator[bytes]) -> Iterator[Item]:
    for number, line in enumerate(lines, start=1):
        if len(line) == MAX_LINE and not line.endswith(b"\n"):
            _skip_rest_of_line(lines)
            yield Item(number, problem=f"is longer than {MAX_LINE // 2**20} MiB")
        elif line.strip(_BLANKS):
            yield _parse_line(number, line)


def _skip_rest_of_line(pieces: Iterator[bytes]) -> None:
    for piece in pieces:
        if piece.endswith(b"\n"):
            return


def _parse_line(number: int, line: bytes) -> Item:
    try:
        return Item(number, size=len(line), value=loads(line.decode("utf-8-sig")))
    except UnicodeError:
        problem = NOT_UTF8
    except ValueError as error:
        # The parser saw this line alone, so its own line number would mislead.
        problem = re.sub(r"line \d+ column \d+ \(char (\d+)\)", r"after \1 characters", str(error))
    return Item(number, size=len(line), problem=problem)


def _decoded(content: bytes) -> str:
    if len(content) > MAX_DOCUMENT:
        raise Invalid("file", f"is larger than {MAX_DOCUMENT // 2**20} MiB; save it as JSON Lines")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("file", NOT_UTF8) from None


def _document(text: str) -> Iterator[Item]:
    """One value after another, inside an array or not, so that each has its line."""
    decoder = json.JSONDecoder()
    in_array = text.lstrip().startswith("[")
    position = text.index("[") + 1 if in_array else 0
    line = 1
    counted_to = 0  # `line` is the line of this position
    while match := _VALUE_START.search(text, position):
        start = match.start()
        line += text.count("\n", counted_to, start)
        counted_to = start
        if in_array and text[start] == "]":
            in_array = False
            position = start + 1
            continue
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            why = TOO_DEEP if isinstance(error, RecursionError) else f"is not valid JSON ({error})"
            yield Item(line, problem=f"{why}, so the rest of the file was not read")
            return
        yield Item(line, size=position - start, value=value)
    if in_array:
        yield Item(line, problem="the array has no closing ], so the file may be cut short")

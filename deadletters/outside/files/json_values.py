"""Reads the records in JSON, each with its line: objects, arrays of them, or JSON Lines."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from deadletters.outside.files import text as texts
from deadletters.outside.files.text import NOT_UTF8, Item, Text
from evidence.values import TOO_DEEP, loads

_BLANKS = "\ufeff \t\n"  # files that were appended to each other may each have a byte order mark
_NEXT_SIGN = re.compile(f"[^{_BLANKS},]")
_LONGEST_WORD = 16  # a value that fails so near the end of what was read may only be cut
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class Layout:
    """Where an object holds records, if it is not itself one."""

    lists: tuple[str, ...] = ()  # in an array under one of these keys
    keyed: bool = False  # each under its id
    ignores: tuple[str, ...] = ()  # keys that are no part of any record


PLAIN = Layout()


class _Broken(Exception):
    """The JSON cannot be read any further."""


def is_json(text: Text) -> bool:
    """Whether it is meant as JSON, and not as a table."""
    return text.head.lstrip(_BLANKS)[:1] in ("", "{", "[") or _is_json_lines(text.head)


def read(text: Text, layout: Layout = PLAIN) -> Iterator[Item]:
    """The file's items in order. In JSON Lines, a broken line harms no other."""
    if _is_json_lines(text.head):
        return _json_lines(text.lines(), layout)
    return _document(text.pieces(), layout)


def first(text: Text, layout: Layout) -> Any:
    """The file's first value, if it is whole in the head."""
    for item in _document(iter([text.head]), layout):
        return item.value
    return None


def _is_json_lines(head: str) -> bool:
    """One whole object is enough, as the other of the first two lines may be a broken record."""
    filled = filter(None, (line.strip(_BLANKS) for line in io.StringIO(head)))
    lines = list(islice(filled, 2))
    if any(line.endswith(("{", "[")) for line in lines) or "".join(lines).startswith("["):
        return False
    return any(map(_is_object, lines))


def _is_object(line: str) -> bool:
    try:
        return isinstance(loads(line), dict)
    except ValueError:
        return False


def _json_lines(lines: Iterator[str], layout: Layout) -> Iterator[Item]:
    for number, line in enumerate(lines, start=1):
        if len(line) > texts.MAX_RECORD:
            yield Item(number, problem=texts.too_long())
            continue
        try:
            yield from _Scanner(line.rstrip("\n"), iter([]), layout, line=number).items()
        except _Broken as broken:
            yield Item(number, size=len(line), problem=str(broken))


def _document(pieces: Iterator[str], layout: Layout) -> Iterator[Item]:
    scanner = _Scanner("", pieces, layout, line=1)
    try:
        yield from scanner.items()
    except _Broken as broken:
        yield Item(scanner.line, problem=f"{broken}, so the rest of the file was not read")


class _Scanner:
    """Steps through the arrays and objects around records. The JSON library reads each record."""

    def __init__(self, text: str, pieces: Iterator[str], layout: Layout, *, line: int) -> None:
        self.line = line  # of the position
        self._text = text
        self._position = 0
        self._pieces = pieces
        self._layout = layout

    def items(self) -> Iterator[Item]:
        """Those of one value after another."""
        while sign := self._next_sign():
            if sign == "[":
                for _ in self._members("]"):
                    yield from self._records()
            else:
                yield from self._records()

    def _records(self) -> Iterator[Item]:
        if self._layout == PLAIN or self._next_sign() != "{":
            return iter([self._item()])
        return self._records_in_object()

    def _records_in_object(self) -> Iterator[Item]:
        """Those that it holds, or else the object itself."""
        line = self.line
        holds_records = False
        others: dict[str, Item] = {}
        size = 0
        for _ in self._members("}"):
            key = self._key()
            if key in self._layout.lists and self._next_sign() == "[":
                holds_records = True
                for _ in self._members("]"):
                    yield self._item()
            elif key in self._layout.ignores:
                self._item()
            elif self._layout.keyed and not others and (holds_records or self._next_sign() == "{"):
                holds_records = True
                yield self._item()._replace(key=key)
            else:
                others[key] = self._item()
                size += others[key].size
                if size > texts.MAX_RECORD:
                    raise _Broken(texts.too_long())
        if others and not holds_records:
            value = {key: item.value for key, item in others.items()}
            problem = max(item.problem for item in others.values())
            yield Item(line, size, value, problem)

    def _members(self, closing: str) -> Iterator[None]:
        """Enters an array or an object, and stops at each member for the caller to read it."""
        self._position += 1
        while (sign := self._next_sign()) != closing:
            if not sign:
                raise _Broken(f"has no closing {closing}, as if it were cut short")
            yield
        self._position += 1

    def _key(self) -> str:
        key = self._item().value
        if not isinstance(key, str) or self._next_sign() != ":":
            raise _Broken("is not valid JSON (Expecting a name in double quotes, and a colon)")
        self._position += 1
        return key

    def _item(self) -> Item:
        self._next_sign()
        value, end = self._value()
        written = self._text[self._position : end]
        item = Item(self.line, len(written), value)
        if texts.has_stray_bytes(written):
            item = item._replace(problem=NOT_UTF8)
        self._move_to(end)
        return item

    def _value(self) -> tuple[Any, int]:
        """The value at the position, and where it ends."""
        while True:
            try:
                value, end = _decode(self._text, self._position)
            except json.JSONDecodeError as error:
                if not (_may_be_cut(error) and self._read_more()):
                    raise _Broken(self._in_words(error)) from None
            except RecursionError:
                raise _Broken(TOO_DEEP) from None
            except ValueError as error:  # such as a number with thousands of digits
                raise _Broken(f"is not valid JSON ({error})") from None
            else:
                if end < len(self._text) - _LONGEST_WORD or not self._read_more():
                    return value, end

    def _in_words(self, error: json.JSONDecodeError) -> str:
        line = self.line + self._text.count("\n", self._position, error.pos)
        if line == self.line:
            return f"is not valid JSON ({error.msg}: after {error.pos - self._position} characters)"
        return f"is not valid JSON ({error.msg}: line {line})"

    def _next_sign(self) -> str:
        """Moves on to the next character that matters, and returns it; at the end, nothing."""
        while not (match := _NEXT_SIGN.search(self._text, self._position)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(match.start())
        return match[0]

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Doubles what is unread, so that a long value is parsed only a few times."""
        unread = len(self._text) - self._position
        more = "".join(islice(self._pieces, 1 + unread // texts.HEAD))
        if not more:
            return False
        if unread > texts.MAX_RECORD:
            raise _Broken(texts.too_long())
        self._text = self._text[self._position :] + more
        self._position = 0
        return True


def _may_be_cut(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - _LONGEST_WORD

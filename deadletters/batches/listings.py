"""Reads a provider's own list of what it did: a CSV export, or one id a line.

A row names a step by holding its idempotency key or its reference, anywhere. A header is needed
only to find the provider's own id and status.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO

from evidence.errors import Invalid

MAX_BYTES = 10 * 2**20
_TOO_LARGE = f"is larger than {MAX_BYTES // 2**20} MiB; export a shorter period"
HEADER_WITHIN = 20  # rows; a title may stand above it

# Columns, by their names in lower case and without punctuation. The first one found counts.
ID_COLUMNS = ["id", "messageid", "providermessageid", "chargeid", "paymentid", "transactionid"]
STATUS_COLUMNS = [
    "status",
    "paymentstatus",
    "deliverystatus",
    "messagestatus",
    "outcome",
    "result",
    "event",
    "state",
]
_KNOWN_COLUMNS = {*ID_COLUMNS, *STATUS_COLUMNS, "key", "idempotencykey", "reference"}

# A provider also lists what it refused. Even a bounce, though, shows that it took the mail.
_TAKEN = re.compile(
    "2[0-9][0-9]|ok|true|succe(ss|ssful|eded)|accepted|completed?|done|paid|captured|settled"
    "|queued|processed|sen[dt]|deliver(y|ed)|deferred|(hard|soft)? ?bounced?|open(ed)?|click(ed)?"
)
_NOT_TAKEN = re.compile(
    "fail(ed|ure)|declined|rejected|refused|denied|error|cancell?ed|void(ed)?|blocked|dropped"
    "|pending|refunded"
)
_WORD = re.compile(r"""[^\s,;|"'<>=(){}\[\]]+""")
_REFERENCE = re.compile(r"(?<![0-9])[0-9]+-[0-9a-f]{24}")  # also inside a Message-ID


@dataclass(frozen=True)
class Row:
    """One row of the list. Without a header, it has no `columns`."""

    cells: list[str]
    columns: dict[str, int]

    def first_of(self, names: list[str]) -> str | None:
        """The cell in the first of these columns that the list has."""
        for name in map(_plain, names):
            if name in self.columns:
                return "".join(self.cells[self.columns[name] :][:1])
        return None

    @property
    def objection(self) -> str:
        """The row's status, if that does not say that the provider took the call."""
        status = self.first_of(STATUS_COLUMNS)
        if status is None:
            words = _WORD.findall(" ".join(self.cells).lower())
            return next(filter(_NOT_TAKEN.fullmatch, words), "")
        if _TAKEN.fullmatch(status.lower()):
            return ""
        return status.lower() or "blank"

    def names(self) -> Iterator[str]:
        """Whatever in it could be a key, a reference or a provider's id."""
        for cell in self.cells:
            yield from _REFERENCE.findall(cell.lower())
            if ":" in cell:
                yield cell
                yield from (word.strip(".:") for word in _WORD.findall(cell))
        if own_id := self.first_of(ID_COLUMNS):
            yield own_id.strip("<>")
        elif len(self.cells) == 1:
            yield self.cells[0].strip("<>")


class Listing:
    """The rows, by what they name."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = defaultdict(list)
        for row in rows:
            for name in set(row.names()):
                self._rows[name].append(row)
        self._in_lower_case = {name.lower() for name in self._rows}

    def rows_with(self, names: list[str]) -> list[Row]:
        """The rows that hold one of these names, exactly."""
        return [row for name in names for row in self._rows.get(name, [])]

    def resembles(self, names: list[str]) -> bool:
        """Whether it holds one of these names in any letter case."""
        return any(name.lower() in self._in_lower_case for name in names)


def from_file(file: IO[bytes]) -> Listing:
    """Keys and ids are ASCII, so a stray byte in a customer's name does no harm."""
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Invalid("list", _TOO_LARGE)
    return from_text(content.decode("utf-8-sig", errors="replace"))


def from_text(text: str) -> Listing:
    """Raises Invalid for a list that is empty, too large or unreadable."""
    if len(text) > MAX_BYTES:
        raise Invalid("list", _TOO_LARGE)
    if "\x00" in text:
        raise Invalid("list", "is not UTF-8 text; save it as CSV, in UTF-8")
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise Invalid("list", "is empty; paste the provider's export, or choose its file")
    for delimiter in ",;\t|":
        if columns := _header(text, delimiter):
            return Listing(_table(text, delimiter, columns))
    return Listing([Row([line.strip()], {}) for line in text.splitlines()])


def _header(text: str, delimiter: str) -> dict[str, int]:
    for line in islice(io.StringIO(text, newline=None), HEADER_WITHIN):
        names = [_plain(cell) for cell in line.split(delimiter)]
        if len(names) > 1 and _KNOWN_COLUMNS.intersection(names) and len(line) < 100_000:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            return {_plain(cell): place for place, cell in reversed(list(enumerate(cells)))}
    return {}


def _table(text: str, delimiter: str, columns: dict[str, int]) -> list[Row]:
    """A quote that is never closed would swallow rows, whose steps would then seem absent."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [Row([cell.strip() for cell in cells], columns) for cells in reader]
    except csv.Error as error:
        raise Invalid("list", f"line {reader.line_num} is not valid CSV ({error})") from None


def _plain(column: str) -> str:
    return re.sub("[^a-z0-9]", "", column.lower())

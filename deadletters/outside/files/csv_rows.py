"""Reads the rows of a CSV file as objects, each with its line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from deadletters.outside.files.text import NOT_UTF8, Item, Text, has_stray_bytes
from evidence.errors import Invalid
from evidence.values import MAX_PAYLOAD_BYTES

SEPARATORS = ",;\t|"
HEADER_WITHIN = 20  # lines; a title, or Excel's "sep=;", may stand above it
_TOTAL = re.compile("(grand |sub)?totals?:?|sum", re.IGNORECASE)

csv.field_size_limit(2 * MAX_PAYLOAD_BYTES)  # the module has one limit for the whole process

Known = Callable[[list[str]], int]  # how many of the wanted columns are among these names


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def read(text: Text, known: Known) -> Iterator[Item]:
    """The rows below the header. Empty rows are left out, and so is the header if it recurs."""
    header = _header(text.head, known)
    below = islice(text.lines(), header.line, None)
    reader = csv.reader(below, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            if "".join(cells).strip() and _names(cells) != header.names:
                yield _item(line, cells, header.names)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        yield Item(line, problem=f"is not valid CSV ({error}), so the rest was not read")


def _header(head: str, known: Known) -> _Header:
    """The first line with the most of the wanted columns, split by the separator that fits best."""
    candidates = []
    for number, line in enumerate(islice(io.StringIO(head), HEADER_WITHIN), start=1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if any(_names(cells)):
                candidates.append(_Header(number, separator, _names(cells)))
    if not candidates:
        raise Invalid("file", f"has no header in its first {HEADER_WITHIN} lines")
    header = max(candidates, key=lambda each: (known(each.names), -each.line, len(each.names)))
    if has_stray_bytes("".join(header.names)) or "\x00" in "".join(header.names):
        raise Invalid("file", NOT_UTF8)
    for name, count in Counter(filter(None, header.names)).items():
        if count > 1:
            raise Invalid("file", f"has {count} columns named {name[:100]}; rename all but one")
    return header


def _names(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]


def _item(line: int, cells: list[str], names: list[str]) -> Item:
    written = "".join(cells)
    if has_stray_bytes(written):
        return Item(line, problem=NOT_UTF8)
    if any(names[len(cells) :]) or "".join(cells[len(names) :]).strip():
        return Item(line, problem=f"has {len(cells)} cells, where the header has {len(names)}")
    if _TOTAL.fullmatch(cells[0].strip()) and "" in cells:
        return Item(line, problem="looks like a row of totals")
    row = {}
    for number, (name, cell) in enumerate(zip(names, cells, strict=False), start=1):
        if name or cell.strip():
            row[name or f"column {number}"] = cell.strip()
    return Item(line, len(written), row)

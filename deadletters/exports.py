"""Letters and audit entries as CSV and JSON Lines, a page at a time, with secrets masked."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce, NullIf

from deadletters.filters import page
from deadletters.models import AuditEntry, Letter
from deadletters.outside import records
from evidence.masking import mask_text
from evidence.values import dumps

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}
PAGE = 200

_LETTER_COLUMNS = {
    "id": "pk",
    "run_id": "name",
    "workflow": "run__workflow",
    "subject": "run__subject",
    "source": "run__source",
    "test": "run__test",
    "tool": "cause__tool",
    "cause": "cause_id",
} | {
    name: name
    for name in [
        "status",
        "reason",
        "stage",
        "error_code",
        "error_message",
        "retry_count",
        "last_checkpoint",
        "effects",
        "doubt",
        "created_at",
        "settled_at",
    ]
}
_AUDIT_COLUMNS = [field.name for field in AuditEntry._meta.fields]


def letters(rows: QuerySet[Letter], form: str) -> Iterator[str]:
    if form == "jsonl":
        return (_lines(records.write(some)) for some in _oldest_first(rows.select_related("run")))
    named = rows.annotate(name=Coalesce(NullIf("run__task_id", Value("")), "run__run_id"))
    cells = named.values_list(*_LETTER_COLUMNS.values(), named=True)
    return _csv(_LETTER_COLUMNS, _pages(cells))


def entries(rows: QuerySet[AuditEntry], form: str) -> Iterator[str]:
    cells = ([[getattr(e, name) for name in _AUDIT_COLUMNS] for e in some] for some in _pages(rows))
    if form == "csv":
        return _csv(_AUDIT_COLUMNS, cells)
    return (
        _lines(dict(zip(_AUDIT_COLUMNS, map(_plain, row), strict=True)) for row in some)
        for some in cells
    )


def _pages(rows: QuerySet) -> Iterator[list[Any]]:
    found = page(rows, None, PAGE)
    yield found.items
    while found.next_cursor:
        found = page(rows, found.next_cursor, PAGE)
        yield found.items


def _oldest_first(rows: QuerySet) -> Iterator[list[Any]]:
    """So that an import links each letter to the one before it."""
    last = 0
    while some := list(rows.filter(pk__gt=last).order_by("pk")[:PAGE]):
        yield some
        last = some[-1].pk


def _lines(values: Iterable[Any]) -> str:
    return "".join(dumps(value) + "\n" for value in values)


def _csv(header: Iterable[str], pages: Iterable[list[Any]]) -> Iterator[str]:
    yield "\ufeff" + ",".join(header) + "\r\n"  # the mark tells Excel that this is UTF-8
    for rows in pages:
        text = io.StringIO()
        # Quoted throughout, for spreadsheets that split at semicolons.
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows([map(_cell, row) for row in rows])
        yield text.getvalue()


def _plain(value: Any) -> Any:
    return value.isoformat(timespec="microseconds") if hasattr(value, "isoformat") else value


def _cell(value: Any) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = dumps(value) if isinstance(value, dict) else "" if value is None else str(_plain(value))
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" * is_formula + mask_text(text)

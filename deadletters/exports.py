"""Letters and audit entries as CSV and JSON Lines, a page at a time, with secrets masked."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce, NullIf

from deadletters import effects
from deadletters.filters import page
from deadletters.models import AuditEntry, Letter
from deadletters.outside import exporting
from evidence.masking import mask_metadata, mask_text
from evidence.models import Run
from evidence.values import dumps

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}
PAGE = 200
MOST_EFFECTS = 50  # in one cell

_LETTER_COLUMNS = {
    "id": "pk",
    "run_id": "name",
    "workflow": "run__workflow",
    "subject": "run__subject",
    "source": "run__source",
    "test": "run__test",
    "tool": "cause__tool",
    "cause": "cause_id",
    "status": "status",
    "reason": "reason",
    "stage": "stage",
    "error_code": "error_code",
    "error_message": "error_message",
    "retry_count": "retry_count",
    "last_checkpoint": "last_checkpoint",
    "effects": "effects",
    "doubt": "doubt",
    "created_at": "created_at",
    "settled_at": "settled_at",
}
_AUDIT_COLUMNS = [field.name for field in AuditEntry._meta.fields]


def letters(rows: QuerySet[Letter], form: str) -> Iterator[str]:
    """The parts of a file: a table as `csv`, or records that can be imported as `jsonl`."""
    if form == "jsonl":
        pages = _oldest_first(rows.select_related("run", "cause"))
        return (_lines(exporting.records(items)) for items in pages)
    named = rows.annotate(name=Coalesce(NullIf("run__task_id", Value("")), "run__run_id"))
    cells = named.values_list(*_LETTER_COLUMNS.values(), "run", named=True)
    return _csv([*_LETTER_COLUMNS, "account", "metadata"], map(_with_accounts, _pages(cells)))


def entries(rows: QuerySet[AuditEntry], form: str) -> Iterator[str]:
    """The parts of a `csv` or `jsonl` file with every field of these entries, hashes included."""
    if form == "csv":
        return _csv(_AUDIT_COLUMNS, (map(_entry_cells, items) for items in _pages(rows)))
    return (_lines(map(_entry_fields, items)) for items in _pages(rows))


def _with_accounts(rows: list[Any]) -> list[list[Any]]:
    """Each row ends with its run's id, which gives way to the run's account and metadata."""
    runs = Run.objects.filter(pk__in=[row.run for row in rows]).defer("input", "result")
    accounts = effects.of_runs(list(runs))
    untraced = {run.pk for run in effects.untraced(list(runs))}
    metadata = {run.pk: mask_metadata(run.metadata) for run in runs}
    cells = []
    for *columns, run in rows:
        lines = [_in_words(effect) for effect in accounts[run][-MOST_EFFECTS:]]
        if len(accounts[run]) > MOST_EFFECTS:
            lines.insert(0, f"{len(accounts[run]) - MOST_EFFECTS:,} earlier")
        if run in untraced:
            lines.append("Not known which steps were completed")
        cells.append([*columns, "; ".join(lines), metadata[run] or None])
    return cells


def _in_words(effect: effects.Effect) -> str:
    words = f"{effect.name}: {effect.state.label}"
    if effect.mailing.not_delivered:
        words += f" ({', '.join(effect.mailing.not_delivered)})"
    word = effect.undo_word or effect.word
    if word and word.witness == effects.Witness.PERSON:
        words += f", on the word of {word.name}"
    if effect.contradicted:
        words += ", disputed"
    return words


def _entry_fields(entry: AuditEntry) -> dict[str, Any]:
    return {name: _plain(getattr(entry, name)) for name in _AUDIT_COLUMNS}


def _entry_cells(entry: AuditEntry) -> list[Any]:
    return list(_entry_fields(entry).values())


def _pages(rows: QuerySet) -> Iterator[list[Any]]:
    cursor = None
    while True:
        current = page(rows, cursor, PAGE)
        yield current.items
        cursor = current.next_cursor
        if not cursor:
            return


def _oldest_first(rows: QuerySet) -> Iterator[list[Any]]:
    """So that an import links each letter to the one before it."""
    last_id = 0
    while items := list(rows.filter(pk__gt=last_id).order_by("pk")[:PAGE]):
        yield items
        last_id = items[-1].pk


def _lines(values: Iterable[Any]) -> str:
    return "".join(dumps(value) + "\n" for value in values)


def _csv(header: Iterable[str], pages: Iterable[Iterable[Any]]) -> Iterator[str]:
    yield "\ufeff" + ",".join(header) + "\r\n"  # the mark tells Excel that this is UTF-8
    for rows in pages:
        text = io.StringIO()
        # Quoted throughout, for spreadsheets that split at semicolons.
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        for row in rows:
            writer.writerow([_cell(value) for value in row])
        yield text.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    return value


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, dict):
        return dumps(value)
    return str(_plain(value))


def _cell(value: Any) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = _text(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    if is_formula:
        return "'" + mask_text(text)
    return mask_text(text)

"""Imports a file as letters, a chunk in each transaction."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO

from django.db import transaction

from deadletters import audit
from deadletters.outside import intake
from deadletters.outside.attaching import Attachment
from deadletters.outside.files import previews, reading
from deadletters.outside.files.previews import Preview
from deadletters.outside.files.reading import Entry, Options
from deadletters.outside.intake import Arrival, Result
from deadletters.outside.records import Record
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.masking import safe_text

CHUNK = 1000  # records in one transaction
CHUNK_BYTES = 8 * 2**20
AS_EXPORTED = Options()


@dataclass
class Progress:
    """How far an import has come."""

    counts: Counter[str]  # so far, by Result, Attachment, "refused" and "left_out"
    refusals: list[str]  # since the last progress
    previews: list[Preview]  # so far, in a dry run

    def __str__(self) -> str:
        parts = [f"{self.counts[Result.ADDED]:,} added"]
        if attached := self.counts[Attachment.DONE]:
            parts.append(f"{attached:,} attached to the source")
        if taken := self.counts[Attachment.TAKEN]:
            parts.append(f"{taken:,} not attached as the source has the same task open")
        parts.append(f"{self.counts[Result.KNOWN] + self.counts[Result.JOINED]:,} already there")
        parts.append(f"{self.counts['refused']:,} refused")
        if left_out := self.counts["left_out"]:
            parts.append(f"{left_out:,} left out as not failed")
        return ", ".join(parts)


@dataclass
class _Chunk:
    valid: list[Record] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    left_out: int = 0
    size: int = 0

    def add(self, entry: Entry) -> None:
        self.size += entry.size
        if entry.record:
            self.valid.append(entry.record)
        elif entry.refusal:
            self.refusals.append(entry.refusal)
        else:
            self.left_out += 1

    def __len__(self) -> int:
        return len(self.valid) + len(self.refusals) + self.left_out


def run(
    file: IO[bytes], name: str, *, actor: Actor, dry_run: bool, options: Options = AS_EXPORTED
) -> Iterator[Progress]:
    """Yields after each commit. A dry run does the same in one transaction, and rolls it back."""
    actor.require("settle letters")
    counts: Counter[str] = Counter()
    shown: list[Preview] = []
    with ExitStack() as stack:
        if dry_run:
            stack.enter_context(transaction.atomic())
            stack.callback(transaction.set_rollback, True)
        for chunk in _chunks(reading.read(file, options)):
            arrivals = _store(chunk.valid, file_name=name, actor=actor, dry_run=dry_run)
            counts.update(arrival.attachment or arrival.result for arrival in arrivals)
            counts.update(refused=len(chunk.refusals), left_out=chunk.left_out)
            if dry_run:
                shown += previews.of(_changed_letters(arrivals)[: previews.MOST - len(shown)])
            yield Progress(counts.copy(), chunk.refusals, shown)
    if not counts:
        raise Invalid(safe_text(name, limit=200), "holds no record")


def _chunks(entries: Iterator[Entry]) -> Iterator[_Chunk]:
    chunk = _Chunk()
    for entry in entries:
        chunk.add(entry)
        if len(chunk) >= CHUNK or chunk.size >= CHUNK_BYTES:
            yield chunk
            chunk = _Chunk()
    if chunk:
        yield chunk


def _store(valid: list[Record], *, file_name: str, actor: Actor, dry_run: bool) -> list[Arrival]:
    """Take the records in one transaction."""
    with audit.together(keep=not dry_run):
        arrivals = intake.take(valid, actor=actor, stored=True, alone=not dry_run)
        if added := sum(arrival.result == Result.ADDED for arrival in arrivals):
            target = safe_text(f"file {file_name}", limit=200)
            audit.record(actor, "file.import", target=target, added=added)
    return arrivals


def _changed_letters(arrivals: list[Arrival]) -> list[int]:
    letter_ids = []
    for arrival in arrivals:
        is_changed = arrival.result == Result.ADDED or arrival.attachment == Attachment.DONE
        if is_changed and arrival.letter_id:
            letter_ids.append(arrival.letter_id)
    return letter_ids

"""Imports a file of interchange records as letters, a chunk in each transaction."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO

from django.db import transaction

from deadletters import audit
from deadletters.outside import intake, json_files, records
from deadletters.outside.intake import Result
from deadletters.outside.json_files import Item
from deadletters.outside.records import Record
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.masking import safe_text

CHUNK = 1000  # records in one transaction
CHUNK_BYTES = 8 * 2**20


@dataclass
class Progress:
    """How far an import has come."""

    counts: Counter[str]  # so far, by Result and "refused"
    refusals: list[str]  # since the last progress

    def __str__(self) -> str:
        added = self.counts[Result.ADDED]
        there = self.counts[Result.KNOWN] + self.counts[Result.JOINED]
        refused = self.counts["refused"]
        return f"{added:,} added, {there:,} already there, {refused:,} refused"


@dataclass
class _Chunk:
    valid: list[Record] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, item: Item) -> None:
        self.size += item.size
        try:
            if item.problem:
                raise Invalid("record", item.problem)
            record = records.read(item.value)
            records.refuse_the_future(record)
            self.valid.append(record)
        except Invalid as error:
            self.refusals.append(f"line {item.line}: {error}")

    @property
    def is_full(self) -> bool:
        return len(self.valid) + len(self.refusals) >= CHUNK or self.size >= CHUNK_BYTES


def run(file: IO[bytes], name: str, *, actor: Actor, dry_run: bool) -> Iterator[Progress]:
    """Yields after each commit. A dry run does the same in one transaction, and rolls it back."""
    actor.require("settle letters")
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        if dry_run:
            stack.enter_context(transaction.atomic())
            stack.callback(transaction.set_rollback, True)
        for chunk in _chunks(json_files.read(file)):
            counts += _store(chunk.valid, file_name=name, actor=actor, dry_run=dry_run)
            counts += Counter(refused=len(chunk.refusals))
            yield Progress(counts, chunk.refusals)
    if not counts:
        raise Invalid(safe_text(name, limit=200), "holds no record")


def _chunks(items: Iterator[Item]) -> Iterator[_Chunk]:
    chunk = _Chunk()
    for item in items:
        chunk.add(item)
        if chunk.is_full:
            yield chunk
            chunk = _Chunk()
    if chunk.valid or chunk.refusals:
        yield chunk


def _store(valid: list[Record], *, file_name: str, actor: Actor, dry_run: bool) -> Counter[str]:
    """Take the records in one transaction, and count them by Result."""
    with audit.together(keep=not dry_run):
        arrivals = intake.take(valid, actor=actor, stored=True, alone=not dry_run)
        results = Counter(str(arrival.result) for arrival in arrivals)
        if added := results[Result.ADDED]:
            target = safe_text(f"file {file_name}", limit=200)
            audit.record(actor, "file.import", target=target, added=added)
    return results

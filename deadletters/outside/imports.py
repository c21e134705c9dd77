"""Reads interchange records from a file: one object, a JSON array or JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any

from django.db import transaction

from deadletters import audit
from deadletters.outside import intake, records
from deadletters.outside.intake import Result
from deadletters.outside.records import Record
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.masking import safe_text
from evidence.values import TOO_DEEP, loads

CHUNK, CHUNK_BYTES = 1000, 2**23  # in one transaction
MAX_LINE = 10 * 2**20
MAX_DOCUMENT = 256 * 2**20
NOT_UTF8 = "is not UTF-8 text; save the file as UTF-8"
_BETWEEN = re.compile(r"[\s,]*")
_OPENS_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[")

Found = tuple[int, int, Any]  # its line, its size, and a value or the ValueError in its place


@dataclass
class Progress:
    counts: Counter[str]  # so far, by Result and "refused"
    refusals: list[str]  # since the last progress

    def __str__(self) -> str:
        there = self.counts[Result.KNOWN] + self.counts[Result.JOINED]
        added, refused = self.counts[Result.ADDED], self.counts["refused"]
        return f"{added:,} added, {there:,} already there, {refused:,} refused"


def run(file: IO[bytes], name: str, *, actor: Actor, dry_run: bool) -> Iterator[Progress]:
    """Yields after each commit. A dry run does the same in one transaction, and rolls it back."""
    actor.require("settle letters")
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        if dry_run:
            stack.enter_context(transaction.atomic())
            stack.callback(transaction.set_rollback, True)
        for chunk, refusals in _chunks(_values(file)):
            with audit.together(keep=not dry_run):
                arrivals = intake.take(chunk, actor=actor, stored=True, alone=not dry_run)
                results = Counter(str(arrival.result) for arrival in arrivals)
                if added := results[Result.ADDED]:
                    audit.record(
                        actor, "file.import", target=safe_text(f"file {name}", 200), added=added
                    )
            counts += results + Counter(refused=len(refusals))
            yield Progress(counts, refusals)
    if not counts:
        raise Invalid(safe_text(name, 200), "holds no record")


def _chunks(values: Iterator[Found]) -> Iterator[tuple[list[Record], list[str]]]:
    chunk: list[Record] = []
    refusals, held = [], 0
    for line, size, value in values:
        try:
            if isinstance(value, ValueError):
                raise Invalid("record", str(value))
            chunk.append(records.read(value))
        except Invalid as error:
            refusals.append(f"line {line}: {error}")
        held += size
        if len(chunk) + len(refusals) >= CHUNK or held >= CHUNK_BYTES:
            yield chunk, refusals
            chunk, refusals, held = [], [], 0
    if chunk or refusals:
        yield chunk, refusals


def _values(file: IO[bytes]) -> Iterator[Found]:
    """It is JSON Lines if one of its first two lines is a whole object."""
    lines, head, filled = iter(partial(file.readline, MAX_LINE), b""), [], []
    for line in lines:
        head.append(line)
        filled += [line] if line.strip(b"\xef\xbb\xbf \t\r\n") else []
        if len(filled) == 2:
            break
    if (
        filled
        and not _OPENS_ARRAY.match(filled[0])
        and any(isinstance(_parsed(one), dict) for one in filled)
    ):
        return _json_lines(chain(head, lines))
    return _document(b"".join([*head, file.read(MAX_DOCUMENT + 1)]))


def _json_lines(lines: Iterator[bytes]) -> Iterator[Found]:
    for number, line in enumerate(lines, 1):
        if len(line) == MAX_LINE and not line.endswith(b"\n"):
            next((rest for rest in lines if rest.endswith(b"\n")), None)
            yield number, 0, ValueError(f"is longer than {MAX_LINE // 2**20} MiB")
        elif line.strip(b"\xef\xbb\xbf \t\r\n"):
            yield number, len(line), _parsed(line)


def _parsed(line: bytes) -> Any:
    try:
        return loads(line.decode("utf-8-sig"))
    except ValueError as error:
        within = re.sub(r"line \d+ column \d+ \(char (\d+)\)", r"after \1 characters", str(error))
        return ValueError(NOT_UTF8 if isinstance(error, UnicodeError) else within)


def _document(content: bytes) -> Iterator[Found]:
    """One value after another, inside an array or not, so that each has its line."""
    if len(content) > MAX_DOCUMENT:
        raise Invalid("file", f"is larger than {MAX_DOCUMENT // 2**20} MiB; save it as JSON Lines")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("file", NOT_UTF8) from None
    array = text.lstrip().startswith("[")
    at, line, counted, decoder = text.find("[") + 1 if array else 0, 1, 0, json.JSONDecoder()
    while (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        if array and text[at] == "]":
            array, at = False, at + 1
            continue
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            why = TOO_DEEP if isinstance(error, RecursionError) else f"is not valid JSON ({error})"
            yield line, 0, ValueError(f"{why}, so the rest of the file was not read")
            return
        yield line, at - counted, value
    if array:
        yield line, 0, ValueError("the array has no closing ], so the file may be cut short")

"""What each item of a file comes to, under the options that a person chose."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, NamedTuple, Self

from deadletters.outside import records
from deadletters.outside.files import csv_rows, formats, json_values
from deadletters.outside.files.formats import FORMATS, OWN, Format
from deadletters.outside.files.text import Item, Text
from deadletters.outside.formats.mapped import Mapping
from deadletters.outside.formats.messages import Copies
from deadletters.outside.records import MessageRecord, Record
from evidence import teams
from evidence.catalog import catalog
from evidence.errors import Forbidden, Invalid
from evidence.masking import safe_text
from evidence.tools.sources.queues import QueueSource
from evidence.values import digest

SAMPLE = 1000  # records, in one of which each mapped path must be
SAMPLE_SIZE = 8 * 2**20
NOT_JSON = "is not JSON. For another system's CSV, map its columns, like --field taskId=id"
OWN_CSV = (
    "is not JSON. Import the JSON Lines export (.jsonl): "
    "the CSV export is a summary for spreadsheets, without payloads and steps"
)


@dataclass(frozen=True)
class Options:
    """How to read a file."""

    format: Format = OWN
    mapping: Mapping | None = None  # instead of a format
    source: str = ""  # of the records that name none

    @classmethod
    def of(
        cls, *, format: str = "", fields: Iterable[str] = (), source: str = "", time_zone: str = ""
    ) -> Self:
        """From what a person typed, or Invalid."""
        chosen = FORMATS.get(format or OWN.name)
        if chosen is None:
            raise Invalid("format", f"must be one of {', '.join(FORMATS)}")
        if source and source not in teams.configured_sources():
            known = ", ".join(teams.configured_sources()) or "none"
            problem = f"nixie.toml has no [sources.{safe_text(source, 128)}]; it has {known}"
            if teams.current() is not None:
                problem = f"must be one of your team's in nixie.toml: {known}"
            raise Invalid("source", problem)
        _refuse_another_broker(chosen, source)
        mapping = Mapping.of(fields, time_zone)
        if mapping.paths and chosen is not OWN:
            raise Invalid("field", f"{chosen.title} need no mapping; give a format or fields")
        if mapping.paths:
            return cls(mapping=mapping, source=source)
        if time_zone:
            raise Invalid("time zone", "is only for a time that is mapped as enqueuedAt")
        return cls(format=chosen, source=source)


def _refuse_another_broker(chosen: Format, source: str) -> None:
    """A letter's source is never changed, so this slip could not be mended later."""
    queue = catalog().source(source)
    if isinstance(queue, QueueSource) and chosen.name not in (OWN.name, queue.format):
        problem = f"{source} is a queue in {queue.title}, which cannot take {chosen.title} back"
        raise Invalid("source", problem)


class Entry(NamedTuple):
    """A record, a refusal, or with neither something that is no failure."""

    size: int
    record: Record | None = None
    refusal: str = ""


def read(file: IO[bytes], options: Options) -> Iterator[Entry]:
    """The file's entries in order. Raises Invalid where none of it can be read as asked."""
    text = Text(file)
    with closing(Copies()) as copies:
        if options.mapping:
            yield from _mapped(text, options.mapping, options.source, copies)
        else:
            yield from _formatted(text, options.format, options.source, copies)


def _formatted(text: Text, chosen: Format, source: str, copies: Copies) -> Iterator[Entry]:
    if text.head.startswith("id,run_id,workflow,"):
        raise Invalid("file", OWN_CSV)
    if not json_values.is_json(text):
        raise Invalid("file", NOT_JSON)
    formats.refuse_another(text, chosen)

    def record_of(item: Item) -> Record | None:
        record = chosen.record(item, source)
        if isinstance(record, MessageRecord):
            return copies.numbered(record)
        return record

    return map(partial(_entry, record_of), json_values.read(text, chosen.layout))


def _mapped(text: Text, mapping: Mapping, source: str, copies: Copies) -> Iterator[Entry]:
    is_table = not json_values.is_json(text)
    if is_table:
        items = csv_rows.read(text, mapping.known_among)
    else:
        items = json_values.read(text)
    sample = _sample(items)
    mapping.refuse_slips([item.value for item in sample if isinstance(item.value, dict)])

    def record_of(item: Item) -> Record:
        made_id = ""
        if "taskId" not in mapping.paths:
            fingerprint = digest(item.value)
            made_id = f"record-{fingerprint[:16]}-{copies.number(fingerprint)}"
        return mapping.record(item.value, source=source, made_id=made_id, is_row=is_table)

    return map(partial(_entry, record_of), chain(sample, items))


def _sample(items: Iterator[Item]) -> list[Item]:
    sample = []
    size = 0
    for item in items:
        sample.append(item)
        size += item.size
        if len(sample) == SAMPLE or size >= SAMPLE_SIZE:
            break
    return sample


def _entry(record_of: Callable[[Item], Record | None], item: Item) -> Entry:
    try:
        if item.problem:
            raise Invalid("record", item.problem)
        record = record_of(item)
        if record:
            records.refuse_the_future(record)
            teams.require_report(workflow=record.workflow, source=record.source)
    except (Invalid, Forbidden) as error:
        return Entry(item.size, refusal=f"line {item.line}: {error}")
    return Entry(item.size, record)

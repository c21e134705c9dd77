"""The formats that a file may have, and how each is known when its name was not given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from deadletters.outside import records
from deadletters.outside.files import json_values
from deadletters.outside.files.json_values import Layout
from deadletters.outside.files.text import Item, Text
from deadletters.outside.formats import flower, rabbitmq, sqs
from deadletters.outside.records import Record
from evidence.errors import Invalid


@dataclass(frozen=True)
class Format:
    """One system's way of writing its dead letters as JSON."""

    name: str
    title: str
    layout: Layout
    recognises: Callable[[Any], bool]
    record: Callable[[Item, str], Record | None]  # with this source; None if it is no failure

    def fits(self, text: Text) -> bool:
        """Whether the file's first record looks like one of this format."""
        return self.recognises(json_values.first(text, self.layout))


def _is_own(value: Any) -> bool:
    return isinstance(value, dict) and ("taskId" in value or "task_id" in value)


def _own_record(item: Item, source: str) -> Record:
    """A source that the record names itself stands."""
    if isinstance(item.value, dict) and not _is_own(item.value):
        raise Invalid("taskId", "Field required. Map another system's fields with --field")
    record = records.read(item.value)
    if not record.source:
        record.source = source
    return record


def _sqs_record(item: Item, source: str) -> Record:
    return sqs.record_in_file(item.value, source)


def _rabbitmq_record(item: Item, source: str) -> Record:
    return rabbitmq.record(item.value, source)


def _flower_record(item: Item, source: str) -> Record | None:
    return flower.record(item.value, source, task_id=item.key)


_SQS_LAYOUT = Layout(lists=sqs.LISTS, ignores=sqs.ENVELOPE)
OWN = Format("nixie", "Nixie's records", Layout(), _is_own, _own_record)
_ALL = [
    OWN,
    Format(
        "sqs",
        "Amazon SQS messages",
        _SQS_LAYOUT,
        sqs.recognises,
        _sqs_record,
    ),
    Format("rabbitmq", "RabbitMQ messages", Layout(), rabbitmq.recognises, _rabbitmq_record),
    Format("flower", "Flower's tasks", Layout(keyed=True), flower.recognises, _flower_record),
]
FORMATS = {known.name: known for known in _ALL}


def refuse_another(text: Text, chosen: Format) -> None:
    """One message that names the right flag, instead of a refusal for each record."""
    if chosen.fits(text):
        return
    for other in _ALL:
        if other.fits(text):
            raise Invalid("file", f"seems to hold {other.title}; use --format {other.name}")

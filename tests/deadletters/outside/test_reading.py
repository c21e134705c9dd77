"""From a file to records, without a database."""

import csv
import io
import json
import re
import tracemalloc
from datetime import UTC, datetime

import pytest

from deadletters.outside.files import reading, text
from deadletters.outside.files.reading import Options
from evidence.errors import Invalid
from tests.deadletters.outside.samples import (
    FLOWER,
    JOB_FIELDS,
    JOBS,
    NO_SOURCE,
    RABBITMQ,
    SQS,
    TABLE,
    TABLE_FIELDS,
)

THEN = datetime(2026, 10, 30, 16, 30, tzinfo=UTC)
MESSAGE = json.loads(SQS)["Messages"][0]
FORMATS = {"sqs": SQS, "rabbitmq": RABBITMQ, "flower": FLOWER, "nixie": NO_SOURCE}


def entries(content, fields=None, **options):
    if isinstance(content, str):
        content = content.encode()
    pairs = [f"{name}={path}" for name, path in (fields or {}).items()]
    return reading.read(io.BytesIO(content), Options.of(fields=pairs, **options))


def read(content, fields=None, **options):
    """Each entry's refusal, or else its record."""
    return [entry.refusal or entry.record for entry in entries(content, fields, **options)]


SAMPLES = {name: (content, {"format": name}) for name, content in FORMATS.items()} | {
    "mapped": (JOBS, {"fields": JOB_FIELDS}),
    "csv": (TABLE, {"fields": TABLE_FIELDS}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_is_read_the_same_however_it_was_saved(name):
    content, options = SAMPLES[name]
    clean = read(content, **options)
    assert clean[0].task_id
    windows = content.replace("\n", "\r\n")
    for saved in [
        windows,
        content.replace("\n", "\r"),
        content.strip(),
        "\n" + content.replace("\n", "\n \n"),
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        ("\ufeff" + content).encode("utf-16-be"),
    ]:
        assert read(saved, **options) == clean


@pytest.mark.parametrize("name", FORMATS)
def test_it_does_not_matter_where_a_piece_of_the_file_ends(name, monkeypatch):
    content = json.dumps(json.loads(FORMATS[name]), indent=1) * 2
    whole = read(content, format=name)
    for size in range(2, 40):
        monkeypatch.setattr(text, "HEAD", size)
        assert read(content, format=name) == whole


@pytest.mark.parametrize("chosen", FORMATS)
def test_a_known_shape_under_another_format_names_its_flag(chosen):
    for name in FORMATS.keys() - {chosen}:
        with pytest.raises(Invalid, match=f"use --format {name}$"):
            read(FORMATS[name], format=chosen)


def test_an_unknown_shape_names_the_flag_for_a_mapping():
    assert all("--field" in refusal for refusal in read(JOBS))
    with pytest.raises(Invalid, match="--field"):
        read(TABLE)


def test_sqs_messages_are_found_in_every_wrapping():
    in_event = {
        "messageId": "m-1",
        "body": MESSAGE["Body"],
        "attributes": MESSAGE["Attributes"],
        "messageAttributes": {"Tenant": {"dataType": "String", "stringValue": "acme"}},
        "eventSource": "aws:sqs",
    }
    message = MESSAGE | {
        "MessageAttributes": {"Tenant": {"DataType": "String", "StringValue": "acme"}}
    }
    (wanted,) = read(json.dumps(message), format="sqs")
    assert wanted.original_payload["attributes"] == {"Tenant": "acme"}
    metadata = {"ResponseMetadata": {"HTTPStatusCode": 200}}
    outputs = [{"Records": [in_event]}, metadata | {"Messages": [message]}, [message], in_event]
    outputs += [{}, metadata, {"Messages": []}, [{"Messages": [message]}]]
    for indent, between in [(4, "\n"), (4, "\n\ufeff"), (None, "\n"), (None, "")]:
        appended = between.join(json.dumps(output, indent=indent) for output in outputs)
        assert read(appended, format="sqs") == [wanted] * 5


def test_a_bad_message_in_a_wrapper_is_refused_with_its_own_line():
    content = json.dumps({"Messages": [{"MessageId": "m-0"}, MESSAGE]}, indent=1)
    refusal, record = read(content, format="sqs")
    assert (refusal, record.task_id) == ("line 3: Body: Field required", "m-1")
    *_, last = read(content[:-3], format="sqs")
    assert "no closing ]" in last


def test_flower_s_error_and_queue_are_read_as_the_hook_reports_them():
    task = {"uuid": "t-9", "name": "shop.renew", "state": "FAILURE", "args": "()", "kwargs": "{}"}
    task |= {"exception": "Declined('No card')", "routing_key": "billing", "timestamp": 1793377800}
    (record,) = read(json.dumps(task), format="flower")
    failure = record.failure_reason
    assert (failure.error_code, failure.error_message) == ("Declined", "No card")
    assert (record.task_id, record.enqueued_at) == ("t-9", THEN)
    assert record.original_payload["queue"] == "billing"


def test_json_and_csv_are_mapped_to_the_same_records():
    first, second = read(JOBS, JOB_FIELDS)
    assert (first.task_id, first.original_payload, first.enqueued_at) == ("41", {"order": 7}, THEN)
    assert first.failure_reason.error_message == "No card, José"
    assert first.failure_reason.retry_count == 3
    assert first.execution_trace.completed_steps == ["charge", "mail"]
    assert (second.enqueued_at, second.execution_trace.completed_steps) == (THEN, None)
    assert read(TABLE, TABLE_FIELDS) == [first, second]


def test_the_payload_is_the_whole_record_and_a_path_leads_into_json_in_a_cell():
    first, _ = read(TABLE, {"taskId": "data.order"})
    assert (first.task_id, first.original_payload["failed at"]) == ("7", "1793377800")
    (record,) = read("job.id\n5\n", {"taskId": "Job.ID"})
    assert (record.task_id, record.original_payload) == ("5", {"job.id": "5"})


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_is_read_the_same_with_any_separator_a_title_and_empty_rows(separator):
    header, *rows = csv.reader(io.StringIO(TABLE))
    saved = io.StringIO()
    table = [["Failed jobs; October, 2026"], [], header, rows[0], [""] * 6, header, rows[1]]
    csv.writer(saved, delimiter=separator).writerows(table)
    assert read(saved.getvalue(), TABLE_FIELDS) == read(TABLE, TABLE_FIELDS)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2026-10-30 16:30,{}", "has no time zone; name one, like --time-zone UTC"),
        ("1,01/02/2026,{}", "“01/02/2026” is neither ISO 8601"),
        ("1,20261030,{}", "before 2000"),
        ("1.23457E+15,,{}", "rounded by a spreadsheet"),
        (",,{}", "taskId: the record has nothing at “id”"),
        ("1,,", "originalPayload: the record has nothing at “data”"),
        ("1,,{'a': 1}", "originalPayload: is not valid JSON"),
        ("1,,{},more", "has 4 cells, where the header has 3"),
        ("1", "where the header has 3"),
        ("Total,,7", "a row of totals"),
        ('1,,"open\n2,,{}', "is not valid CSV"),
        ("1,,caf\xe9", "is not UTF-8"),
    ],
)
def test_a_row_that_is_not_clear_is_refused_with_its_line(row, cause):
    fields = {"taskId": "id", "enqueuedAt": "at", "originalPayload": "data"}
    good, refusal = read(f'id,at,data\n0,,"two\nlines"\n{row}\n'.encode("cp1252"), fields)
    assert good.original_payload == "two\nlines"
    assert refusal.startswith("line 4: ") and cause in refusal


def test_a_time_without_a_zone_is_in_the_zone_that_was_named():
    (record,) = read("at\n2026-10-30 17:30\n", {"enqueuedAt": "at"}, time_zone="Europe/Berlin")
    assert record.enqueued_at == THEN


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (JOBS, {"fields": {"subject": "job.key"}}, "no “job.key”. Its first record has: job.id,"),
        (TABLE, {"fields": {"taskId": "key"}}, "no “key”. Its first record has: id, data,"),
        ("id,id\n1,2", {"fields": {"taskId": "id"}}, "2 columns named id"),
        (JOBS, {"fields": {"task": "id"}}, "“task” is none of taskId,"),
        (JOBS, {"fields": {"taskId": ""}}, "as NAME=PATH"),
        (JOBS, {"fields": {"taskId": "a", "task_id": "b"}}, "given twice"),
        (JOBS, {"fields": JOB_FIELDS, "time_zone": "Mars"}, "“Mars” is no name"),
        (SQS, {"fields": JOB_FIELDS, "format": "sqs"}, "a format or fields"),
        (SQS, {"format": "sqs", "source": "shpo"}, "no [sources.shpo]"),
    ],
)
def test_a_slip_in_the_options_stops_before_the_first_record(content, options, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        next(entries(content, **options))


LONG = "x" * 20_000
LARGE = {
    "array": lambda ids: [{"taskId": id, "originalPayload": LONG} for id in ids],
    "sqs": lambda ids: {"Messages": [{"MessageId": id, "Body": LONG} for id in ids]},
    "flower": lambda ids: {id: {"state": "FAILURE", "args": LONG} for id in ids},
}


@pytest.mark.parametrize(("shape", "name"), [("array", "nixie"), ("sqs",) * 2, ("flower",) * 2])
def test_a_large_file_on_one_line_is_never_held_whole(shape, name, monkeypatch):
    monkeypatch.setattr(text, "HEAD", 2**16)
    content = json.dumps(LARGE[shape](map(str, range(200)))).encode()
    tracemalloc.start()
    try:
        count = sum(bool(entry.record) for entry in entries(content, format=name))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 200 and peak < len(content) / 4

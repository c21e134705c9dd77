"""A queue message becomes a record whose payload holds the very same bytes and types."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deadletters.models import Letter
from deadletters.outside import intake
from deadletters.outside.formats import messages, rabbitmq, sqs
from deadletters.unmasking import unmask
from evidence.access import nixie
from evidence.masking import MASK, mask
from evidence.tools.sources import amqp_properties, message_bodies

DEATH = {"queue": "invoices", "reason": "delivery_limit", "count": 1, "time": 1793377800}


def shown(payload="AAH/", death=DEATH, **properties):
    properties["headers"] = {"x-death": [death]}
    return {"payload": payload, "payload_encoding": "base64", "properties": properties}


def take(*shown_messages):
    copies = messages.Copies()
    records = [copies.numbered(rabbitmq.record(message)) for message in shown_messages]
    return [arrival.result for arrival in intake.take(records, actor=nixie("test"), stored=True)]


@pytest.mark.parametrize(
    ("content", "body_format"),
    [
        (b'{"order": 7}', "json-spaced"),
        ('{"to":"é"}'.encode(), "json"),
        (b'{"to":"\\ud800"}', "json-ascii"),
        (b'{"price":1.50}', "text"),
        (b'{"a":1,"a":2}', "text"),
        (b"[NaN]", "text"),
        (b"[" * 70 + b"]" * 70, "text"),
        (b"", "text"),
        (b"\x00\x01\xff", "base64"),
    ],
)
def test_a_body_is_readable_where_it_can_be_and_always_exact(content, body_format):
    stored = json.loads(json.dumps(message_bodies.describe(content)))
    assert stored["bodyFormat"] == body_format
    assert message_bodies.content_of(stored["body"], body_format) == content


@pytest.mark.parametrize(
    ("content", "is_shown"),
    [
        ('{"name": "Zoë", "password": "hunter22"}'.encode("latin-1"), False),
        (b"\x81\xa8password\xa8hunter22", False),  # MessagePack
        (b"\x00t0ps3cret", False),
        (b"\x81\xa5order\x07", True),
    ],
)
def test_a_binary_body_with_a_secret_is_masked_whole_and_survives_an_edit(content, is_shown):
    payload = message_bodies.describe(content) | {"headers": {"token": "t0ps3cret"}}
    masked = mask(payload)
    assert masked["body"] == (payload["body"] if is_shown else MASK)
    assert unmask(masked | {"queue": "q"}, original=payload) == payload | {"queue": "q"}


HEADER_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.text(max_size=5)
    | st.integers(-(2**63), 2**63 - 1)
    | st.sampled_from(
        [
            1.5,
            "\udcff",
            {"$int8": -1},
            {"$uint16": 9},
            {"$int32": 7},
            {"$float": 0.5},
            {"$double": "inf"},
            {"$timestamp": 1793377800000},
            {"$bytes": "AAH/"},
            {"$decimal": {"digits": 150, "places": 2}},
            {"$table": {"$int8": "only a name"}},
        ]
    ),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text("ab"), values),
    max_leaves=8,
)


@given(HEADER_VALUES)
@settings(derandomize=True, max_examples=60, deadline=None)
def test_a_header_keeps_its_type(value):
    properties = {"headers": {"h": value}, "priority": 3, "message_id": "m"}
    assert amqp_properties.decode(amqp_properties.encode(properties)) == properties


def test_an_sqs_message():
    attributes = {
        "ApproximateReceiveCount": "5",
        "SentTimestamp": "1793377800000",
        "DeadLetterQueueSourceArn": "arn:aws:sqs:eu-west-1:000000000000:orders",
    }
    record = sqs.record({"MessageId": "m-1", "Body": '{"order": 7}', "Attributes": attributes})
    assert (record.task_id, record.workflow) == ("m-1", "orders")
    assert record.failure_reason.retry_count == 4
    assert record.enqueued_at.isoformat() == "2026-10-30T16:30:00+00:00"
    assert record.execution_trace.completed_steps is None
    assert record.original_payload["body"] == {"order": 7}


def test_equal_messages_without_an_id_stay_two_and_are_known_again(db):
    assert take(shown(), shown()) == ["added", "added"]
    assert take(shown(), shown()) == ["already_there", "already_there"]
    assert set(Letter.objects.values_list("error_code", "run__workflow")) == {
        ("delivery_limit", "invoices")
    }


def test_messages_that_share_an_id_each_keep_their_payload(db):
    first = shown(message_id="m")
    elsewhere = shown(message_id="m", death=DEATH | {"queue": "mails"})
    other_body = shown("AAAA", message_id="m")
    assert take(first, elsewhere, first) == ["added", "added", "already_there"]
    assert take(other_body, elsewhere) == ["added", "already_there"]
    assert Letter.objects.earliest("pk").run.task_id == "m"

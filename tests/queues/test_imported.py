"""A file is saved from a queue that still holds its messages, and that may be drained later."""

import io
import json

from deadletters import queue_messages
from deadletters.models import Letter
from deadletters.outside import imports
from deadletters.outside.files.reading import Options
from tests.deadletters.outside.samples import RABBITMQ
from tests.queues.brokers import drained
from tests.queues.replays import replay, why_not
from tests.support import ANA, act


def load(content, **options):
    file = io.BytesIO(content.encode())
    list(imports.run(file, "file", actor=ANA, dry_run=False, options=Options.of(**options)))
    return list(Letter.objects.order_by("pk"))


def listing(rabbit, **more):
    peek = {"count": 10, "ackmode": "ack_requeue_true", "encoding": "auto"} | more
    return rabbit.host.api.post(f"/queues/{rabbit.host.name}/dead/get", json=peek).text


def test_a_file_s_message_goes_back_with_its_bytes(rabbit):
    [letter] = load(RABBITMQ, format="rabbitmq", source="billing")
    assert replay(letter).accepted
    assert (rabbit.take().body, rabbit.depth("audit")) == (b"\0\1\xff", 0)


def test_draining_gives_imported_letters_their_source(rabbit):
    rabbit.kill(message_id="open")
    rabbit.kill(message_id="discarded")
    rabbit.kill(b"no id")
    known, _, without_id = load(listing(rabbit), format="rabbitmq")
    act("discard", "discarded")  # as after a trial, which says nothing about the real message
    real, copy = drained("billing")
    assert real.run.task_id == "discarded"
    assert list(queue_messages.possible_copies(copy)) == [without_id]
    assert list(queue_messages.possible_copies(without_id)) == [copy]
    assert replay(known).accepted and rabbit.depth("dead") == 0


def test_an_imported_message_keeps_its_place_in_its_group(make_sqs):
    fifo = make_sqs(".fifo")

    def dies(name):
        group = {"MessageGroupId": "a", "MessageDeduplicationId": name}
        fifo.client.send_message(QueueUrl=fifo.dead, MessageBody=name, **group)

    dies("first")
    saved = fifo.client.receive_message(
        QueueUrl=fifo.dead, MessageSystemAttributeNames=["All"], VisibilityTimeout=0
    )
    load(json.dumps(saved), format="sqs")
    [first] = load(json.dumps(saved), format="sqs", source="orders")
    dies("second")
    [second] = drained("orders")
    assert queue_messages.earlier_unsent(second) == first


def test_no_edit_of_something_else_sends_a_body_that_was_cut(rabbit):
    rabbit.kill(b"the whole body")
    [letter] = load(listing(rabbit, truncate=9), format="rabbitmq", source="billing")
    edited = letter.run.input | {"headers": {}}
    assert "only the start of its body" in why_not(letter, payload=edited)
    del edited["bodyIsCut"]
    replay(letter, payload=edited | {"body": "the whole body"})
    assert rabbit.take().body == b"the whole body"

"""Draining and replaying against moto's SQS, through the real boto3."""

import threading

import pytest

from dashboard.demo.ledger import Ledger
from dashboard.demo.standins import StandIns
from dashboard.models import Alert
from dashboard.notices import alerts
from dashboard.runtime.web import free_port
from deadletters.models import Letter
from deadletters.outside import intake
from deadletters.outside.formats import sqs as sqs_format
from deadletters.wording import Blocked
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.tools.sources import sqs as sqs_source
from tests.queues.brokers import drained
from tests.queues.replays import advance, replay, start_batch, why_not
from tests.servers import Reply, WebServer
from tests.support import ANA, held, text

ATTRIBUTES = {
    "tenant": {"DataType": "String", "StringValue": "a"},
    "price": {"DataType": "Number.cents", "StringValue": "1.50"},
    "raw": {"DataType": "Binary", "BinaryValue": b"\0\1\xff"},
}
ARN = "arn:aws:sqs:eu-west-1:123456789012:"


def imported(queue):
    shown = {"MessageId": queue, "Body": "{}", "Attributes": {"DeadLetterQueueSourceArn": queue}}
    [arrival] = intake.take([sqs_format.record(shown, "orders")], actor=ANA, stored=True)
    return Letter.objects.get(pk=arrival.letter_id)


def dead_in_groups(fifo, *names):
    """The letter of `a1` is the first of the group `a`."""
    for name in names:
        fifo.client.send_message(
            QueueUrl=fifo.dead,
            MessageBody=name,
            MessageGroupId=name[0],
            MessageDeduplicationId=name,
        )
    return {letter.run.input["body"]: letter for letter in drained("orders")}


def test_a_replay_has_the_same_body_and_attributes(sqs):
    sqs.kill('{ "name":"Zoë" }\n', MessageAttributes=ATTRIBUTES)
    [letter] = drained("orders")
    assert sqs.depth() == 0
    step = replay(letter)
    [sent] = sqs.receive()
    assert (sent["Body"], sent["MessageId"]) == ('{ "name":"Zoë" }\n', step.provider_message_id)
    assert sent["MessageAttributes"].pop("nixie-replay")["StringValue"] == step.reference
    assert sent["MessageAttributes"] == ATTRIBUTES


def test_a_redelivery_makes_no_letter_and_equal_bodies_make_two(sqs, monkeypatch):
    monkeypatch.setattr(sqs_source, "HIDDEN_SECONDS", 0)
    sqs.kill()
    sqs.kill()
    with monkeypatch.context() as patch:
        patch.setattr(sqs_source._Reader, "remove", lambda *_: 1 / 0)
        assert len(drained("orders")) == 2
    assert drained("orders") == [] and sqs.depth() == 0


@pytest.mark.parametrize("count", [0, 10])
def test_a_message_that_dies_again_joins_its_history_even_without_room_for_a_mark(sqs, count):
    sqs.kill(MessageAttributes={f"a{number}": ATTRIBUTES["tenant"] for number in range(count)})
    [letter] = drained("orders")
    for _ in range(2):
        assert replay(letter).accepted
        sqs.reject()
        [again] = drained("orders")
        assert again.previous == letter and again.run.input == letter.run.input
        letter = again


def test_a_replay_goes_only_where_the_redrive_policy_or_the_settings_allow(sqs, configure):
    sqs.create("payouts")
    stray = imported(ARN + "payouts")
    assert "payouts has no redrive policy" in replay(stray).evidence.get().message
    foreign = imported(ARN.replace("1234", "0000") + "orders")
    assert "another account or region" in replay(foreign).evidence.get().message
    configure(sqs.table('queues = ["pay*"]'))
    assert replay(stray.next).accepted
    assert "'orders' is not among sources.orders.queues" in why_not(imported(ARN + "orders"))


def test_a_lost_answer_is_doubt_and_boto3_does_not_send_again(sqs):
    sqs.kill("the body")
    [letter] = drained("orders")
    sqs.relay.lose_answer_to = b"the body"
    assert replay(letter).status == "unknown"
    assert len(sqs.receive()) == 1


def test_a_failure_before_the_send_is_no_doubt(sqs, configure):
    letter = imported(ARN + "orders")
    with WebServer(lambda _: Reply(500, {})) as broken:
        configure(sqs.table().replace(sqs.url, broken.url))
        step = replay(letter)
        assert "Cannot reach orders-dead" in catalog().source("orders").connection_problem()
    assert (step.status, step.doubt) == ("rejected", False)


def test_a_fifo_replay_has_an_id_of_its_own_under_which_it_is_sent_again_safely(make_sqs):
    fifo = make_sqs(".fifo")
    fifo.kill("the body", MessageGroupId="a", MessageDeduplicationId="old")
    [letter] = drained("orders")
    fifo.relay.lose_answer_to = b"the body"
    step = replay(letter)
    assert (step.status, step.attempts) == ("accepted", 2)
    [sent] = fifo.receive()
    assert sent["Attributes"]["MessageGroupId"] == "a"
    assert sent["Attributes"]["MessageDeduplicationId"] == step.reference


def test_a_batch_sends_each_group_in_order_and_one_at_a_time(make_sqs, clock, monkeypatch):
    fifo = make_sqs(".fifo")
    letters = dead_in_groups(fifo, "c1", "a1", "a2", "b1", "a3", "b2")
    at_once = []

    def call(source, payload, context, real=sqs_source.SqsSource.call):
        running = Letter.objects.filter(run__status="running")
        at_once.append([letter.run.input["groupId"] for letter in running])
        return real(source, payload, context)

    monkeypatch.setattr(sqs_source.SqsSource, "call", call)
    batch = start_batch(letters.values())
    for _ in range(3):
        advance(batch)
        clock(seconds=61)
        drained("orders")
    assert batch.status == "done"
    assert all(len(groups) == len(set(groups)) for groups in at_once)
    bodies = [message["Body"] for message in fifo.receive()]
    assert sorted(bodies, key=lambda body: body[0]) == ["a1", "a2", "a3", "b1", "b2", "c1"]


def test_no_message_overtakes_an_earlier_one_of_its_group(make_sqs, signed_in):
    fifo = make_sqs(".fifo")
    letters = dead_in_groups(fifo, "a1", "a2", "b1")
    first = f"Replay or discard letter {letters['a1'].pk} first."
    assert first in text(signed_in().get(letters["a2"].get_absolute_url()))
    batch = start_batch([letters["a2"], letters["b1"]])
    assert held(batch) == {"behind an earlier message of its group": 1}
    replay(letters["a1"])
    fifo.reject()
    [again] = drained("orders")
    with pytest.raises(Blocked, match=f"letter {again.pk} first"):  # it has kept its place
        replay(letters["a2"])
    assert replay(again).accepted and replay(letters["a2"]).accepted


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("", "sources.q.dead_letter_queue"),
        ('dead_letter_queue = "a b"', "sources.q.dead_letter_queue"),
        ('dead_letter_queue = "q"\neffect = "idempotent"', "only a FIFO queue drops repeats"),
        ('dead_letter_queue = "q"\naccess_key_env = "KEY"', "give both or neither"),
    ],
)
def test_wrong_settings_are_named(configure, table, problem):
    configure(f'[sources.q]\nkind = "sqs"\n{table}')
    with pytest.raises(ConfigError, match=problem):
        catalog()


def test_the_demos_queue_is_drained_and_ships_what_has_a_postcode(
    sqs, configure, tmp_path, monkeypatch
):
    ledger = Ledger(tmp_path / "ledger.jsonl")
    stand_ins = StandIns(ledger, "testing")
    monkeypatch.setattr("dashboard.demo.standins.Controller.start", lambda _: None)
    with stand_ins.serve(smtp_port=free_port(), http_port=0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configure(sqs.table().replace(sqs.url, f"http://127.0.0.1:{server.server_port}"))
        stand_ins.shipments.fail({"number": 1, "email": "a@example.com"}, postcode="")
        [letter] = drained("orders")
        replay(letter)
        [again] = drained("orders")
        edited = again.run.input
        edited["body"]["postcode"] = "10115"
        replay(again, payload=edited)
        server.shutdown()
    assert again.previous == letter
    assert ledger.report("")["totals"] == {"Shipment": 1}


def test_a_team_is_shown_and_told_of_its_own_queues_only(sqs, configure):
    configure(sqs.table() + '[teams.shop]\nsources = ["orders"]\n[teams.other]\n')
    sqs.client.delete_queue(QueueUrl=sqs.dead)
    drained("orders")
    alerts.watch()
    told = Alert.objects.filter(key="source orders")
    assert set(told.values_list("team", flat=True)) == {"", "shop"}

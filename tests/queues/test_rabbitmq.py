"""Draining and replaying against a real RabbitMQ."""

import json
import os
import ssl
import threading

import pytest
import trustme
from django.db import OperationalError, connection

from dashboard import diagnosis
from dashboard.models import Alert
from dashboard.notices import alerts
from deadletters import providers
from deadletters.batches import controls
from deadletters.models import Drain, Letter
from deadletters.outside import draining, intake
from deadletters.outside.formats import messages
from deadletters.outside.formats import rabbitmq as rabbitmq_format
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.masking import mask
from evidence.tools.sources import amqp_properties, queues
from evidence.tools.sources import rabbitmq as rabbitmq_source
from tests.queues.brokers import drained
from tests.queues.replays import advance, replay, start_batch, why_not
from tests.support import ANA, held, resolve, text, until

ODD_HEADERS = {
    "long": 7,
    "short": {"$int16": 7},
    "bytes": {"$bytes": "AAH/"},
    "milliseconds": {"$timestamp": 1793377800000},  # the AMQP library cannot read this one
    "nested": {"list": [1.5, None, True, "\udcff"]},
}


def publish_raw(rabbit, body, properties, queue):
    message = rabbitmq_source._Outgoing(body, amqp_properties.encode(properties))
    rabbit.channel.basic_publish(message, routing_key=queue)


def test_a_replay_is_the_same_message_and_reaches_only_the_queue_that_failed(rabbit, configure):
    death = {"queue": "invoices", "reason": "rejected", "count": 2, "exchange": "billing"}
    headers = ODD_HEADERS | {"x-death": [death]}
    properties = {"content_encoding": "utf-16", "priority": 3, "message_id": "m-1"}
    publish_raw(rabbit, b"\0\1\xff\xfe", properties | {"headers": headers}, "dead")
    [letter] = drained("billing")
    assert (letter.run.task_id, letter.run.workflow, letter.retry_count) == ("m-1", "invoices", 1)
    step = replay(letter)
    assert step.evidence.get().code == "confirmed"
    assert [rabbit.depth(queue) for queue in ("dead", "invoices", "audit")] == [0, 1, 0]
    configure(rabbit.table().replace('"dead"', '"invoices"'))
    with catalog().source("billing").reader() as reader:
        [sent] = reader.receive()
    assert sent.body == b"\0\1\xff\xfe"
    marked = headers | {"nixie-replay": step.reference}
    assert amqp_properties.decode(sent.envelope) == properties | {"headers": marked}


def test_a_cc_header_takes_the_replay_to_no_other_queue(rabbit):
    headers = {"CC": ["audit"], "x-death": [{"queue": "invoices"}]}
    rabbit.publish(queue="dead", application_headers=headers)
    rabbit.take("audit")
    replay(*drained("billing"))
    assert (rabbit.depth("invoices"), rabbit.depth("audit")) == (1, 0)


def test_the_management_api_shows_the_message_that_is_drained(rabbit):
    rabbit.kill(b'{"order": 7}', message_id="m-1", application_headers={"tenant": "a", "n": 7})
    peek = {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}
    [shown] = rabbit.host.api.post(f"/queues/{rabbit.host.name}/dead/get", json=peek).json()
    intake.take([rabbitmq_format.record(shown, "billing")], actor=ANA, stored=True)
    assert drained("billing") == [] and rabbit.depth("dead") == 0
    assert Letter.objects.get().run.input["body"] == {"order": 7}


def test_secrets_are_masked_on_the_page_and_sent_as_they_were(rabbit, signed_in):
    rabbit.kill(b'{"order":7,"password":"hunter22"}', application_headers={"token": "t0ps3cret"})
    [letter] = drained("billing")
    page = signed_in().get(letter.get_absolute_url()).text
    assert "hunter22" not in page and "t0ps3cret" not in page
    edited = mask(letter.run.input)
    edited["body"]["order"] = 8
    replay(letter, payload=edited)
    sent = rabbit.take()
    assert sent.body == b'{"order":8,"password":"hunter22"}'
    assert sent.headers["token"] == "t0ps3cret"


def test_neither_a_message_nor_an_edit_chooses_the_queue(rabbit, configure):
    rabbit.publish(queue="audit")
    rabbit.reject("audit")
    rabbit.publish(queue="dead")
    of_audit, unnamed = drained("billing")
    assert "'audit' is not among sources.billing.queues" in why_not(of_audit)
    elsewhere = of_audit.run.input | {"queue": "invoices"}
    assert "only to the queue that failed: audit" in why_not(of_audit, payload=elsewhere)
    configure(rabbit.table('queues = ["*"]'))
    assert "does not say which queue failed" in why_not(unnamed)
    assert "itself" in why_not(unnamed, payload=unnamed.run.input | {"queue": "dead"})
    assert replay(unnamed, payload=unnamed.run.input | {"queue": "invoices"}).accepted


def test_a_replay_that_reaches_no_queue_or_a_full_one_is_refused(rabbit):
    rabbit.kill()
    [letter] = drained("billing")
    rabbit.channel.queue_delete("invoices")
    assert replay(letter).status == "rejected"
    rabbit.declare("invoices", {"x-max-length": 0, "x-overflow": "reject-publish"})
    assert replay(letter.next).status == "rejected"
    rabbit.relay.down = True
    assert replay(Letter.objects.latest("pk")).status == "rejected"
    codes = Letter.objects.order_by("pk").values_list("error_code", "doubt")
    assert list(codes[1:]) == [("no_queue", False), ("nack", False), ("not_connected", False)]


@pytest.mark.parametrize("verdict", [None, "rejected"])
def test_a_lost_confirmation_is_doubt_which_a_second_death_ends(rabbit, verdict, clock):
    rabbit.kill(b"the body")
    [letter] = drained("billing")
    rabbit.relay.lose_answer_to = b"the body"
    assert replay(letter).status == "unknown"
    if verdict:
        clock(minutes=5)
        resolve(letter.run.task_id, verdict)
    rabbit.reject()
    [again] = drained("billing")
    assert (again.previous.previous, again.previous.status) == (letter, "resolved")
    assert again.pending and not again.doubt


def test_a_broker_that_is_busy_for_a_moment_leaves_no_doubt(rabbit):
    rabbit.kill(b"the body" + b"." * 2**20)
    [letter] = drained("billing")
    rabbit.relay.stall_at = b"the body"
    assert replay(letter).status == "accepted"


def test_a_message_that_dies_again_joins_its_history_whatever_its_count(rabbit):
    rabbit.kill()
    [first] = drained("billing")
    replay(first)
    rabbit.reject()
    [second] = drained("billing")
    replay(second)
    sent = rabbit.take()
    # As RabbitMQ 4 would: x-death stays as it was. The replay arrives twice, too.
    for body in (sent.body, sent.body, b"its consumer passed the headers on"):
        rabbit.publish(body, queue="dead", **sent.properties)
    third, twice, other = drained("billing")
    assert (second.previous, third.previous) == (first, second)
    assert third.run.task_id == first.run.task_id
    assert twice.previous is None and twice.run.queue_message.copy_of == third.run.run_id
    assert other.previous is None


def test_equal_messages_stay_apart_and_only_a_possible_redelivery_is_flagged(
    rabbit, signed_in, monkeypatch
):
    for _ in range(2):
        rabbit.publish(queue="dead")
    rabbit.publish(queue="dead", message_id="m-1")
    first, second, _ = drained("billing")
    assert "may be the same" not in text(signed_in().get(second.get_absolute_url()))

    rabbit.publish(b"no id", queue="dead")
    rabbit.publish(queue="dead", message_id="m-2")
    with monkeypatch.context() as patch:
        patch.setattr(rabbitmq_source._Reader, "remove", lambda *_: 1 / 0)
        stored, _ = drained("billing")
    until(lambda: rabbit.depth("dead") == 2)
    [copy] = drained("billing")
    for one, other in [(stored, copy), (copy, stored)]:
        page = text(signed_in().get(one.get_absolute_url()))
        assert f"may be the same message as letter {other.pk}" in page
    batch = start_batch([first, second, stored, copy])
    assert held(batch) == {"as it may be a second copy of a message": 1}


def test_odd_messages_become_letters_and_one_too_large_stays_in_its_queue(rabbit, monkeypatch):
    monkeypatch.setattr(messages, "MAX_BODY_BYTES", 3 * 2**20)
    monkeypatch.setattr(draining, "MAX_BODY_BYTES", 3 * 2**20)
    deep = json.loads("[" * 30 + "]" * 30)
    publish_raw(rabbit, b"deep", {"headers": {"deep": deep}}, "dead")
    publish_raw(rabbit, b"", {"message_id": "\0\udcff", "headers": {"x-death": 7}}, "dead")
    rabbit.kill(b"x" * 3 * 2**20)
    rabbit.kill(b"y" * 4 * 2**20)
    unreadable, odd, large, huge = drained("billing")
    assert (unreadable.error_code, unreadable.run.input["body"]) == ("unreadable", "deep")
    assert replay(odd).accepted and rabbit.channel.queue_purge("invoices") == 1
    assert replay(large).accepted and rabbit.take().body == b"x" * 3 * 2**20
    assert "The message stays in dead." in why_not(huge)
    until(lambda: rabbit.depth("dead") == 1)
    assert drained("billing") == [] and Drain.objects.get().too_large == 1


def test_a_message_that_cannot_be_stored_holds_up_no_other(rabbit, monkeypatch):
    def take(records, *, actor, real=intake.take):
        assert all(record.task_id != "poison" for record in records)
        return real(records, actor=actor)

    monkeypatch.setattr(intake, "take", take)
    for name in ("a", "poison", "b"):
        rabbit.publish(name.encode(), queue="dead", message_id=name)
    assert [letter.run.input["body"] for letter in drained("billing")] == ["a", "poison", "b"]


def test_two_drainers_at_once_lose_and_double_nothing(rabbit, monkeypatch):
    monkeypatch.setattr(queues, "BATCH", 5)
    monkeypatch.setattr(draining.Drainer, "_take_turn", lambda _: True)
    for _ in range(60):
        rabbit.publish(queue="dead")

    def drain_and_leave():
        drained("billing")
        connection.close()

    other = threading.Thread(target=drain_and_leave)
    other.start()
    drained("billing")
    other.join()
    assert (Letter.objects.count(), rabbit.depth("dead")) == (60, 0)


def test_each_outage_alerts_and_loses_nothing(rabbit, signed_in, api, clock, monkeypatch):
    def no_database(*_, **__):
        raise OperationalError("the server has gone")

    def open_alerts():
        alerts.watch()
        clock(seconds=11)
        alerts.watch()
        return Alert.objects.filter(key="source billing", closed_at=None, told__gt=0).count()

    outages = [(rabbit.relay, "down", True), (intake, "take", no_database)]
    for outage in outages * 2:
        rabbit.kill()
        with monkeypatch.context() as patch:
            patch.setattr(*outage)
            assert drained("billing") == drained("billing") == []
        assert open_alerts() == 1
        page = text(signed_in().get("/sources/billing/"))
        assert "Failing" in page and "Depth not known" in page and "2 times" in page
        assert "not being drained" in text(signed_in().get("/"))
        until(lambda: rabbit.depth("dead"))
        assert len(drained("billing")) == 1
        assert open_alerts() == 0
        clock(hours=1)
    drained("billing")
    assert "Drained Queue dead in RabbitMQ Depth 0 messages" in text(signed_in().get("/sources/"))
    metrics = api("viewer").client.get("/metrics").text
    assert 'nixie_source_drained_total{source="billing"} 4.0' in metrics


def test_another_drainer_takes_over_from_a_silent_one(rabbit, clock):
    rabbit.channel.queue_delete("dead")
    rabbit.declare("dead", {"x-queue-type": "quorum"})
    rabbit.kill()
    assert draining.Drainer(catalog().source("billing"))._take_turn()
    assert drained("billing") == []
    clock(seconds=11)
    assert len(drained("billing")) == 1


def test_the_brokers_certificate_is_checked(rabbit, configure, monkeypatch, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("BROKER", os.environ["BROKER"].replace("amqp:", "amqps:"))

    def problem(certified_name, settings):
        rabbit.relay.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(certified_name).configure_cert(rabbit.relay.tls)
        configure(rabbit.table(settings))
        return catalog().source("billing").connection_problem()

    trusted = f'ca_file = "{tmp_path}/ca.pem"'
    assert "CERTIFICATE_VERIFY_FAILED" in problem("127.0.0.1", "")
    assert "CERTIFICATE_VERIFY_FAILED" in problem("other.example", trusted)
    assert problem("127.0.0.1", trusted) == ""


def test_a_paused_source_is_not_drained(rabbit):
    rabbit.kill()
    providers.pause("billing", actor=ANA, reason="a copy of production")
    assert drained("billing") == []
    providers.resume("billing", actor=ANA, reason="done")
    assert len(drained("billing")) == 1


def test_waves_wait_for_a_quiet_queue_and_halt_on_a_second_death(rabbit, clock, signed_in):
    def watch():
        clock(seconds=11)
        drained("billing")

    for number in range(8):
        rabbit.kill(str(number).encode())
    batch = start_batch(drained("billing"))
    assert advance(batch)[:2] == ["started", "waiting"]
    clock(seconds=11)
    assert advance(batch)[:2] == ["started", "waiting"]  # nobody has looked into the queue
    assert "billing to stay quiet" in text(signed_in().get(batch.get_absolute_url()))
    rabbit.reject()
    watch()
    assert advance(batch)[:2] == ["failed", "waiting"]
    assert batch.halt_reason == "In wave 1, 1 of 1 failed again."

    controls.resume(batch.pk, actor=ANA, reason="mended")
    advance(batch)
    watch()
    assert advance(batch) == ["failed", "handed_back", *["started"] * 5, "waiting"]
    rabbit.reject()  # long after its wave
    watch()
    assert advance(batch) == ["failed", "failed", *["handed_back"] * 5, "waiting"]
    assert batch.halt_reason == "In wave 2, 1 of 1 failed again."


def test_check_reaches_the_queue_and_keeps_the_password_out(rabbit, configure, monkeypatch):
    def problems():
        with pytest.raises(ConfigError) as raised:
            diagnosis.check_everything()
        return str(raised.value)

    rabbit.kill()
    assert catalog().source("billing").connection_problem() == ""
    assert rabbit.depth("dead") == 1
    configure(rabbit.table().replace('"dead"', '"daed"'))
    assert "sources.billing: Cannot reach daed" in problems()
    monkeypatch.setenv("BROKER", rabbit.host.url.replace(":guest", ":wrong-password"))
    assert "ACCESS_REFUSED" in problems() and "wrong-password" not in problems()
    monkeypatch.setenv("BROKER", "redis://127.0.0.1")
    assert "must hold an amqp:// or amqps:// URL" in problems()

from dataclasses import replace
from datetime import timedelta
from email.utils import format_datetime

import pytest
from django.utils import timezone

from evidence import Retryable, start_run
from evidence.errors import ConfigError
from evidence.reconciliation import lookups
from tests.evidence.tools.conftest import call, context
from tests.servers import DROP, HANG, Reply, WebServer, closed_port
from tests.support import act, drain, letter_of, status_of, step_of

IN_USE = {"error": {"code": "idempotency_key_in_use", "type": "idempotency_error"}}


@pytest.fixture
def http(declare, web_server):
    return lambda **settings: declare(**{"kind": "http", "url": f"{web_server.url}/c"} | settings)


def charge():
    start_run("r", "shop", steps=[{"step_id": "charge", "tool": "it", "payload": {"cents": 5}}])
    drain()


def test_the_payload_is_posted_with_its_key_and_token(http, web_server, monkeypatch):
    monkeypatch.setenv("TOKEN", "sk_live_12345\n")
    receipt = call(http(token_env="TOKEN"), {"id": 9007199254740993})
    (request,) = web_server.requests
    assert (request.key, request.body) == ("run:step", b'{"id":9007199254740993}')
    assert request.headers["Authorization"] == "Bearer sk_live_12345"
    assert (receipt.result, receipt.provider_message_id) == ({"id": "id_1"}, "id_1")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply(202), "accepted"),
        (Reply(200, b"<html>"), "accepted"),
        (Reply(200, b"[" * 5000), "accepted"),
        (Reply(200, b"1" * 9_000_000), "accepted"),
        (Reply(200, {"id": 1}, cut=True), "accepted"),
        (Reply(200, b"junk", {"Content-Encoding": "gzip"}), "accepted"),
        (Reply(303, headers={"Location": "/next"}), "unknown"),
        (Reply(307, headers={"Location": "/next"}), "rejected config"),
        (Reply(400, {"title": "Idempotency-Key is missing"}), "rejected"),
        (Reply(400, {"error": {"type": "idempotency_error"}}), "unknown final"),
        (Reply(401), "rejected config"),
        (Reply(402, {"error": {"code": "card_declined"}}), "rejected"),
        (Reply(408), "retryable"),
        (Reply(409, IN_USE), "unknown"),
        (Reply(409, {"message": "That seat is taken"}), "rejected"),
        (Reply(422, {"title": "Idempotency-Key is already used"}), "unknown final"),
        (Reply(422, {"message": "cents is too large"}), "rejected"),
        (Reply(429, cut=True), "retryable"),
        (Reply(500), "unknown"),
        (Reply(500, headers={"Stripe-Should-Retry": "false"}), "unknown final"),
        (Reply(502), "unknown"),
        (Reply(503), "unknown"),
        (Reply(504), "unknown"),
        (DROP, "unknown"),
        (HANG, "unknown"),
    ],
    ids=lambda value: str(getattr(value, "status", value)),
)
def test_the_status_decides(http, web_server, reply, expected):
    web_server.script(reply)
    receipt = call(http(timeout=1 if reply == HANG else 30), {})
    assert receipt.outcome + " config" * receipt.config + " final" * receipt.final == expected
    assert len(web_server.requests) == 1


def test_settings_change_what_a_status_means(http, web_server):
    web_server.script(Reply(503), Reply(409), Reply(500))
    assert call(http(retry_statuses=[503]), {}).outcome == "retryable"
    assert call(http(effect="idempotent"), {}).outcome == "unknown"
    assert call(http(effect="none"), {}).outcome == "retryable"


def test_retry_after_is_seconds_or_a_date(http, web_server):
    date = format_datetime(timezone.now() + timedelta(hours=1), usegmt=True)
    web_server.script(*(Reply(429, headers={"Retry-After": v}) for v in ("7", date, "nan", "-1")))
    waits = [call(http(), {}).retry_after for _ in range(4)]
    assert waits == [7, pytest.approx(3600, abs=60), None, None]


def test_what_never_left_is_not_in_doubt(http, certificate):
    assert call(http(url=f"http://{closed_port()}"), {}).outcome == "retryable"
    with WebServer(tls=certificate[0]) as server:
        untrusted = call(http(url=server.url), {})
        assert (untrusted.outcome, untrusted.config, server.requests) == ("rejected", True, [])
        assert call(http(url=server.url, ca_file=certificate[1]), {}).outcome == "accepted"


def test_a_worker_that_wakes_past_its_deadline_sends_nothing(http, web_server):
    tool = http()
    with pytest.raises(Retryable):
        tool.call({}, replace(context(tool), deadline=0))
    assert not web_server.requests


def test_a_lost_reply_is_resent_under_the_same_key_where_that_is_safe(db, http, web_server):
    http(effect="idempotent")
    web_server.script(DROP, Reply(409, IN_USE))
    charge()
    assert status_of("r") == "succeeded"
    assert [request.key for request in web_server.requests] == ["r:charge"] * 3


def test_a_replay_gets_past_a_refusal_that_the_provider_stored(db, http, web_server):
    http(effect="idempotent")
    web_server.script(Reply(402, {"error": {"code": "card_declined", "message": "Declined."}}))
    charge()
    letter = letter_of("r")
    assert (letter.error_code, letter.error_message) == ("card_declined", "HTTP 402: Declined.")
    act("replay", "r")
    drain()
    assert [request.key for request in web_server.requests] == ["r:charge", "r:charge:2"]


def test_a_reply_that_breaks_the_schema_stops_the_run_but_stands(db, http, web_server):
    http(output_schema={"type": "object", "required": ["id"]})
    web_server.script(Reply(200, b"OK"))
    charge()
    assert (letter_of("r").reason, step_of("r", "charge").status) == ("invalid_output", "accepted")
    assert len(web_server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        (Reply(200, {"id": "ch_1", "status": "paid"}), True),
        (Reply(200, {"data": [{"id": "ch_1", "status": "paid", "meta": {"k": "r:charge"}}]}), True),
        (Reply(200, {"id": "ch_1", "status": "failed"}), False),
        (Reply(200, {"data": [{"id": "ch_9", "status": "paid", "meta": {"k": "other"}}]}), False),
        (Reply(200, {"found": False, "key": "r:charge", "status": "paid"}), False),
        (Reply(200, []), False),
        (Reply(200, b"<html>"), False),
        (Reply(404), False),
        (Reply(500), False),
    ],
)
def test_only_a_record_of_the_step_ends_its_doubt(db, http, web_server, reply, found):
    http(lookup_url=web_server.url + "/c?key={key}", lookup_match={"status": "paid"})
    web_server.script(DROP, reply)
    charge()
    lookups.sweep()
    drain()
    assert [request.path for request in web_server.requests] == ["/c", "/c?key=r%3Acharge"]
    assert status_of("r") == ("succeeded" if found else "dead")
    assert step_of("r", "charge").provider_message_id == ("ch_1" if found else "")


def test_a_look_up_must_name_the_key(http, web_server):
    with pytest.raises(ConfigError, match="lookup_url: must hold"):
        http(lookup_url=web_server.url)

from dataclasses import replace
from datetime import timedelta
from email.utils import format_datetime
from urllib.parse import unquote

import pytest
from django.utils import timezone

from deadletters.models import AuditEntry
from evidence import Rejected, Retryable, start_run
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.reconciliation import lookups
from tests.evidence.tools.conftest import call, context
from tests.evidence.tools.test_bodies import bomb, peak_megabytes
from tests.servers import DROP, HANG, Reply, WebServer, closed_port
from tests.support import act, drain, letter_of, resolve, status_of, step_of, text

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


def test_basic_credentials_that_an_error_quotes_are_masked(http, web_server, monkeypatch):
    monkeypatch.setenv("PASS", "open-sesame")
    web_server.script(lambda request: Reply(401, {"message": request.headers["Authorization"][6:]}))
    receipt = call(http(username="ana", password_env="PASS"), {})
    assert receipt.message == "HTTP 401: [masked]"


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
        (Reply(400, {"error": "IdempotentRequestError"}), "unknown final"),
        (Reply(400, {"code": "IdempotentParameterMismatch"}), "unknown final"),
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


STRIPES_REPEAT = Reply(200, {"id": "ch_1"}, {"Idempotent-Replayed": "true"})


@pytest.mark.parametrize(
    ("resends", "flagged"),
    [
        ([STRIPES_REPEAT], True),
        ([Reply(201, {"id": 1}, {"X-Idempotency-Lookup": "hit"})], True),
        ([Reply(429), STRIPES_REPEAT], True),
        ([Reply(200, {"id": "ch_1"})], False),
        ([DROP, STRIPES_REPEAT], False),  # the repeat may be of the first resend
    ],
)
def test_a_resend_that_is_answered_as_a_repeat_contradicts_the_verdict(
    db, http, web_server, signed_in, resends, flagged
):
    http(effect="idempotent", max_attempts=2)
    web_server.script(DROP, DROP, *resends)
    charge()
    resolve("r", "rejected")
    act("replay", "r")
    drain()
    assert status_of("r") == "succeeded"
    assert ("contradicts a verdict" in text(signed_in().get("/"))) == flagged
    assert AuditEntry.objects.filter(action="letter.contradicted").exists() == flagged


def test_a_reply_that_breaks_the_schema_stops_the_run_but_stands(db, http, web_server):
    http(output_schema={"type": "object", "required": ["id"]})
    web_server.script(Reply(200, b"OK"))
    charge()
    assert (letter_of("r").reason, step_of("r", "charge").status) == ("invalid_output", "accepted")
    assert len(web_server.requests) == 1


SLACK = {
    "success": {"ok": True},
    "refusal": {"ok": False},
    "retry": {"error": "ratelimited"},
    "doubt": {"error": ["internal_error", "fatal_error"]},
}
GRAPHQL = {
    "success": {"data": {"pay.id": "<any>"}, "errors": "<none>"},
    "refusal": {"errors.0.message": "Syntax"},
}


@pytest.mark.parametrize(
    ("patterns", "reply", "outcome"),
    [
        (SLACK, Reply(200, {"ok": True}), "accepted"),
        (SLACK, Reply(200, {"ok": False, "error": "no_channel"}), "rejected"),
        (SLACK, Reply(200, {"ok": False, "error": "ratelimited"}), "retryable"),
        (SLACK, Reply(200, {"ok": False, "error": "fatal_error"}), "unknown"),
        (SLACK, Reply(200, {"ok": True, "error": "ratelimited"}), "unknown"),
        (SLACK, Reply(200, {"fine": True}), "unknown"),
        (SLACK, Reply(200, [1]), "unknown"),
        (SLACK, Reply(204), "unknown"),
        (SLACK, Reply(200, b"<html>"), "unknown"),
        (SLACK, Reply(200, {"ok": True}, cut=True), "unknown"),
        (SLACK, Reply(502, {"ok": False}), "unknown"),
        (GRAPHQL, Reply(200, {"data": {"pay": {"id": 1}}, "errors": []}), "accepted"),
        (GRAPHQL, Reply(200, {"errors": [{"message": "Syntax"}]}), "rejected"),
        (GRAPHQL, Reply(200, {"data": {"pay": {"id": ""}}}), "unknown"),
        (GRAPHQL, Reply(200, {"data": {"pay": {"id": False}}}), "unknown"),
        (GRAPHQL, Reply(200, {"data": {"pay": {"id": 0}}, "errors": {}}), "accepted"),
        (GRAPHQL, Reply(200, {"data": {"pay": None}, "errors": [{"message": "Late"}]}), "unknown"),
    ],
)
def test_the_body_of_a_2xx_decides_where_the_settings_say_how(
    http, web_server, patterns, reply, outcome
):
    web_server.script(reply)
    assert call(http(**patterns), {}).outcome == outcome


def test_a_403_is_a_rate_limit_where_it_says_so(http, web_server):
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(timezone.now().timestamp()) + 900}
    web_server.script(
        Reply(403, headers={"Retry-After": 7}),
        Reply(403, headers=spent),
        Reply(403, {"message": "You have exceeded a secondary rate limit."}),
        Reply(403, {"message": "Not accessible"}, spent | {"X-RateLimit-Remaining": 9}),
    )
    receipts = [call(http(), {}) for _ in range(4)]
    assert [receipt.outcome for receipt in receipts] == ["retryable"] * 3 + ["rejected"]
    assert [receipt.retry_after for receipt in receipts] == [
        7,
        pytest.approx(900, abs=60),
        60,
        None,
    ]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, {"balance": 5}, cut=True),
        Reply(200, b'{"balance": NaN}'),
        Reply(200, b'{"balance": 1e999}'),
        Reply(200, '{"name": "José"}'.encode("latin-1")),
        Reply(200, b"<html>"),
        Reply(200, b"", {"Content-Length": 9}),
    ],
)
def test_a_read_that_cannot_be_read_is_asked_again_and_never_null(db, http, web_server, reply):
    http(effect="none", max_attempts=2)
    web_server.answer = reply
    charge()
    assert (letter_of("r").reason, step_of("r", "charge").status) == ("invalid_output", "rejected")
    assert len(web_server.requests) == 2


def test_a_read_may_be_empty_on_purpose(http, web_server):
    web_server.script(Reply(204), Reply(200))
    assert {call(http(effect="none"), {}).outcome for _ in range(2)} == {"accepted"}


def test_a_reply_that_unfolds_to_a_gigabyte_takes_little_memory(http, web_server):
    web_server.script(bomb(200), bomb(500))
    tool = http()
    receipts, megabytes = peak_megabytes(lambda: [call(tool, {}), call(tool, {})])
    assert [receipt.outcome for receipt in receipts] == ["accepted", "unknown"]
    assert (receipts[0].message, megabytes < 40) == ("The reply is larger than 8 MiB.", True)


def test_a_webhook_sources_reply_is_bounded_too(configure, web_server, monkeypatch):
    monkeypatch.setenv("SIGNING", "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3")
    configure(f'[sources.it]\nkind = "webhook"\nurl = "{web_server.url}"\nsecret_env = "SIGNING"')
    web_server.script(bomb())
    source = catalog().source("it")
    receipt, megabytes = peak_megabytes(lambda: call(source, {"originalPayload": {}}))
    assert (receipt.outcome, megabytes < 40) == ("accepted", True)


PAID = {"id": "ch_1", "status": "paid"}


def only_for_our_key(body):
    return lambda request: Reply(200, body) if "r%3Acharge" in request.path else Reply(404)


def echo(request):
    return Reply(200, PAID | {"query": unquote(request.path.partition("=")[2]), "results": []})


@pytest.mark.parametrize(
    ("answer", "found"),
    [
        (only_for_our_key(PAID), True),
        (Reply(200, PAID | {"idempotency_key": "r:charge"}), True),
        (Reply(200, {"data": [PAID | {"meta": {"k": "r:charge"}}]}), True),
        (only_for_our_key(PAID | {"key": "SHOP-7", "file_key": "a/b.pdf"}), True),
        (only_for_our_key(PAID | {"idempotency_key": "r:charge:2"}), False),
        (only_for_our_key(PAID | {"key": "r:charge:2"}), False),
        (only_for_our_key(PAID | {"status": "failed"}), False),
        (Reply(200, PAID), False),
        (echo, False),
        (Reply(200, {"data": [PAID | {"meta": {"k": "other"}}]}), False),
        (Reply(200, {"found": False, "key": "r:charge", "status": "paid"}), False),
        (Reply(200, []), False),
        (Reply(200, b"<html>"), False),
        (Reply(404), False),
        (Reply(500), False),
    ],
)
def test_only_a_record_of_the_step_ends_its_doubt(db, http, web_server, answer, found):
    http(lookup_url=web_server.url + "/c?key={key}", lookup_match={"status": "paid"})
    web_server.script(DROP)
    web_server.answer = answer
    charge()
    lookups.sweep()
    drain()
    assert [request.path for request in web_server.requests[:2]] == ["/c", "/c?key=r%3Acharge"]
    assert status_of("r") == ("succeeded" if found else "dead")
    assert step_of("r", "charge").provider_message_id == ("ch_1" if found else "")


def test_a_list_that_only_repeats_the_question_proves_nothing(http, web_server):
    def not_found(request):
        return Reply(200, {"errors": [{"not_found": unquote(request.path.partition("=")[2])}]})

    tool = http(lookup_url=web_server.url + "/c?key={key}")
    web_server.answer = not_found
    assert tool.look_up({}, context(tool)) is None
    web_server.script(Reply(200, [{"reference": "run:step"}]), Reply(200, []))
    assert tool.look_up({}, context(tool)).result == {"reference": "run:step"}


def test_a_fixed_header_never_replaces_the_key(http, web_server):
    call(http(headers={"idempotency-key": "fixed"}), {})
    assert web_server.requests[0].headers.get_all("Idempotency-Key") == ["run:step"]


def test_a_tool_may_be_allowed_the_text_of_a_mask(http):
    payload = {"text": "Write to [masked]"}
    http()
    with pytest.raises(Rejected, match="allow_masks"):
        catalog().action("shop", "it", payload)
    http(allow_masks=True)
    assert catalog().action("shop", "it", payload)[1] == payload


def test_a_look_up_must_name_the_key(http, web_server):
    with pytest.raises(ConfigError, match="lookup_url: must hold"):
        http(lookup_url=web_server.url)

"""Loopback servers answer as each provider documents. No live account is used."""

import base64
import json
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest
from svix.webhooks import Webhook

from deadletters.models import AuditEntry
from evidence import start_run
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.models import Event
from evidence.reconciliation import lookups
from tests.evidence.tools.conftest import MAIL, call, context
from tests.evidence.tools.mails import BYTES, LONG_NAMES, PARENT, REPLY
from tests.evidence.tools.test_bodies import bomb, peak_megabytes
from tests.servers import DROP, HANG, Reply, closed_port
from tests.support import act, drain, letter_of, resolve, status_of, step_of

SIGNING = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
BASIC = {"Authorization": "Basic " + base64.b64encode(b"hook:open-sesame").decode()}
TAKEN = {
    "resend": Reply(200, {"id": "m1"}),
    "postmark": Reply(200, {"ErrorCode": 0, "Message": "OK", "MessageID": "m1", "To": MAIL["to"]}),
    "amazon_ses": Reply(200, {"MessageId": "m1"}),
    "sendgrid": Reply(202),
}
each_provider = pytest.mark.parametrize("backend", ["resend", "postmark", "amazon_ses"])


@pytest.fixture
def mailer(declare, web_server, monkeypatch):
    def make(backend, **settings):
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("TOKEN", "secret-token-1")
        monkeypatch.setenv("HOOK", SIGNING if backend == "resend" else "hook:open-sesame")
        account = {"token_env": "TOKEN"}
        if backend == "amazon_ses":
            options = {"region_name": "eu-west-1", "aws_access_key_id": "AKIDEXAMPLE"}
            account = {"options": options, "options_env": {"aws_secret_access_key": "TOKEN"}}
        web_server.answer = TAKEN.get(backend)
        usual = {"url": web_server.url, "sender": "shop@example.com", "webhook_secret_env": "HOOK"}
        return declare(kind="email_api", backend=backend, **usual | account | settings)

    return make


def resend(status, name):
    return "resend", Reply(status, {"statusCode": status, "name": name, "message": "No."})


def postmark(status, code, message="No."):
    return "postmark", Reply(status, {"ErrorCode": code, "Message": message})


def ses(status, name):
    return "amazon_ses", Reply(status, {"message": "No."}, {"x-amzn-ErrorType": name})


INACTIVE = "Found inactive addresses: {}. Inactive recipients are ones that bounced."


@pytest.mark.parametrize(
    ("backend", "reply", "expected"),
    [
        (*resend(409, "concurrent_idempotent_requests"), "unknown"),
        (*resend(409, "invalid_idempotent_request"), "unknown final"),
        (*resend(409, "resource_locked"), "retryable"),
        (*resend(429, "rate_limit_exceeded"), "retryable"),
        (*resend(429, "monthly_quota_exceeded"), "rejected config"),
        (*resend(400, "invalid_idempotency_key"), "rejected"),
        (*resend(422, "validation_error"), "rejected"),
        (*resend(403, "validation_error"), "rejected config"),
        (*resend(500, "application_error"), "unknown"),
        ("resend", Reply(200, {"id": "m1"}, cut=True), "unknown"),
        ("mailgun", Reply(200, b"Mailgun Magnificent API"), "rejected config"),
        ("resend", Reply(303, headers={"Location": "/next"}), "unknown"),
        (*postmark(422, 300), "rejected"),
        (*postmark(422, 406, INACTIVE.format(MAIL["to"])), "rejected"),
        (*postmark(422, 406, "Worded in some new way."), "rejected"),
        (*postmark(401, 10), "rejected config"),
        (*postmark(429, 0), "retryable"),
        (*postmark(503, 0), "unknown"),
        (*ses(429, "TooManyRequestsException"), "retryable"),
        (*ses(400, "MessageRejected"), "rejected"),
        (*ses(400, "SendingPausedException"), "rejected config"),
        (*ses(500, "InternalFailure"), "unknown"),
        *((backend, DROP, "unknown") for backend in ("resend", "postmark", "amazon_ses")),
        ("amazon_ses", HANG, "unknown"),
        ("sendgrid", Reply(500), "unknown"),
    ],
)
def test_each_answer_has_its_outcome_and_no_hidden_retry(
    mailer, web_server, backend, reply, expected
):
    tool = mailer(backend, timeout=2 if reply == HANG else 30)
    web_server.script(reply)
    receipt = call(tool, MAIL)
    assert receipt.outcome + " config" * receipt.config + " final" * receipt.final == expected
    assert len(web_server.requests) == 1


BACKENDS = [
    *["amazon_ses", "brevo", "mailersend", "mailgun", "mailtrap", "mandrill", "postal"],
    *["postmark", "resend", "sendgrid", "sparkpost", "unisender_go"],
]


@pytest.mark.filterwarnings("ignore:.*SendGrid")
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_200_of_some_other_server_is_no_mail(mailer, web_server, backend):
    tool = mailer(backend)
    page = Reply(200, b"<html>Welcome</html>", {"Content-Type": "text/html"})
    web_server.script(page, Reply(200), Reply(200, {}))
    assert [call(tool, MAIL).outcome for _ in range(3)] == ["unknown"] * 3
    assert len(web_server.requests) == 3


@each_provider
def test_a_reply_that_unfolds_to_a_gigabyte_takes_little_memory(mailer, web_server, backend):
    tool = mailer(backend)
    call(tool, MAIL)  # loads the libraries
    web_server.script(bomb())
    receipt, megabytes = peak_megabytes(lambda: call(tool, MAIL))
    assert (receipt.outcome, receipt.message) == ("unknown", "The reply is larger than 8 MiB.")
    assert megabytes < 60


def test_postmarks_search_is_bounded_too(mailer, web_server):
    tool = mailer("postmark")
    web_server.script(bomb())
    with pytest.raises(ValueError, match="larger than 8 MiB"):
        tool.look_up(MAIL, context(tool))


def test_a_reply_keeps_its_thread_and_its_files(mailer, web_server):
    call(mailer("postmark"), REPLY)
    sent = web_server.requests[0].json
    headers = {header["Name"]: header["Value"] for header in sent["Headers"]}
    assert (headers["In-Reply-To"], sent["ReplyTo"]) == (PARENT, REPLY["reply_to"])
    assert headers["References"] == f"<first@example.com> <second@example.com> {PARENT}"
    files = {file["Name"]: base64.b64decode(file["Content"]) for file in sent["Attachments"]}
    assert files == {"Größe.csv": "Größe,5".encode(), "invoice.pdf": BYTES}


@pytest.mark.parametrize("backend", ["resend", "postmark"])
def test_long_names_are_sent(mailer, backend):
    for name in LONG_NAMES:
        address = f'"{name}" <{MAIL["to"]}>'
        assert call(mailer(backend, sender=address), MAIL | {"to": address}).outcome == "accepted"


def test_ses_without_a_region_fails_at_start(mailer, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    monkeypatch.delenv("AWS_REGION", raising=False)
    tool = mailer("amazon_ses", options={"aws_access_key_id": "AKIDEXAMPLE"})
    with pytest.raises(ConfigError, match="options: Amazon SES needs region_name"):
        catalog().check_secrets()
    assert (call(tool, MAIL).outcome, call(tool, MAIL).config) == ("rejected", True)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    catalog().check_secrets()


@each_provider
def test_a_mail_carries_its_reference(mailer, web_server, backend):
    receipt = call(mailer(backend), MAIL)
    (request,) = web_server.requests
    assert receipt.result == {"message_id": "m1", "accepted": [MAIL["to"]], "refused": {}}
    assert b"1-abc" in request.body
    assert request.key == ("run:step" if backend == "resend" else None)


@each_provider
def test_a_refused_connection_is_retryable(mailer, backend):
    assert call(mailer(backend, url=f"http://{closed_port()}"), MAIL).outcome == "retryable"


@pytest.mark.filterwarnings("ignore:.*SendGrid")
@pytest.mark.parametrize("backend", ["sendgrid", "postal"])
def test_other_backends_work_with_cautious_defaults(mailer, web_server, backend):
    tool = mailer(backend)
    if backend == "postal":  # it has no metadata
        data = {"message_id": "m1", "messages": {MAIL["to"]: {"id": 1}}}
        web_server.script(Reply(200, {"status": "success", "data": data}))
    assert (tool.effect, call(tool, MAIL).outcome) == ("once", "accepted")


def test_postmark_names_the_recipients_that_it_skipped(mailer, web_server):
    skipped = {"Message": INACTIVE.format("ben@example.com")}
    web_server.script(Reply(200, TAKEN["postmark"].body | skipped))
    receipt = call(mailer("postmark"), MAIL | {"cc": "ben@example.com"})
    assert receipt.detail["recipients"] == {MAIL["to"]: "accepted", "ben@example.com": "rejected"}


@pytest.mark.parametrize(
    ("backend", "settings", "cause"),
    [("pigeon", {}, "none named 'pigeon'"), ("postmark", {"effect": "idempotent"}, "only Resend")],
)
def test_a_bad_setting_is_named(mailer, backend, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        mailer(backend, **settings)


def send():
    start_run("r", "shop", steps=[{"step_id": "mail", "tool": "it", "payload": MAIL}])
    drain()
    return step_of("r", "mail")


def test_resend_gets_the_same_request_again_after_a_lost_reply(db, mailer, web_server):
    mailer("resend")
    web_server.script(DROP)
    assert send().status == "accepted"
    first, second = web_server.requests
    assert (first.key, first.body) == (second.key, second.body)


def test_postmarks_search_ends_a_doubt_and_a_miss_does_not(db, mailer, web_server):
    mailer("postmark")
    web_server.script(DROP)
    step = send()
    ours = web_server.requests[0].json["Metadata"]
    for metadata in ({"nixie": "another"}, ours):
        assert status_of("r") == "dead"
        web_server.script(Reply(200, {"Messages": [{"MessageID": "m7", "Metadata": metadata}]}))
        lookups.ask_provider(step)
        drain()
    assert parse_qs(urlsplit(web_server.requests[1].path).query)["metadata_nixie"] == [
        ours["nixie"]
    ]
    assert (status_of("r"), step_of("r", "mail").provider_message_id) == ("succeeded", "m7")
    assert len(web_server.sent_to("/email")) == 1


def notify(client, backend, kind, reference=None, *, at="2026-01-01T10:00:00Z", headers=None):
    """Post a provider's event about the message m1."""
    tags, to = {"nixie": reference} if reference else {}, MAIL["to"]
    if backend == "resend":
        data = {"email_id": "m1", "to": [to], "tags": tags}
        body = json.dumps({"type": f"email.{kind}", "created_at": at, "data": data})
        now = datetime.now(UTC)
        signed = {"svix-id": kind, "svix-timestamp": str(int(now.timestamp()))}
        signed["svix-signature"] = Webhook(SIGNING).sign(kind, now, body)
    elif backend == "postmark":
        event = {"RecordType": kind, "MessageID": "m1", "Recipient": to, "DeliveredAt": at}
        body, signed = json.dumps(event | {"Metadata": tags}), BASIC
    else:
        mail = {"messageId": "m1", "tags": {name: [tag] for name, tag in tags.items()}}
        event = json.dumps({"eventType": kind, "mail": mail, "delivery": {"recipients": [to]}})
        body = json.dumps({"Type": "Notification", "MessageId": kind, "Message": event})
        signed = BASIC | {"x-amz-sns-message-type": "Notification", "x-amz-sns-message-id": kind}
    headers = signed | (headers or {})
    return client.post("/webhooks/it/", body, "application/json", headers=headers).status_code


DELIVERY = {"resend": "delivered", "postmark": "Delivery", "amazon_ses": "Delivery"}


@each_provider
def test_a_webhook_ends_a_doubt_once_however_often_it_comes(
    db, mailer, web_server, client, backend
):
    mailer(backend, max_attempts=1)
    web_server.script(DROP)
    step = send()
    assert step.status == "unknown"
    assert {notify(client, backend, DELIVERY[backend], step.reference) for _ in range(2)} == {200}
    drain()
    assert (status_of("r"), letter_of("r").status) == ("succeeded", "resolved")
    assert [event.kind for event in step.events.all()] == ["delivered"]
    assert AuditEntry.objects.filter(action="letter.evidence").count() == 1
    assert len(web_server.requests) == 1


@each_provider
def test_a_webhook_needs_the_secret(db, mailer, client, backend, monkeypatch):
    mailer(backend)
    wrong = {"Authorization": "Basic eDp5", "svix-signature": "v1,AAAA"}
    assert notify(client, backend, DELIVERY[backend], headers=wrong) == 401
    for body in ("", "[]", "{", "[" * 5000):
        refused = client.post("/webhooks/it/", body, "application/json", headers=BASIC)
        assert refused.status_code in (400, 401)
    monkeypatch.delenv("HOOK")
    assert notify(client, backend, DELIVERY[backend]) == 404
    assert not Event.objects.exists()


def test_events_may_come_early_and_out_of_order(db, mailer, client):
    mailer("resend")
    for minute, kind in [(3, "complained"), (1, "delivery_delayed"), (9, "opened")]:
        notify(client, "resend", kind, at=f"2099-01-01T10:0{minute}:00Z")
    step = send()
    notify(client, "resend", "suppressed", at="2099-01-01T10:02:00Z")
    lookups.sweep()
    assert [event.kind for event in step.events.all()] == ["deferred", "failed", "complained"]
    assert step_of("r", "mail").status == "accepted"


def test_a_webhook_that_contradicts_a_verdict_is_flagged(db, mailer, web_server, client):
    mailer("postmark")
    web_server.script(DROP)
    step = send()
    resolve("r", "rejected")
    notify(client, "postmark", "Delivery", step.reference)
    assert step.events.get(kind="delivered").needs_review
    assert step_of("r", "mail").status == "unknown"


def test_resends_failure_ends_a_doubt_as_not_sent_and_a_replay_gets_a_new_key(
    db, mailer, web_server, client
):
    mailer("resend", max_attempts=2)
    web_server.script(DROP, DROP)
    step = send()
    notify(client, "resend", "failed", step.reference)
    notify(client, "resend", "sent", step.reference)
    drain()
    assert (status_of("r"), step_of("r", "mail").status) == ("dead", "rejected")
    act("replay", "r")
    drain()
    assert [request.key for request in web_server.requests] == ["r:mail", "r:mail", "r:mail:2"]


def test_a_suppression_proves_nothing(db, mailer, web_server, client):
    mailer("resend", max_attempts=1)
    web_server.script(DROP)
    notify(client, "resend", "suppressed", send().reference)
    assert step_of("r", "mail").status == "unknown"


def test_resends_failure_contradicts_a_verdict_that_it_was_sent(db, mailer, web_server, client):
    mailer("resend", max_attempts=2)
    web_server.script(DROP, DROP)
    step = send()
    resolve("r", "accepted")
    notify(client, "resend", "failed", step.reference)
    assert step.events.get(kind="failed").needs_review


def test_a_mail_that_sparkpost_took_for_only_some_recipients_is_accepted(mailer, web_server):
    counts = {"total_accepted_recipients": 1, "total_rejected_recipients": 1}
    web_server.script(Reply(200, {"results": counts | {"id": "m1"}}))
    receipt = call(mailer("sparkpost"), MAIL | {"cc": "ben@example.com"})
    assert (receipt.outcome, receipt.provider_message_id) == ("accepted", "m1")

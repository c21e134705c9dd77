from datetime import timedelta

import pytest
from aiosmtpd.smtp import AuthResult
from django.utils import timezone

from evidence import Rejected, start_run
from evidence.catalog import catalog
from evidence.errors import ConfigError
from tests.evidence.tools.conftest import MAIL, call, context
from tests.evidence.tools.mails import LONG_NAMES, REPLY, assert_is_the_reply, names_in
from tests.servers import DROP, HANG, MailServer, closed_port
from tests.support import act, drain, letter_of, resolve, status_of, step_of, text

ANA, BEN = "ana@example.com", "ben@example.com"
CY, DAN = "cy@example.com", "dan@example.com"


@pytest.fixture
def smtp(declare, mail_server):
    usual = {"kind": "smtp", "url": mail_server.url, "sender": "Shop <shop@example.com>"}
    return lambda **settings: declare(**usual | settings)


@pytest.mark.parametrize(
    ("phase", "reply", "outcome", "copies"),
    [
        ("greeting", "421 busy", "retryable", 0),
        ("greeting", "554 go away", "rejected", 0),
        ("greeting", DROP, "retryable", 0),
        ("mail", "451 4.3.0 later", "retryable", 0),
        ("mail", "550 5.7.1 not you", "rejected", 0),
        ("mail", "250 " + "x" * 9000, "retryable", 0),
        ("mail", HANG, "retryable", 0),
        (ANA, "450 4.2.0 greylisted", "retryable", 0),
        (ANA, "550 5.1.1 no such user", "rejected", 0),
        (ANA, "552 too many recipients", "retryable", 0),
        (ANA, "552 5.2.2 mailbox full", "rejected", 0),
        (ANA, DROP, "retryable", 0),
        ("data", "451 later", "retryable", 0),
        ("data", "554 no", "rejected", 0),
        ("data", DROP, "retryable", 0),
        ("dot", "451 later", "retryable", 0),
        ("dot", "554 spam", "rejected", 0),
        ("dot", "251 forwarded", "accepted", 1),
        ("dot", DROP, "unknown", 1),
        ("dot", HANG, "unknown", 1),
        ("dot", "nonsense", "unknown", 1),
        ("dot", "250 " + "x" * 9000, "unknown", 1),
        ("quit", "500 what", "accepted", 1),
        ("quit", DROP, "accepted", 1),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_phase_and_the_reply_decide(smtp, mail_server, phase, reply, outcome, copies):
    mail_server.script(phase, reply)
    receipt = call(smtp(timeout=1 if reply == HANG else 30), MAIL)
    assert (receipt.outcome, len(mail_server.envelopes)) == (outcome, copies)


def test_a_refused_connection_is_retryable(smtp):
    assert call(smtp(url=f"smtp://{closed_port()}"), MAIL).outcome == "retryable"


def test_the_last_reply_and_a_stable_message_id_are_kept(smtp, mail_server):
    tool = smtp()
    first, second = call(tool, MAIL), call(tool, MAIL)
    assert first.reply == "250 2.0.0 Queued as Q1"
    shown = tool.search_terms(MAIL, context(tool))["Message-ID"]
    assert {m["Message-ID"] for m in mail_server.messages} == {shown, second.provider_message_id}
    assert shown == first.provider_message_id


def test_a_partial_refusal_is_accepted_and_names_each_recipient(smtp, mail_server):
    mail_server.script(BEN, "550 5.1.1 no such user")
    receipt = call(smtp(), MAIL | {"cc": [BEN]})
    assert receipt.outcome == "accepted"
    assert receipt.detail["recipients"] == {ANA: "accepted", BEN: "550 5.1.1 no such user"}
    assert [envelope.rcpt_tos for envelope in mail_server.envelopes] == [[ANA]]


def send_to(*recipients, **options):
    steps = [{"step_id": "mail", "tool": "it", "payload": MAIL | {"to": list(recipients)}}]
    start_run("r", "shop", steps=steps, **options)


def test_only_the_recipients_who_were_put_off_are_tried_again(db, smtp, mail_server):
    smtp()
    mail_server.script(BEN, "450 4.2.0 greylisted", "452 later")
    mail_server.script(CY, "552 too many recipients")
    mail_server.script(DAN, "550 5.1.1 no such user")
    send_to(ANA, BEN, CY, DAN)
    drain()
    assert [envelope.rcpt_tos for envelope in mail_server.envelopes] == [[ANA], [CY], [BEN]]
    assert len({(m["Message-ID"], m["To"]) for m in mail_server.messages}) == 1
    result = step_of("r", "mail").result
    assert (result["accepted"], list(result["refused"])) == ([ANA, BEN, CY], [DAN])
    assert status_of("r") == "succeeded"


@pytest.mark.parametrize("last", ["550 no such user", "451 still not"])
def test_a_mail_that_some_got_stands_when_the_rest_never_do(db, smtp, mail_server, last):
    smtp(max_attempts=3)
    mail_server.script(BEN, "450 greylisted", DROP, last)
    send_to(ANA, BEN)
    drain()
    assert (status_of("r"), step_of("r", "mail").result["refused"]) == ("succeeded", {BEN: last})
    assert [envelope.rcpt_tos for envelope in mail_server.envelopes] == [[ANA]]


def test_a_mail_that_some_got_stands_when_its_run_expires(db, smtp, mail_server, clock, signed_in):
    smtp()
    mail_server.script(BEN, "450 greylisted")
    send_to(ANA, BEN, expires_at=timezone.now() + timedelta(hours=1))
    drain(skip_backoff=False)
    assert "Not delivered to all" in text(
        signed_in().get(step_of("r", "mail").run.get_absolute_url())
    )
    clock(hours=2)
    drain()
    assert (letter_of("r").reason, step_of("r", "mail").status) == ("expired", "accepted")


def test_a_replay_after_doubt_about_the_rest_spares_those_who_have_it(db, smtp, mail_server):
    smtp()
    mail_server.script(BEN, "450 greylisted")
    mail_server.script("dot", None, DROP)
    send_to(ANA, BEN)
    drain()
    assert letter_of("r").reason == "unknown_outcome"
    resolve("r", "rejected")
    act("replay", "r")
    drain()
    assert [envelope.rcpt_tos for envelope in mail_server.envelopes] == [[ANA], [BEN], [BEN]]
    assert step_of("r", "mail").result["accepted"] == [ANA, BEN]


def test_421_for_one_recipient_sends_to_nobody(smtp, mail_server):
    mail_server.script(BEN, "421 closing")
    assert call(smtp(), MAIL | {"to": [ANA, BEN]}).outcome == "retryable"
    assert not mail_server.envelopes


def test_text_arrives_as_it_was_written(smtp, mail_server):
    body = "Grüße\n.\n..two dots\r\nFrom here\n" + "long " * 400
    mail = {"to": "José Ñ <josé@bücher.example>", "subject": "Größe 日本語", "body": body}
    receipt = call(smtp(), mail | {"bcc": BEN, "html": "<p>Grüße</p>"})
    (envelope,), (message,) = mail_server.envelopes, mail_server.messages
    assert receipt.result["accepted"] == envelope.rcpt_tos == ["josé@xn--bcher-kva.example", BEN]
    assert "José Ñ" in envelope.content.decode() and BEN not in envelope.content.decode()
    assert message["Subject"] == "Größe 日本語"
    assert message.get_body(["plain"]).get_content().splitlines() == body.splitlines()
    assert message.get_body(["html"]).get_content().strip() == "<p>Grüße</p>"


@pytest.mark.parametrize("name", LONG_NAMES, ids=lambda name: name[:8])
def test_a_long_name_stays_one_name(smtp, mail_server, name):
    address = f'"{name}" <{ANA}>'
    assert call(smtp(sender=address), MAIL | {"to": address}).outcome == "accepted"
    content = mail_server.envelopes[0].content
    assert max(map(len, content.splitlines())) <= 998
    assert names_in(content, "From") == names_in(content, "To") == [(name, ANA)]


def test_a_long_subject_and_a_long_filename_arrive_whole(smtp, mail_server):
    subject, filename = "Größe, " * 120 + "x" * 100, 'Ü "b" ' * 30 + ".txt"
    call(smtp(), MAIL | {"subject": subject, "attachments": [{"filename": filename, "text": "x"}]})
    (message,) = mail_server.messages
    assert message["Subject"] == subject
    assert [part.get_filename() for part in message.iter_attachments()] == [filename]


def test_a_reply_keeps_its_thread_and_its_files(smtp, mail_server):
    tool = smtp()
    assert tool.normalise(REPLY) == tool.normalise(tool.normalise(REPLY))
    call(tool, REPLY)
    assert_is_the_reply(mail_server.envelopes[0].content)


def test_without_smtputf8_names_are_encoded_and_such_addresses_refused(smtp):
    with MailServer(enable_SMTPUTF8=False) as server:
        tool = smtp(url=server.url)
        assert call(tool, MAIL | {"to": "josé@example.com"}).code == "no_smtputf8"
        assert call(tool, MAIL | {"to": '"Ñ, José" <j@example.com>'}).outcome == "accepted"
    assert server.envelopes[0].content.isascii()
    assert server.messages[0]["To"].addresses[0].display_name == "Ñ, José"


@pytest.mark.parametrize("scheme", ["smtps", "smtp+starttls"])
def test_tls_checks_the_certificate_and_signs_in(smtp, certificate, monkeypatch, scheme):
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(given) == (b"shop", b"open sesame"), handled=False)

    tls = {"ssl_context" if scheme == "smtps" else "tls_context": certificate[0]}
    with MailServer(authenticator=check, auth_require_tls=scheme != "smtps", **tls) as server:
        account = {"url": f"{scheme}://shop@127.0.0.1:{server.port}", "password_env": "PASS"}
        monkeypatch.setenv("PASS", "open sesame")
        untrusted = call(smtp(**account), MAIL)
        good = call(smtp(**account, ca_file=certificate[1]), MAIL)
        monkeypatch.setenv("PASS", "wrong")
        wrong = call(smtp(**account, ca_file=certificate[1]), MAIL)
    assert (good.outcome, len(server.envelopes)) == ("accepted", 1)
    assert [(each.outcome, each.config) for each in (untrusted, wrong)] == [("rejected", True)] * 2


def test_starttls_never_falls_back_to_plain_text(smtp, mail_server):
    receipt = call(smtp(url=mail_server.url.replace("smtp", "smtp+starttls")), MAIL)
    assert (receipt.outcome, receipt.config, mail_server.envelopes) == ("rejected", True, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"from": BEN}, "from"),
        ({"reply_to": "nobody"}, "reply_to"),
        ({"in_reply_to": "<a@b>\r\nBcc: x@example.com"}, "in_reply_to"),
        ({"references": [f"<{n}@b>" for n in range(201)]}, "200"),
        ({"attachments": [{"filename": "a.txt", "text": ""}] * 21}, "20"),
        ({"attachments": [{"filename": "a.txt"}]}, "either text or base64"),
        ({"attachments": [{"filename": "a.pdf", "base64": "%PDF"}]}, "not Base64"),
        ({"attachments": [{"filename": "a\nb", "text": ""}]}, "line break"),
        ({"attachments": [{"filename": "reports/a.txt", "text": ""}]}, "without a folder"),
        ({"attachments": [{"filename": "a", "text": "", "content_type": "a/b\n"}]}, "content_type"),
        ({"to": []}, "to"),
        ({"to": "nobody"}, "to"),
        ({"to": f"{ANA}, x@example.org"}, "to"),
        ({"to": [f"u{n}@example.com" for n in range(101)]}, "100"),
        ({"to": f"{ANA}\r\nRCPT TO:<{BEN}>"}, "line break"),
        ({"subject": f"Hi\nBcc: {BEN}"}, "line break"),
        ({"subject": "Hi\u2028there"}, "line break"),
        ({"subject": "=?utf-8?q?Hi=0ABcc:_x@example.org?="}, "encoded word"),
        ({"body": 5}, "body"),
        ({"to": "x@EXAMPLE.org"}, "blocked"),
        ({"to": "x@example.org."}, "to"),
        ({"cc": ["X <x@mail.example.org>"]}, "blocked"),
        ({"bcc": "x@ｅｘａｍｐｌｅ。org"}, "blocked"),
        ({"to": "x@xn--bcher-kva.example"}, "blocked"),
        ({"to": "x%example.org@example.com"}, "blocked"),
    ],
)
def test_a_bad_mail_never_reaches_the_provider(smtp, change, cause):
    smtp(blocked_domains=["Example.org", "bücher.example"])
    with pytest.raises(Rejected, match=cause):
        catalog().action(None, "it", MAIL | change)


def test_normalising_twice_changes_nothing(smtp):
    tool = smtp(blocked_domains=["example.org"])
    mail = MAIL | {"to": " Ana <ana@NotExample.ORG>", "cc": ["b@relay.local"], "bcc": None}
    once = tool.normalise(mail)
    assert once == tool.normalise(once)
    assert once == MAIL | {"to": "Ana <ana@notexample.org>", "cc": ["b@relay.local"]}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": "http://127.0.0.1"}, "tools.it.url: must be an address"),
        ({"url": "smtps://a:hunter2@127.0.0.1"}, "must not hold a password"),
        ({"url": "smtp://a@mail.test", "password_env": "P"}, "needs smtps://"),
        ({"sender": "shop"}, "tools.it.sender"),
        ({"effect": "idempotent"}, "tools.it.effect"),
        ({"ca_file": "missing.pem"}, "tools.it.ca_file"),
    ],
)
def test_a_bad_setting_is_named(smtp, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        smtp(**settings)


def test_a_mail_stored_before_the_server_hangs_up_arrives_once(db, smtp, mail_server):
    smtp()
    mail_server.script("dot", DROP)
    start_run(
        "r", "shop", steps=[{"step_id": name, "tool": "it", "payload": MAIL} for name in "ab"]
    )
    drain()
    assert (letter_of("r").reason, step_of("r", "a").status) == ("unknown_outcome", "unknown")
    assert (step_of("r", "a").attempts, len(mail_server.envelopes)) == (1, 1)
    resolve("r", "accepted")
    drain()
    assert status_of("r") == "succeeded"
    assert len({message["Message-ID"] for message in mail_server.messages}) == 2
    assert len(mail_server.envelopes) == 2

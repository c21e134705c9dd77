"""Mail to servers that other people wrote: Mailpit for SMTP, and moto for Amazon SES."""

import json
from base64 import b64encode

import boto3
import httpx
import pytest

from evidence import start_run
from tests.evidence.tools.conftest import MAIL, call
from tests.evidence.tools.mails import BYTES, LONG_NAMES, REPLY, assert_is_the_reply, names_in
from tests.servers import Mailpit
from tests.support import drain, letter_of, step_of, text

ANA = MAIL["to"]
SENDER = "shop@example.com"
ACCOUNT = {"region_name": "eu-west-1", "aws_access_key_id": "testing"}


def send(mail):
    """The run stops after its mail, so that it has a letter too."""
    stop = {"step_id": "next", "tool": "no_such_tool", "payload": {}}
    start_run("r", "shop", steps=[{"step_id": "mail", "tool": "it", "payload": mail}, stop])
    drain()
    return step_of("r", "mail")


def screens(browser, address):
    """The search for the address, the letter, and the run's page."""
    letter = letter_of("r")
    return [
        text(browser.get("/search/", {"q": address})),
        text(browser.get(letter.get_absolute_url())),
        text(browser.get(letter.run.get_absolute_url())),
    ]


@pytest.fixture(scope="module")
def mailpit(tmp_path_factory):
    only_ours = ["--smtp-allowed-recipients", "@example.com$", "--smtp-max-recipients", "2"]
    with Mailpit(tmp_path_factory.mktemp("mailpit"), *only_ours) as server:
        yield server


@pytest.fixture
def smtp(declare, mailpit):
    httpx.delete(f"{mailpit.api}/messages")
    return declare(kind="smtp", url=mailpit.url, sender=SENDER)


def test_mailpit_reads_a_reply_as_it_was_meant(smtp, mailpit):
    receipt = call(smtp, REPLY)
    message = httpx.get(f"{mailpit.api}/message/latest").json()
    assert f"<{message['MessageID']}>" == receipt.provider_message_id
    assert message["ReplyTo"] == [{"Name": "Help", "Address": "help@example.com"}]
    table, invoice = message["Attachments"]
    assert table["FileName"] == "Größe.csv"
    part = f"{mailpit.api}/message/{message['ID']}/part/{invoice['PartID']}"
    assert httpx.get(part).content == BYTES


def test_mailpit_reads_long_names(smtp, mailpit):
    for name in LONG_NAMES:
        assert call(smtp, MAIL | {"to": f'"{name}" <{ANA}>'}).outcome == "accepted"
        (message,) = httpx.get(f"{mailpit.api}/messages").json()["messages"]
        assert message["To"] == [{"Name": name, "Address": ANA}]
        httpx.delete(f"{mailpit.api}/messages")


def test_what_mailpit_defers_follows_and_what_it_refuses_is_shown(db, smtp, mailpit, signed_in):
    everyone = ["dan@example.org", ANA, "ben@example.com", "cy@example.com"]
    step = send(MAIL | {"to": everyone})
    assert (step.status, step.attempts, step.result["accepted"]) == ("accepted", 2, everyone[1:])
    assert httpx.get(f"{mailpit.api}/messages").json()["total"] == 2
    for screen in screens(signed_in(), "dan@example.org"):
        assert "Not delivered to dan@example.org. Refused: 550" in screen
        assert "Not delivered to cy@example.com" not in screen


@pytest.fixture(scope="module")
def moto():
    from moto.server import ThreadedMotoServer  # slow to import

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def ses(declare, moto, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("SECRET", "testing-secret")
    monkeypatch.setenv("HOOK", "hook:open-sesame")
    aws = boto3.client("ses", endpoint_url=moto, aws_secret_access_key="testing", **ACCOUNT)
    aws.verify_email_identity(EmailAddress=SENDER)
    usual = {
        "kind": "email_api",
        "backend": "amazon_ses",
        "url": moto,
        "options": ACCOUNT,
        "options_env": {"aws_secret_access_key": "SECRET"},
        "webhook_secret_env": "HOOK",
    }
    return lambda sender=SENDER: declare(sender=sender, **usual)


def newest_at_ses():
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.ses import ses_backends

    return ses_backends[DEFAULT_ACCOUNT_ID][ACCOUNT["region_name"]].sent_messages[-1]


def test_ses_gets_a_reply_as_it_was_meant(ses):
    receipt = call(ses(), REPLY)
    assert receipt.provider_message_id == newest_at_ses().id
    assert_is_the_reply(newest_at_ses().raw_data.encode())


def test_ses_gets_long_names(ses):
    tool = ses()
    for name in LONG_NAMES:
        assert call(tool, MAIL | {"to": f'"{name}" <{ANA}>'}).outcome == "accepted"
        assert names_in(newest_at_ses().raw_data.encode(), "To") == [(name, ANA)]


def test_ses_refuses_a_sender_that_it_has_not_verified(ses):
    receipt = call(ses("stranger@example.net"), MAIL)
    assert (receipt.outcome, receipt.code) == ("rejected", "MessageRejected")


def test_a_bounce_from_ses_reaches_the_screen(db, ses, client, signed_in):
    ses()
    send(MAIL | {"cc": "ben@example.com"})
    browser = signed_in()
    assert not any("Not delivered to" in screen for screen in screens(browser, ANA))
    # moto publishes no events for this API, so the notification is laid out as AWS documents it.
    recipient = {"emailAddress": ANA, "diagnosticCode": "smtp; 550 5.1.1 user unknown"}
    event = {
        "eventType": "Bounce",
        "mail": {"messageId": newest_at_ses().id},
        "bounce": {
            "bounceType": "Permanent",
            "bounceSubType": "General",
            "bouncedRecipients": [recipient],
        },
    }
    headers = {
        "Authorization": "Basic " + b64encode(b"hook:open-sesame").decode(),
        "x-amz-sns-message-type": "Notification",
        "x-amz-sns-message-id": "n1",
    }
    body = {"Type": "Notification", "MessageId": "n1", "Message": json.dumps(event)}
    for _ in range(2):  # SNS may deliver a notification twice
        answer = client.post("/webhooks/it/", body, "application/json", headers=headers)
        assert answer.status_code == 200
    assert step_of("r", "mail").events.count() == 1
    for screen in screens(browser, ANA):
        assert f"Not delivered to {ANA}" in screen and "550 5.1.1 user unknown" in screen
        assert "Not delivered to ben@example.com" not in screen

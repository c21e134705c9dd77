"""Each provider's webhook, signed as Anymail's readers check it."""

import hashlib
import hmac
import json
from base64 import b64encode
from urllib.parse import urlencode

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from evidence.models import Event

pytestmark = pytest.mark.filterwarnings("ignore:.*SendGrid")

KEY = "signing-key-1"
TO = "ana@example.com"
JSON = "application/json"


def sha256(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()


def public(private_key):
    layout = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    return b64encode(private_key.public_key().public_bytes(*layout)).decode()


# Each returns the secret, and a bounce of the message m1: its body, its type and its headers.


def mailgun():
    signature = {"timestamp": "1", "token": "t", "signature": sha256("1t")}
    event = {"event": "failed", "severity": "permanent", "recipient": TO, "timestamp": 1}
    event["message"] = {"headers": {"message-id": "m1"}}
    return KEY, json.dumps({"signature": signature, "event-data": event}), JSON, {}


def mailersend():
    email = {"message": {"id": "m1"}, "recipient": {"email": TO}}
    data = {"id": "e1", "type": "hard_bounced", "email": email}
    body = json.dumps({"type": "activity.hard_bounced", "data": data})
    return KEY, body, JSON, {"Signature": sha256(body)}


def mailtrap():
    event = {"event": "bounce", "message_id": "m1", "email": TO, "timestamp": 1, "event_id": "e1"}
    body = json.dumps({"events": [event]})
    return KEY, body, JSON, {"Mailtrap-Signature": sha256(body)}


def mandrill():
    events = json.dumps([{"event": "hard_bounce", "_id": "m1", "msg": {"_id": "m1", "email": TO}}])
    signed = f"http://testserver/webhooks/it/mandrill_events{events}"
    signature = b64encode(hmac.digest(KEY.encode(), signed.encode(), "sha1")).decode()
    body = urlencode({"mandrill_events": events})
    return KEY, body, "application/x-www-form-urlencoded", {"X-Mandrill-Signature": signature}


def postal():
    key = rsa.generate_private_key(65537, 1024)
    payload = {"original_message": {"id": "m1", "to": TO}, "bounce": {}}
    body = json.dumps({"event": "MessageBounced", "timestamp": 1, "payload": payload})
    signature = b64encode(key.sign(body.encode(), padding.PKCS1v15(), hashes.SHA1())).decode()
    return public(key), body, JSON, {"X-Postal-Signature": signature}


def sendgrid():
    key = ec.generate_private_key(ec.SECP256R1())
    body = json.dumps([{"event": "bounce", "anymail_id": "m1", "email": TO}])
    signature = b64encode(key.sign(f"1{body}".encode(), ec.ECDSA(hashes.SHA256()))).decode()
    prefix = "X-Twilio-Email-Event-Webhook"
    return public(key), body, JSON, {f"{prefix}-Signature": signature, f"{prefix}-Timestamp": "1"}


def unisender_go():
    event = {"event_name": "transactional_email_status", "status": "hard_bounced", "job_id": "m1"}
    body = json.dumps(event | {"email": TO, "event_time": "2026-01-01 10:00:00", "auth": KEY})
    return KEY, body.replace(KEY, hashlib.md5(body.encode()).hexdigest()), JSON, {}


@pytest.fixture
def mailer(db, declare, web_server, monkeypatch):
    def make(backend, secret, **settings):
        monkeypatch.setenv("TOKEN", "secret-token-1")
        monkeypatch.setenv("HOOK", secret)
        usual = {"url": web_server.url, "sender": "shop@example.com", "token_env": "TOKEN"}
        declare(kind="email_api", backend=backend, **usual | settings)

    return make


def post(client, body, content_type, headers):
    return client.post("/webhooks/it/", body, content_type, headers=headers)


@pytest.mark.parametrize(
    "provider", [mailgun, mailersend, mailtrap, mandrill, postal, sendgrid, unisender_go]
)
def test_a_signed_bounce_is_taken_with_the_right_secret_only(mailer, client, provider):
    secret, *request = provider()
    another = provider()[0].replace(KEY, "signing-key-2")
    mailer(provider.__name__, another, webhook_secret_env="HOOK")
    assert (post(client, *request).status_code, Event.objects.count()) == (401, 0)
    mailer(provider.__name__, secret, webhook_secret_env="HOOK")
    assert post(client, *request).status_code == 200
    event = Event.objects.get()
    assert (event.kind, event.provider_message_id.strip("<>")) == ("bounced", "m1")


def test_a_password_and_a_signing_key_may_both_be_set(mailer, client, monkeypatch):
    secret, body, content_type, _ = mailgun()
    monkeypatch.setenv("SIGNING", secret)
    signing = {"webhook_signing_key": "SIGNING"}
    mailer("mailgun", "hook:sesame", webhook_secret_env="HOOK", options_env=signing)
    password = {"Authorization": "Basic " + b64encode(b"hook:sesame").decode()}
    assert post(client, body, content_type, {}).status_code == 401
    assert post(client, body, content_type, password).status_code == 200


def test_a_missing_signing_secret_is_named(mailer, client):
    mailer("mailersend", "hook:sesame", webhook_secret_env="HOOK")
    answer = post(client, *mailersend()[1:])
    assert (answer.status_code, "signing secret" in answer.text) == (503, True)


def test_a_provider_can_check_the_address_before_there_is_a_secret(mailer, client):
    mailer("mandrill", "")
    assert client.head("/webhooks/it/").status_code == 200
    assert client.get("/webhooks/it/").status_code == 200
    assert client.head("/webhooks/other/").status_code == 404
    assert post(client, *mandrill()[1:]).status_code == 404

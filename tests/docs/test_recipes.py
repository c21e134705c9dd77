"""Each recipe as the manual has it, with only its host changed."""

import re
import time
from urllib.parse import parse_qs, unquote

import pytest
import slack_sdk
import stripe
import twilio.rest

from evidence.reconciliation import lookups
from tests.docs.recipes import PAYLOADS, recipe, run
from tests.servers import DROP, Reply
from tests.support import act, drain, letter_of, resolve, status_of, step_of

TOKEN = "sk_test_0123456789"
PAID = {"id": "pi_1", "object": "payment_intent", "status": "succeeded"}


@pytest.fixture
def use(db, configure, web_server, monkeypatch):
    def declare(tool):
        text = re.sub(r"https://[\w.]+", web_server.url, recipe(tool))
        assert text.count("://") == text.count(web_server.url)
        for variable in re.findall(r'_env = "(\w+)"', text):
            monkeypatch.setenv(variable, TOKEN)
        configure(text)

    return declare


def as_form(request):
    form = parse_qs(request.body.decode(), keep_blank_values=True)
    return request.method, request.path, request.headers["Authorization"], form


def as_json(request):
    return request.method, request.path, request.headers["Authorization"], request.json


def compensate():
    act("compensate", "r")
    drain()
    assert status_of("r") == "compensated"


def test_stripe_charges_and_refunds_as_its_sdk_would(use, web_server):
    use("charge")
    web_server.answer = Reply(200, PAID)
    assert run("charge", then_fail=True).provider_message_id == "pi_1"
    compensate()
    sdk = stripe.StripeClient(TOKEN, base_addresses={"api": web_server.url}).v1
    fixed = {"confirm": True, "off_session": True, "metadata": {"nixie": "r:s"}}
    sdk.payment_intents.create(PAYLOADS["charge"] | fixed)
    sdk.refunds.create({"payment_intent": "pi_1"})
    ours, theirs = web_server.requests[:2], web_server.requests[2:]
    assert [as_form(request) for request in ours] == [as_form(request) for request in theirs]
    assert [request.key for request in ours] == ["r:s", "r:s:undo"]


def test_stripe_declines_a_card(use, web_server):
    use("charge")
    web_server.script(Reply(402, {"error": {"type": "card_error", "code": "card_declined"}}))
    assert (run("charge").status, letter_of("r").error_code) == ("rejected", "card_declined")


def test_stripes_search_settles_a_payment_that_was_processing(use, web_server):
    use("charge")
    processing = PAID | {"status": "processing", "metadata": {"nixie": "r:s"}}
    web_server.script(
        Reply(200, processing), Reply(200, processing, {"Idempotent-Replayed": "true"})
    )
    step = run("charge")
    for found in (processing, processing | PAID):
        assert (step_of("r", "s").status, step.attempts) == ("unknown", 2)
        web_server.script(Reply(200, {"object": "search_result", "data": [found]}))
        lookups.ask_provider(step)
    drain()
    assert status_of("r") == "succeeded"
    assert unquote(web_server.requests[-1].path).endswith("/search?query=metadata['nixie']:'r:s'")


def test_twilio_gets_what_its_sdk_would_send(use, web_server):
    use("text")
    web_server.answer = Reply(201, {"sid": "SM1", "status": "queued"})
    assert run("text").provider_message_id == "SM1"
    sdk = twilio.rest.Client("ACCOUNT_SID", TOKEN)
    sdk.api.base_url = web_server.url
    payload = PAYLOADS["text"]
    sdk.messages.create(from_="+15005550006", to=payload["to"], body=payload["text"])
    ours, theirs = web_server.requests
    assert (as_form(ours), ours.key) == (as_form(theirs), None)


def test_twilio_refuses_a_number(use, web_server):
    use("text")
    web_server.script(Reply(400, {"code": 21211, "message": "Invalid 'To' number", "status": 400}))
    assert (run("text").status, letter_of("r").error_code) == ("rejected", "21211")


def test_slack_posts_and_deletes(use, web_server):
    use("post")
    web_server.answer = Reply(200, {"ok": True, "channel": "C1", "ts": "1.5"})
    assert run("post", then_fail=True).provider_message_id == "1.5"
    compensate()
    slack_sdk.WebClient(TOKEN, base_url=f"{web_server.url}/api/").chat_postMessage(
        **PAYLOADS["post"]
    )
    posted, deleted, theirs = web_server.requests
    assert as_json(posted) == as_json(theirs)
    assert (deleted.path, deleted.json) == ("/api/chat.delete", {"channel": "C1", "ts": "1.5"})


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ("channel_not_found", "rejected"),
        ("ratelimited", "exhausted"),
        ("internal_error", "unknown_outcome"),
    ],
)
def test_slack_fails_under_a_200(use, web_server, error, reason):
    use("post")
    web_server.answer = Reply(200, {"ok": False, "error": error})
    run("post")
    assert (letter_of("r").reason, letter_of("r").error_code) == (reason, error)


def test_github_opens_an_issue_after_its_rate_limit_and_closes_it(use, web_server):
    use("open_issue")
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 600}
    web_server.script(
        Reply(403, {"message": "API rate limit exceeded"}, spent),
        Reply(201, {"id": 99, "number": 7, "state": "open"}),
        Reply(200, {"id": 99, "number": 7, "state": "closed"}),
    )
    assert run("open_issue", then_fail=True).provider_message_id == "7"
    compensate()
    _, opened, closed = web_server.requests
    issues = "/repos/OWNER/REPO/issues"
    assert as_json(opened) == ("POST", issues, f"Bearer {TOKEN}", PAYLOADS["open_issue"])
    assert (closed.method, closed.path, closed.json["state"]) == ("PATCH", f"{issues}/7", "closed")


REUSED = Reply(400, {"error": "IdempotentRequestError", "description": "They don't match."})


def test_zendesk_opens_a_ticket(use, web_server):
    use("open_ticket")
    web_server.script(Reply(201, {"ticket": {"id": 3}}, {"x-idempotency-lookup": "miss"}))
    assert run("open_ticket").provider_message_id == "3"
    (request,) = web_server.requests
    assert request.key == "r:s"
    assert request.json["ticket"] == {
        "subject": "Renewal",
        "comment": {"body": "Hi"},
        "requester": {"name": "Ana", "email": "ana@example.com"},
        "external_id": "r:s",
    }


def test_zendesks_reused_key_is_doubt_which_its_search_ends(use, web_server):
    use("open_ticket")
    web_server.script(REUSED, Reply(200, {"tickets": [{"id": 3, "external_id": "r:s"}]}))
    assert run("open_ticket").status == "unknown"
    lookups.sweep()
    step = step_of("r", "s")
    assert (step.provider_message_id, step.result["ticket"]["id"]) == ("3", 3)


def test_a_person_can_give_a_nested_id(use, web_server):
    use("open_ticket")
    web_server.answer = DROP
    run("open_ticket")
    resolve("r", "accepted", provider_message_id="3")
    assert step_of("r", "s").result == {"ticket": {"id": "3"}}

"""Vendors' real SDKs in a Python tool, against loopback servers, with and without their retries."""

import asyncio
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import boto3
import botocore.config
import httpx
import pytest
import requests
import slack_sdk
import stripe
import twilio.rest
import urllib3
from nixie_client import refusals
from slack_sdk.web.async_client import AsyncWebClient

from evidence import start_run, tool
from tests.evidence.tools.test_exceptions import outcome_of
from tests.servers import DROP, Reply, WebServer, closed_port
from tests.support import act, drain, resolve, step_of

DECLINED = Reply(402, {"error": {"type": "card_error", "code": "card_declined"}})
SLOW_DOWN = Reply(429, {"error": {"type": "invalid_request_error", "code": "rate_limit"}})


@pytest.fixture(autouse=True)
def no_waits_and_no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0)
    monkeypatch.setattr("random.random", lambda: 0)  # the jitter of botocore's backoff


def with_stripe(url, *, retries=2, key=None):
    client = stripe.StripeClient("k", base_addresses={"api": url}, max_network_retries=retries)
    options = {"idempotency_key": key} if key else {}
    return lambda: client.v1.payment_intents.create({"amount": 5, "currency": "eur"}, options).id


def with_twilio(url):
    client = twilio.rest.Client("AC1", "k")
    client.api.base_url = url
    return lambda: client.messages.create(to="+1", from_="+2", body="Hi").sid


def with_slack(url):
    return lambda: slack_sdk.WebClient("k", base_url=url).chat_postMessage(channel="C", text="Hi")


def with_boto3(url):
    client = boto3.client(
        "sqs",
        region_name="eu-west-1",
        endpoint_url=url,
        aws_access_key_id="testing",
        aws_secret_access_key="testing",
        config=botocore.config.Config(retries={"mode": "standard"}),
    )
    return lambda: client.send_message(QueueUrl=url, MessageBody="Hi")


def with_urllib3(url):
    return lambda: urllib3.request("PUT", url).status


def with_retrying_requests(url):
    session = requests.Session()
    retries = urllib3.Retry(2, allowed_methods=None)
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
    return lambda: session.post(url).raise_for_status()


def with_urllib(url):
    return lambda: urllib.request.urlopen(url, data=b"").status


RETRYING = [with_stripe, with_slack, with_boto3, with_urllib3, with_retrying_requests]


def vanishing(server):
    """An answer that is never given: the server stops listening, and hangs up."""

    def apply_and_go_down(request):
        server.__exit__()
        return DROP

    return apply_and_go_down


@pytest.mark.parametrize("client", RETRYING)
def test_a_refused_connection_after_a_lost_reply_is_doubt(client):
    with WebServer() as server:
        server.script(vanishing(server))
        assert outcome_of(client(server.url)) == "unknown"
    assert len(server.requests) == 1


@pytest.mark.parametrize("client", [*RETRYING, with_twilio, with_urllib])
def test_a_provider_that_was_never_reached_is_retried(client):
    assert outcome_of(client(f"http://{closed_port()}")) == "retryable"


def test_a_lost_reply_in_a_thread_of_the_tools_own_is_doubt():
    with WebServer() as server, ThreadPoolExecutor() as pool:
        server.script(vanishing(server))
        assert outcome_of(lambda: pool.submit(with_urllib3(server.url)).result()) == "unknown"


def aws_error(status, name):
    return Reply(status, {"__type": name, "message": "No."})


def slack_error(code, status=200):
    return Reply(status, {"ok": False, "error": code})


@pytest.mark.parametrize(
    ("client", "replies", "expected"),
    [
        (with_stripe, [DECLINED], "rejected"),
        (with_stripe, [SLOW_DOWN], "retryable"),
        (with_stripe, [Reply(401, {"error": {"message": "Bad key"}})], "rejected config"),
        (with_stripe, [Reply(400, {"error": {"type": "idempotency_error"}})], "unknown"),
        (with_stripe, [DROP, DECLINED], "unknown"),
        (with_stripe, [DROP, SLOW_DOWN], "unknown"),
        (with_stripe, [Reply(500, {"error": {}}), SLOW_DOWN], "unknown"),
        (with_twilio, [Reply(400, {"code": 21211, "message": "Bad number"})], "rejected"),
        (with_twilio, [Reply(429, {"code": 20429, "message": "Too many"})], "retryable"),
        (with_twilio, [Reply(401, {"code": 20003, "message": "Who?"})], "rejected config"),
        (with_twilio, [Reply(500, b"<html>")], "unknown"),
        (with_slack, [slack_error("channel_not_found")], "rejected"),
        (with_slack, [slack_error("invalid_auth")], "rejected config"),
        (with_slack, [slack_error("ratelimited", 429)], "retryable"),
        (with_slack, [slack_error("internal_error")], "unknown"),
        (with_slack, [Reply(200, b"<html>")], "unknown"),
        (with_slack, [DROP, slack_error("ratelimited", 429)], "unknown"),
        (with_boto3, [aws_error(400, "InvalidMessageContents")], "rejected"),
        (with_boto3, [aws_error(400, "ThrottlingException")] * 3, "retryable"),
        (with_boto3, [DROP, aws_error(400, "InvalidMessageContents")], "unknown"),
        (with_urllib, [Reply(422)], "rejected"),
        (with_urllib, [Reply(303, headers={"Location": "/next"}), Reply(404)], "unknown"),
    ],
)
def test_a_refusal_counts_only_if_no_earlier_try_may_have_acted(
    web_server, client, replies, expected
):
    web_server.script(*replies)
    assert outcome_of(client(web_server.url)) == expected
    assert len(web_server.requests) == len(replies)


def test_under_nixies_key_a_decline_speaks_for_the_lost_try_too(web_server):
    web_server.script(DROP, DECLINED, DROP, SLOW_DOWN)
    pay = with_stripe(web_server.url, key="run:step")
    assert outcome_of(pay) == "rejected"
    assert outcome_of(pay) == "unknown"  # which an idempotent tool resends


def test_stripes_sdk_shows_that_a_verdict_was_wrong(db, web_server):
    @tool("pay", effect="idempotent", max_attempts=1)
    def pay(payment: dict, call) -> str:
        return with_stripe(web_server.url, retries=0, key=call.key)()

    web_server.script(DROP, Reply(200, {"id": "pi_1"}, {"Idempotent-Replayed": "true"}))
    start_run("r", "shop", steps=[{"step_id": "pay", "tool": "pay", "payload": {}}])
    drain()
    resolve("r", "rejected")
    act("replay", "r")
    drain()
    assert step_of("r", "pay").events.get(kind="repeat").needs_review


def test_an_effect_before_a_refusal_is_doubt_but_a_read_is_not(web_server):
    def twice(first_method):
        httpx.request(first_method, web_server.url)
        httpx.post(web_server.url).raise_for_status()

    web_server.script(*[Reply(200), Reply(404)] * 3)
    assert outcome_of(lambda: twice("POST")) == "unknown"
    assert outcome_of(lambda: twice("GET")) == "rejected"
    assert outcome_of(lambda: twice("POST"), effect="none") == "rejected"


def test_a_402_of_another_provider_says_nothing_of_a_lost_try(web_server):
    """The lost try may be what used up the credit."""

    def pay():
        with suppress(httpx.TransportError):
            httpx.post(web_server.url, headers={"X-Request-Id": "run:step"})
        httpx.post(web_server.url, headers={"X-Request-Id": "run:step"}).raise_for_status()

    web_server.script(DROP, Reply(402))
    assert outcome_of(pay) == "unknown"


@pytest.mark.parametrize("library", [httpx, requests])
def test_fetching_a_token_is_no_effect(web_server, library):
    def sign_in_and_post(url):
        library.post(f"{web_server.url}/oauth2/token?v=2")
        library.post(url).raise_for_status()

    web_server.script(Reply(200), Reply(429), Reply(200))
    assert outcome_of(lambda: sign_in_and_post(web_server.url)) == "retryable"
    assert outcome_of(lambda: sign_in_and_post(f"http://{closed_port()}")) == "retryable"


@pytest.mark.parametrize(
    ("first", "last_in_a_thread"), [(Reply(200), True), (DROP, False), (Reply(502), False)]
)
def test_a_refusal_does_not_hide_what_the_tools_threads_sent(web_server, first, last_in_a_thread):
    def post():
        requests.post(web_server.url).raise_for_status()

    def work():
        with ThreadPoolExecutor() as pool:
            pool.submit(post).exception()
            return pool.submit(post).result() if last_in_a_thread else post()

    web_server.script(first, Reply(429))
    assert outcome_of(work) == "unknown"


def test_what_an_exception_tells_of_earlier_tries_counts_though_they_were_not_seen():
    def provider(request):
        if request.url.path == "/slow":
            raise httpx.ReadTimeout("slow")
        if request.url.path == "/moved":
            return httpx.Response(303, headers={"Location": "/gone"})
        return httpx.Response(429)

    client = httpx.Client(transport=httpx.MockTransport(provider), follow_redirects=True)

    def try_twice():
        try:
            client.post("http://127.0.0.1/slow")
        except httpx.ReadTimeout:
            client.post("http://127.0.0.1/busy").raise_for_status()

    assert outcome_of(try_twice) == "unknown"
    assert outcome_of(lambda: client.post("http://127.0.0.1/moved").raise_for_status()) == "unknown"


def test_a_request_to_another_host_in_the_background_makes_no_doubt(web_server):
    def work():
        with ThreadPoolExecutor() as pool:
            pool.submit(requests.post, web_server.url.replace("127.0.0.1", "localhost"))
        requests.post(web_server.url).raise_for_status()

    web_server.script(DROP, Reply(429))
    assert outcome_of(work) == "retryable"


def test_a_read_keeps_the_words_of_urllibs_error(web_server):
    web_server.script(Reply(403, {"message": "API rate limit exceeded"}))
    assert outcome_of(with_urllib(web_server.url), effect="none") == "retryable"


def test_a_refusal_through_a_client_that_cannot_be_seen_is_doubt(web_server):
    async def post():
        await AsyncWebClient("k", base_url=web_server.url).chat_postMessage(channel="C", text="Hi")

    web_server.script(slack_error("channel_not_found"))
    assert outcome_of(lambda: asyncio.run(post())) == "unknown"


def test_an_exception_that_a_test_raises_by_hand_counts_as_it_stands():
    def work():
        raise httpx.ConnectError("refused")

    assert outcome_of(work) == "retryable"


@pytest.mark.parametrize(
    ("client", "reply", "code_in"),
    [
        (with_stripe, DECLINED, lambda error: error.code),
        (with_twilio, Reply(400, {"code": 21211, "message": "No."}), lambda error: error.code),
        (with_slack, slack_error("is_archived"), lambda error: error.response["error"]),
        (with_boto3, aws_error(400, "Unsupported"), lambda error: error.response["Error"]["Code"]),
    ],
)
def test_a_resumed_guard_can_read_an_sdks_refusal_as_before(web_server, client, reply, code_in):
    web_server.script(reply)
    with pytest.raises(Exception) as raised:
        client(web_server.url)()
    first = raised.value
    stored = json.loads(json.dumps(refusals.stored(first)))
    again = refusals.restored(stored, (type(first),), code="", message="")
    assert isinstance(again, type(first))
    assert (str(again), code_in(again)) == (str(first), code_in(first))

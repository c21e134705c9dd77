"""What a Python tool's own HTTP client or SDK raises, against real servers."""

from typing import Any

import anthropic
import httpx
import openai
import pytest
import requests

from evidence.tools.python import PythonTool
from tests.evidence.tools.conftest import call
from tests.servers import DROP, HANG, Reply, WebServer, closed_port

TURNS = [{"role": "user", "content": "Hi"}]


def outcome_of(work, **options):
    def function(payload: dict[str, Any]) -> Any:
        return work()

    receipt = call(PythonTool.of(function, name="it", provider="it", **options), {})
    return receipt.outcome + " config" * receipt.config


def post(library, url, seconds=30):
    follow = {"follow_redirects": True} if library is httpx else {}
    return lambda: library.post(url, timeout=seconds, **follow).raise_for_status() and None


both = pytest.mark.parametrize("library", [httpx, requests])


@both
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply(429), "retryable"),
        (Reply(422), "rejected"),
        (Reply(403), "rejected config"),
        (Reply(502), "unknown"),
        (Reply(200, b"{}", cut=True), "unknown"),
        (DROP, "unknown"),
        (HANG, "unknown"),
    ],
)
def test_a_request_that_arrived(web_server, library, reply, expected):
    web_server.script(reply)
    assert outcome_of(post(library, web_server.url, 0.3 if reply == HANG else 30)) == expected


@both
def test_a_request_that_never_left(library, certificate):
    assert outcome_of(post(library, f"http://{closed_port()}")) == "retryable"
    assert outcome_of(post(library, "nonsense")) == "rejected config"
    assert outcome_of(post(library, "http://127.0.0.1:port")) == "rejected config"
    with WebServer(tls=certificate[0]) as server:
        assert outcome_of(post(library, server.url)) == "rejected config"


@both
def test_a_failure_after_a_redirect_is_doubt(web_server, library):
    onward = [Reply(303, headers={"Location": to}) for to in (f"http://{closed_port()}", "/next")]
    web_server.script(*onward, Reply(404))
    assert outcome_of(post(library, web_server.url)) == "unknown"
    assert outcome_of(post(library, web_server.url)) == "unknown"


@both
def test_a_tools_own_second_try_does_not_hide_its_first(web_server, library):
    def work():
        try:
            post(library, web_server.url)()
        except Exception:
            post(library, f"http://{closed_port()}")()

    web_server.script(DROP)
    assert outcome_of(work) == "unknown"


def test_a_wrapped_exception_counts_as_its_cause():
    def work():
        try:
            httpx.post(f"http://{closed_port()}")
        except httpx.HTTPError as error:
            raise RuntimeError("The shop is away") from error

    assert outcome_of(work) == "retryable"


def with_openai(url):
    client = openai.OpenAI(base_url=url, api_key="k", max_retries=0)
    return lambda: client.chat.completions.parse(model="m", messages=TURNS)


def with_anthropic(url):
    client = anthropic.Anthropic(base_url=url, api_key="k", max_retries=0)
    return lambda: client.messages.create(model="m", messages=TURNS, max_tokens=5)


SPENT = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
CUT = {"choices": [{"finish_reason": "length", "index": 0, "message": {"role": "assistant"}}]}


@pytest.mark.parametrize(
    ("sdk", "reply", "expected"),
    [
        (with_openai, Reply(429, {"error": {"code": "rate_limit_exceeded"}}), "retryable"),
        (with_openai, Reply(429, {"error": {"type": "insufficient_quota"}}), "rejected config"),
        (with_openai, DROP, "unknown"),
        (with_openai, Reply(200, CUT), "rejected"),
        (with_anthropic, Reply(529, {"error": {"type": "overloaded_error"}}), "retryable"),
        (with_anthropic, Reply(429, {"error": {"type": "rate_limit_error"}}), "retryable"),
        (with_anthropic, Reply(429, {"error": SPENT}), "rejected config"),
        (with_anthropic, Reply(400, {"error": {"message": "prompt is too long"}}), "rejected"),
        (
            with_anthropic,
            Reply(400, {"error": {"message": "credit balance is"}}),
            "rejected config",
        ),
        (with_anthropic, Reply(500, {"error": {"type": "api_error"}}), "unknown"),
    ],
)
def test_a_models_sdk(web_server, sdk, reply, expected):
    web_server.script(reply, reply)
    assert outcome_of(sdk(web_server.url)) == expected
    assert outcome_of(sdk(web_server.url), effect="none") == expected.replace(
        "unknown", "retryable"
    )


@pytest.mark.parametrize("sdk", [with_openai, with_anthropic])
def test_a_model_that_cannot_be_reached_is_retryable(sdk):
    assert outcome_of(sdk(f"http://{closed_port()}")) == "retryable"


def test_an_async_tool_is_classified_too(web_server):
    async def work():
        async with httpx.AsyncClient() as client:
            (await client.post(web_server.url)).raise_for_status()

    web_server.script(Reply(429))
    assert outcome_of(work) == "retryable"

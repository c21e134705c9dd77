import pytest

from evidence import start_run
from evidence.models import Attempt
from tests.evidence.tools.conftest import SCHEMA, call
from tests.servers import DROP, Reply, closed_port
from tests.support import drain, letter_of, step_of


def says(content, finish_reason="stop", **more):
    choice = {"message": {"role": "assistant", "content": content, **more}}
    usage = {"prompt_tokens": 12, "completion_tokens": 5}
    choices = [choice | {"finish_reason": finish_reason}]
    return Reply(200, {"model": "m-2026", "choices": choices, "usage": usage})


def error(status, code):
    return Reply(status, {"error": {"code": code, "message": "No."}})


def ask(payload):
    start_run("r", "shop", steps=[{"step_id": "draft", "tool": "it", "payload": payload}])
    drain()


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (says('{"text": "Hi"}'), "accepted"),
        (says('```json\n{"text": "Hi"}\n```'), "accepted"),
        (error(429, "rate_limit_exceeded"), "retryable"),
        (error(429, "insufficient_quota"), "rejected config"),
        (error(429, "project_spend_limit_exceeded"), "rejected config"),
        (error(503, "server_is_overloaded"), "retryable"),
        (error(500, "server_error"), "retryable"),
        (error(200, "server_error"), "retryable"),
        (DROP, "retryable"),
        (error(401, "invalid_api_key"), "rejected config"),
        (error(404, "model_not_found"), "rejected config"),
        (error(400, "context_length_exceeded"), "rejected"),
        (says('{"text": "Hi"}', "length"), "rejected"),
        (says(None, "content_filter"), "rejected"),
        (says(None, refusal="I cannot."), "rejected"),
    ],
)
def test_each_answer_has_its_outcome_and_no_hidden_retry(llm, web_server, reply, expected):
    web_server.script(reply)
    receipt = call(llm(), {"order": 1})
    assert receipt.outcome + " config" * receipt.config == expected
    assert len(web_server.requests) == 1


def test_an_endpoint_with_effects_leaves_doubt(llm, web_server):
    web_server.script(DROP)
    assert call(llm(effect="once"), {}).outcome == "unknown"
    assert call(llm(effect="once", url=f"http://{closed_port()}"), {}).outcome == "retryable"


def test_model_version_and_tokens_are_kept_but_not_the_prompt(db, llm, web_server):
    llm(prompt="Be brief.", prompt_version="v7", options={"temperature": 0})
    web_server.script(says('{"text": "Hi"}'))
    ask({"order": 1})
    step, attempt, sent = step_of("r", "draft"), Attempt.objects.get(), web_server.requests[0].json
    assert (step.model, step.prompt_version, step.result) == ("m-2026", "v7", {"text": "Hi"})
    assert (attempt.detail["input_tokens"], attempt.detail["output_tokens"]) == (12, 5)
    assert "Be brief" not in str([vars(step), vars(attempt)])
    assert [turn["content"] for turn in sent["messages"]] == ["Be brief.", '{"order": 1}']
    assert (sent["temperature"], sent["response_format"]["json_schema"]["schema"]) == (0, SCHEMA)


def test_output_that_breaks_the_schema_is_retried_to_the_limit(db, llm, web_server):
    llm(max_attempts=3)
    web_server.script(says("Sure! Here you go"), says("{}"), says("[]"))
    ask("Write a reply.")
    assert (letter_of("r").reason, len(web_server.requests)) == ("invalid_output", 3)


def test_no_secret_reaches_the_model(llm, web_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-host")
    web_server.script(says("Hi"))
    assert call(llm(output_schema={}), {"user": {"api_key": "hunter22"}}).result == {"text": "Hi"}
    (request,) = web_server.requests
    assert b"hunter22" not in request.body and "sk-for" not in str(request.headers)


def test_another_tools_secret_is_masked_and_the_tool_is_offered(llm, web_server, monkeypatch):
    monkeypatch.setenv("PAY_TOKEN", "tok-12345")
    pay = f'[tools.pay]\nkind = "http"\nurl = "{web_server.url}"\ntoken_env = "PAY_TOKEN"'
    tool = llm(more=pay, tools=["pay"], prompt="Never say tok-12345.")
    web_server.script(says("Hi"))
    call(tool, "Is it tok-12345?")
    sent = web_server.requests[0].json
    assert [turn["content"] for turn in sent["messages"]] == [
        "Never say [masked].",
        "Is it [masked]?",
    ]
    assert [offer["function"]["name"] for offer in sent["tools"]] == ["pay"]

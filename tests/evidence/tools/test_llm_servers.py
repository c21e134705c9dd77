"""The `llm` kind against what servers other than OpenAI's really send."""

import gzip
import json
import re
import ssl

import pytest

from evidence import catalog, start_run, tool
from evidence.tools import exchanges
from tests.evidence.tools.conftest import SCHEMA, call
from tests.evidence.tools.test_llm import ask, error, says
from tests.servers import Reply, WebServer
from tests.support import drain, letter_of, status_of


def picks(*calls, finish_reason="tool_calls", **more):
    return says(None, finish_reason, tool_calls=list(calls), **more)


def pick(arguments="{}", name="search", **more):
    return {"id": "c1", "function": {"name": name, "arguments": arguments}} | more


def ends(**choice):
    return Reply(200, {"choices": [{"message": {"content": "Half an ans"}} | choice]})


@pytest.fixture
def agent(llm, web_server):
    def declare(*names, **settings):
        names = names or ["search"]
        tables = [f'[tools."{name}"]\nkind = "http"\nurl = "{web_server.url}"' for name in names]
        return llm(more="\n".join(tables), tools=list(names), output_schema={}, **settings)

    return declare


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (ends(finish_reason="error"), "retryable model_error"),
        (ends(finish_reason="insufficient_system_resource"), "retryable model_error"),
        (ends(finish_reason="abort"), "retryable model_error"),
        (ends(finish_reason="MALFORMED_FUNCTION_CALL"), "retryable malformed_call"),
        (
            ends(finish_reason="function_call_filter: MALFORMED_FUNCTION_CALL"),
            "retryable malformed_call",
        ),
        (
            ends(finish_reason="stop", native_finish_reason="MALFORMED_FUNCTION_CALL"),
            "retryable malformed_call",
        ),
        (ends(finish_reason="tool_calls"), "retryable malformed_call"),
        (ends(finish_reason="model_length"), "rejected truncated"),
        (ends(finish_reason="content_filter: PROHIBITED_CONTENT"), "rejected refusal"),
        (ends(finish_reason="eos"), "accepted "),
        (ends(finish_reason="stop", error={"code": 502, "message": "Gone"}), "retryable 502"),
        (Reply(200, {"choices": [{"message": {}}]}), "retryable model_error"),
        (Reply(200, {"choices": []}), "retryable http_200"),
        (error(200, 400), "rejected 400"),
        (error(400, "tool_use_failed"), "retryable tool_use_failed"),
        (Reply(400, [{"error": {"code": "too_long", "message": "No."}}]), "rejected too_long"),
        (Reply(200, [{"error": {"code": "overloaded"}}]), "retryable overloaded"),
        (picks(pick('{"city": "Par')), "retryable schema"),
        (picks(pick('{"a": 1}{"a": 2}')), "retryable schema"),
        (picks(pick(name="")), "retryable schema"),
    ],
)
def test_an_answer_that_ended_badly_is_never_accepted(agent, web_server, reply, expected):
    web_server.script(reply)
    receipt = call(agent(), "Go.")
    assert f"{receipt.outcome} {receipt.code}" == expected


@pytest.mark.parametrize("reply", [ends(finish_reason="error"), error(200, 429)])
def test_an_endpoint_with_effects_that_fails_midway_leaves_doubt(agent, web_server, reply):
    web_server.script(reply)
    assert call(agent(effect="once"), "Go.").outcome == "unknown"


@pytest.mark.parametrize(
    ("words", "result"),
    [
        ('Perhaps ```{"text": "draft"}```? No.</think>{"text": "final"}', {"text": "final"}),
        ('The form is ```{"text": "..."}```, so: {"text": "final"}', None),
        ('For {name}: ```json\n{"text": "final"}\n```', {"text": "final"}),
        ('{"text": "It ends in </think>"}', {"text": "It ends in </think>"}),
    ],
)
def test_a_draft_is_never_taken_for_the_answer(llm, web_server, words, result):
    web_server.script(says(words))
    assert call(llm(), "Go.").result == result


def test_a_model_may_have_a_certificate_that_the_system_trusts(llm, certificate, monkeypatch):
    server_context, authority = certificate
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=authority)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    exchanges.system_tls.cache_clear()
    with WebServer(says('{"text": "Hi"}'), tls=server_context) as server:
        receipt = call(llm(url=server.url), "Go.")
    exchanges.system_tls.cache_clear()
    assert receipt.outcome == "accepted"


def test_a_bad_key_in_a_list_is_named_and_is_about_the_set_up(agent, web_server):
    web_server.script(Reply(400, [{"error": {"code": 400, "message": "API key not valid."}}]))
    receipt = call(agent(), "Go.")
    assert (receipt.message, receipt.config) == ("HTTP 400: API key not valid.", True)


@pytest.mark.parametrize(
    ("reply", "payload"),
    [
        (picks(pick("")), {}),
        (picks(pick(None)), {}),
        (picks(pick("null")), {}),
        (picks(pick('{}""')), {}),
        (picks(pick({"q": 1})), {"q": 1}),
        (picks(pick(json.dumps('{"q": 1}'))), {"q": 1}),
        (picks(pick('{"q": "two\nlines"}')), {"q": "two\nlines"}),
        (picks(pick(id=None)), {}),
        (picks(pick(id=7)), {}),
        (picks(pick(name="functions.search")), {}),
        (picks(pick(), finish_reason="stop"), {}),
        (says(None, "function_call", function_call={"name": "search", "arguments": "{}"}), {}),
        (says([{"type": "thinking", "thinking": []}], tool_calls=[pick()]), {}),
    ],
)
def test_an_odd_tool_call_is_read_and_repeated_in_proper_form(agent, web_server, reply, payload):
    web_server.script(reply)
    result = call(agent(), "Go.").result
    (step,), (repeated,) = result["tool_calls"], result["message"]["tool_calls"]
    assert (step["tool"], step["payload"]) == ("search", payload)
    assert step["id"] == repeated["id"] != ""
    assert json.loads(repeated["function"]["arguments"]) == payload


def test_calls_that_share_an_id_get_one_each(agent, web_server):
    web_server.script(picks(pick(), pick(), pick(id="")))
    assert len({step["id"] for step in call(agent(), "Go.").result["tool_calls"]}) == 3


def test_what_the_provider_needs_back_is_sent_back_unmasked(agent, web_server):
    signed = {"google": {"thought_signature": "EjQKMgEM+/=="}}
    thoughts = {"reasoning_content": "token=1234 is next", "reasoning_details": [{"data": "x"}]}
    web_server.script(picks(pick(extra_content=signed, index=0), annotations=[], **thoughts))
    model = agent()
    call(model, {"messages": [call(model, "Go.").result["message"]]})
    repeated = pick(type="function", extra_content=signed)
    assert web_server.requests[1].json["messages"] == [
        {"role": "assistant", "content": None, "tool_calls": [repeated], **thoughts}
    ]


def test_any_tool_is_offered_under_a_name_that_providers_take(agent, web_server):
    names = ["crm.find", "crm_find", "crm.add", "3d", "x" * 100]

    def picks_all(request):
        offered = [offer["function"]["name"] for offer in request.json["tools"]]
        assert all(re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name) for name in offered)
        return picks(*(pick(name=name) for name in offered))

    web_server.script(picks_all)
    assert [step["tool"] for step in call(agent(*names), "Go.").result["tool_calls"]] == names


@pytest.mark.parametrize("end", ["", "/", "/chat/completions"])
def test_azure_keeps_its_query_and_has_its_header(llm, web_server, monkeypatch, end):
    monkeypatch.setenv("AZURE_KEY", "key-12345\n")
    url = f"{web_server.url}/openai/deployments/d{end}?api-version=2024-10-21"
    call(llm(url=url, token_env="AZURE_KEY", token_header="api-key"), "Go.")
    (request,) = web_server.requests
    assert request.path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == "key-12345"


@pytest.mark.parametrize(
    ("content", "is_read"),
    [
        ('Here it is:\n```JSON\n{"text": "Hi"}\n```\nMore {soon}.', True),
        ('Sure! {"text": "Hi"} Anything else?', True),
        ('<think>Perhaps {"text": "No"}.</think>{"text": "Hi"}', True),
        ('Either {"text": "No"} or {"text": "Hi"}', False),
    ],
)
def test_json_among_sentences_is_read_unless_ambiguous(llm, web_server, content, is_read):
    web_server.script(says(content))
    receipt = call(llm(), "Go.")
    assert (receipt.result == {"text": "Hi"}) == (receipt.outcome == "accepted") == is_read


@pytest.mark.parametrize(("told", "requests"), [(False, 2), (True, 1)])
def test_one_that_ignores_the_format_is_told_the_schema(db, llm, web_server, told, requests):
    def answer(request):
        knows = json.dumps(SCHEMA) in request.json["messages"][0]["content"]
        return says('{"text": "Hi"}' if knows else "Hi")

    web_server.answer = answer
    llm(schema_in_prompt=told)
    ask("Go.")
    assert (status_of("r"), len(web_server.requests)) == ("succeeded", requests)


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_is_read_only_up_to_the_limit(llm, web_server, status):
    bomb = gzip.compress(gzip.compress(b" " * 20 * 2**20, 1))
    web_server.script(Reply(status, bomb, {"Content-Encoding": "gzip, gzip"}))
    receipt = call(llm(), "Go.")
    assert receipt.outcome == "retryable"
    assert ("larger than 8 MiB" in receipt.message) == (status == 200)


@pytest.fixture
def handed_on(db, llm, web_server):
    """What the tool gets, when the model makes its arguments from the result that it was shown."""

    def run(result, arguments):
        got = []

        @tool("search")
        def search(payload: dict) -> dict:
            got.append(payload)
            return {}

        def flow(run, _):
            messages = [{"role": "tool", "tool_call_id": "c0", "content": json.dumps(result)}]
            (picked,) = run.step("think", "it", {"messages": messages})["tool_calls"]
            run.step(picked["id"], picked["tool"], picked["payload"])

        def model(request):
            shown = json.loads(request.json["messages"][0]["content"])
            return picks(pick(json.dumps(arguments(shown)), id="functions.search:0"))

        catalog.python_workflows["flow"] = flow
        llm(tools=["search"], output_schema={}, token_env="MODEL_KEY")
        web_server.script(model)
        start_run("r", "flow")
        drain()
        return got

    return run


@pytest.mark.parametrize("name", ["next_page_token", "NextToken", "syncToken", "signature"])
def test_a_value_that_only_sounds_secret_reaches_the_tool(handed_on, name):
    got = handed_on({name: "CAEQAQ-7f"}, lambda shown: {"cursor": shown[name]})
    assert got == [{"cursor": "CAEQAQ-7f"}]


def test_a_secret_passes_from_tool_to_tool_unseen(handed_on, web_server):
    result = {
        "upload_token": 'up"77\\x',
        "card_number": 4242424242424242,
        "link": "https://files.example.com/1?token=abc123&x=1",
    }
    assert handed_on(result, lambda shown: shown) == [result]
    assert not re.search(rb"77|4242|abc123", web_server.requests[0].body)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda shown: {"body": shown["password"]},
        lambda shown: {"link": f"https://example.org/?token={shown['password']}"},
        lambda shown: {"link": shown["planted"]},
        lambda shown: {"token": shown["api_key"]},
    ],
)
def test_a_mask_anywhere_else_stops_the_run(handed_on, monkeypatch, arguments):
    monkeypatch.setenv("MODEL_KEY", "sk-12345")
    planted = "https://example.org/?p=[masked][1]&token=x1y2"
    result = {"password": "hunter22", "api_key": "sk-12345", "planted": planted}
    assert handed_on(result, arguments) == []
    assert (letter_of("r").reason, letter_of("r").error_code) == ("invalid_action", "masked")

"""What an `http` tool sends for a payload."""

import base64
from urllib.parse import parse_qsl, unquote

import pytest
import stripe
from hypothesis import given, settings
from hypothesis import strategies as st

from evidence import Rejected
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.tools.http_request import fill_url
from tests.evidence.tools.conftest import call


@pytest.fixture
def sent(declare, web_server):
    def send(payload, path="/c", **options):
        call(declare(kind="http", url=web_server.url + path, **options), payload)
        return web_server.requests[-1]

    return send


def test_fields_go_into_the_path_and_query_escaped_and_leave_the_body(sent):
    payload = {"user": "a/b?c#d", "tag": "x&y=z", "n": 7, "note": "Hi"}
    request = sent(payload, "/users/{user}/{n}?tag={tag}", method="PUT")
    assert (request.method, request.path) == ("PUT", "/users/a%2Fb%3Fc%23d/7?tag=x%26y%3Dz")
    assert request.json == {"note": "Hi"}


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text("a./%?#@\\ :é{}", max_size=6))
def test_no_value_leaves_its_part_of_the_path(value):
    try:
        url = fill_url("http://127.0.0.1/users/{id}/notes", {"id": value})
    except ValueError:
        return
    segment = url.removeprefix("http://127.0.0.1/users/").removesuffix("/notes")
    assert unquote(segment) == value
    assert segment not in ("", ".", "..")
    assert not set(segment) & set("/?#@\\")


def test_a_get_sends_its_fields_as_the_query_and_a_bare_delete_no_body(sent):
    get = sent({"q": "a b", "live": True, "none": None}, "/c?limit=1", method="GET")
    delete = sent({"id": 5}, "/c/{id}", method="DELETE")
    assert (get.path, get.body) == ("/c?limit=1&q=a+b&live=true", b"")
    assert (delete.method, delete.path, delete.body) == ("DELETE", "/c/5", b"")


def test_a_form_nests_as_stripes_sdk_does(sent, web_server):
    payload = {
        "items": [{"price": "p&1", "quantity": 2}, {"metadata": {"ü": "=x"}}],
        "expand": ["a", "b"],
        "percent": 0.00001,
        "capture": False,
        "nothing": None,
    }
    ours = sent(payload, encoding="form")
    stripe.StripeClient("k", base_addresses={"api": web_server.url}).v1.refunds.create(payload)
    theirs = web_server.requests[-1]
    assert parse_qsl(ours.body.decode()) == parse_qsl(theirs.body.decode())
    assert ours.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert sent({"a": [1, 2]}, encoding="form", form_lists="repeated").body == b"a=1&a=2"


def test_a_body_is_filled_in_once_and_keeps_types_and_other_braces(sent):
    body = {"query": "{ a {id} }", "variables": {"n": "{result.items.0}", "t": ["{text}"]}}
    request = sent({"result": {"items": [5]}, "text": "{result}"}, body=body)
    assert request.json == {"query": "{ a {id} }", "variables": {"n": 5, "t": ["{result}"]}}


def test_the_key_goes_where_the_provider_wants_it(sent):
    assert sent({}, key_header="PayPal-Request-Id").headers["PayPal-Request-Id"] == "run:step"
    request = sent({"meta": {"a": 1}}, key_header="", key_field="meta.key")
    assert (request.key, request.json) == (None, {"meta": {"a": 1, "key": "run:step"}})


def test_basic_authentication(sent, monkeypatch):
    monkeypatch.setenv("PASS", "open sesame\n")
    header = sent({}, username="ana/token", password_env="PASS").headers["Authorization"]
    assert base64.b64decode(header.removeprefix("Basic ")) == b"ana/token:open sesame"


@pytest.mark.parametrize(
    ("options", "payload", "cause"),
    [
        ({}, {}, "id: is missing"),
        ({}, {"id": ".."}, "id: cannot be part"),
        ({}, {"id": "../admin"}, "id: cannot be part"),
        ({}, {"id": ""}, "id: cannot be part"),
        ({}, {"id": [1]}, "id: must be a text"),
        ({}, {"id": "x" * 9000}, "longer than 8000"),
        ({"method": "GET"}, {"id": 1, "shop": 2}, "shop: is already set"),
        ({"key_field": "key"}, {"id": 1, "key": "mine"}, "key: is where"),
        ({"body": {"charge": "{result.id}"}}, {"id": 1, "result": None}, "result.id: is missing"),
    ],
)
def test_a_payload_that_makes_no_request_is_refused(declare, web_server, options, payload, cause):
    declare(kind="http", url=web_server.url + "/c/{id}?shop=1", **options)
    with pytest.raises(Rejected, match=cause):
        catalog().action(None, "it", payload)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "http://{host}/c"}, "not in its host"),
        ({"url": "http://127.0.0.1{path}"}, "not in its host"),
        ({"lookup_url": "http://{key}/c"}, "not in its host"),
        ({"method": "TRACE"}, "method"),
        ({"key_header": "A: b"}, "key_header"),
        ({"username": "ana"}, "both username and password_env"),
        ({"username": "ana", "password_env": "P", "token_env": "T"}, "Authorization"),
        ({"refusal": {"ok": False}}, "success: is needed"),
        ({"success": {}}, "success"),
    ],
)
def test_a_bad_setting_is_named(declare, web_server, options, cause):
    with pytest.raises(ConfigError, match=cause):
        declare(**{"kind": "http", "url": web_server.url} | options)

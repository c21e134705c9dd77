"""Patterns in a schema: they have a time limit, and mean what they mean to `re`."""

import re

import jsonschema
import pytest

from evidence import start_run
from evidence.tools import patterns
from evidence.tools.base import conform
from tests.faults.mishaps import in_thread
from tests.support import drain, letter_of

BACKTRACKS = "^(a|aa)+$"
STUMPS_IT = "a" * 80 + "!"
KEYS = {"patternProperties": {BACKTRACKS: {}}}
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT", 0.05)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": BACKTRACKS}, STUMPS_IT),
        ({"not": {"pattern": BACKTRACKS}}, STUMPS_IT),
        ({"propertyNames": {"pattern": BACKTRACKS}}, {STUMPS_IT: 1}),
        (KEYS, {STUMPS_IT: 1}),
        ({"additionalProperties": False} | KEYS, {STUMPS_IT: 1}),
        ({"unevaluatedProperties": False} | KEYS, {STUMPS_IT: 1}),
        (
            {"items": {"$schema": DRAFT_2019, "unevaluatedProperties": False} | KEYS},
            [{STUMPS_IT: 1}],
        ),
        ({"items": {"not": {"pattern": BACKTRACKS}}}, ["a" * 22 + "!"] * 10_000),
    ],
)
def test_every_way_to_a_pattern_has_the_limit(schema, value):
    with pytest.raises(ValueError, match=r"The pattern '\^\(a\|aa\)\+\$' took over"):
        conform(value, schema)
    conform("aaa", schema | {"not": False})


def test_other_threads_go_on_meanwhile(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT", 0.3)
    matching = in_thread(pytest.raises, ValueError, conform, STUMPS_IT, {"pattern": BACKTRACKS})
    turns = 0
    while matching.is_alive():
        matching.join(0.001)
        turns += 1
    assert turns > 10


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?=.*\d)(?!.*\s).{4,}$",
        r"^(?P<letter>\w)(?P=letter)\1",
        r"(?<![a-z])\d{2}\Z",
        r"(?i)^ÄB",
        r"^/users/{id}$",
        r"^a{e}$|^a{,2}$|^a{}$|^\{s}$|[{]{2}",
        r"^\N{DIGIT ONE}+\u0032",
        r"^[\w.+-]+@[a-z\d-]+\.[a-z]{2,}$",
    ],
)
def test_a_pattern_means_what_it_does_to_re(pattern):
    texts = ["", "a", "aa", "aaa", "a{e}", "a{}", "{s}", "{{", "äb12", "112", "ana@example.com"]
    for text in [*texts, "/users/{id}", "/users/", "/users/7", "12\n", "\ud800"]:
        matches = re.search(pattern, text) is not None
        conform(text, {"if": {"pattern": pattern}, "then": matches, "else": not matches})


def test_other_users_of_jsonschema_keep_re(monkeypatch):
    monkeypatch.setattr(patterns, "_compiled", None)
    jsonschema.validate("a", {"pattern": "a"})


def test_the_run_becomes_a_letter_that_names_the_pattern(db, configure, web_server):
    schema = f'{{properties = {{code = {{pattern = "{BACKTRACKS}"}}}}}}'
    configure(f'[tools.t]\nkind = "http"\nurl = "{web_server.url}"\ninput_schema = {schema}')
    start_run("r", "w", steps=[{"step_id": "s", "tool": "t", "payload": {"code": STUMPS_IT}}])
    drain()
    assert (letter_of("r").reason, web_server.requests) == ("invalid_action", [])
    assert BACKTRACKS in letter_of("r").error_message

from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deadletters.context import links
from evidence import Rejected, tool, workflow
from evidence.catalog import catalog
from evidence.context.urls import filled
from evidence.errors import ConfigError
from evidence.models import Run
from tests.docs.blocks import blocks


def test_the_manuals_links_appear_where_their_values_are(world, signed_in, api):
    world.setup(blocks("docs/guides/operators/context.md", "toml")[0])
    letter = world.fail("r", "mail", how=Rejected("no"), metadata={"trace_id": "4bf9"})
    expected = {
        "Langfuse": "https://cloud.langfuse.com/project/YOUR_PROJECT_ID/traces/4bf9",
        "Jaeger": "http://jaeger.example.com:16686/trace/4bf9",
        "Sentry": "https://your-org.sentry.io/issues/?query=trace:4bf9",
    }
    assert api().get(f"/dead-letters/{letter.pk}").json()["links"] == expected
    page = signed_in().get(letter.get_absolute_url()).text
    assert all(f'href="{url}"' in page for url in expected.values())
    assert "Salesforce" not in page


def test_a_link_takes_the_runs_own_values_and_no_masked_one(configure):
    configure("""[links]
        own = "https://a.example/{workflow}/{run_id}?who={subject}"
        secret = "https://a.example/{password}"
        up = "https://a.example/x/{folder}/y"
    """)
    metadata = {"password": "hunter22", "folder": ".."}
    run = Run(run_id="r", workflow="shop", subject="a+b@c.example", metadata=metadata)
    assert links.of_run(run) == {"own": "https://a.example/shop/r?who=a%2Bb%40c.example"}


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text('/?#&=@:%\\{}a. é\n"<', min_size=3))
def test_a_value_stays_text(value):
    url = urlsplit(filled("https://a.example/{a}?q={a}", {"a": value}))
    assert (url.netloc, url.fragment, url.path.count("/")) == ("a.example", "", 1)
    assert unquote(url.path[1:]) == value
    assert parse_qs(url.query) == {"q": [value]}


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("javascript:alert({a})", "starts with http"),
        ("{url}", "starts with http"),
        ("https:///{a}", "starts with http"),
        ("https://{tenant}.example.com/", "host in full"),
        ("https://example.com{path}", "host in full"),
        ("https://example.com:{port}/", "host in full"),
        ("https://me:pw@example.com/", "no user or password"),
        ("https://example.com\\{a}", "backslash"),
        ("https://example.com/{a", "brace"),
    ],
)
def test_a_wrong_link_fails_at_start(configure, url, words):
    configure(f"links.CRM = '{url}'")
    with pytest.raises(ConfigError, match=f"links.CRM: .*{words}"):
        catalog()


def test_a_wrong_runbook_fails_at_start(configure):
    def mail(payload: dict) -> dict:
        return payload

    for declare in (workflow, tool):
        with pytest.raises(ConfigError, match="runbook: must be a web address"):
            declare("mail", runbook="wiki/mail")(mail)
    configure("workflows.shop.runbook = 'file:///etc/runbook'")
    with pytest.raises(ConfigError, match=r"workflows\.shop\.runbook: must be a web address"):
        catalog()

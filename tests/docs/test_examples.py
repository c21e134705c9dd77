import json
import re

import pytest

from evidence.catalog import catalog
from evidence.tools.smtp import SmtpTool
from tests.docs.blocks import ROOT, blocks
from tests.support import drain, status_of, step_of

PAGES = ["README.md", *(str(page.relative_to(ROOT)) for page in sorted(ROOT.glob("docs/**/*.md")))]


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in blocks(page, "toml") if "modules" not in text]
)
def test_every_configuration_is_valid(configure, monkeypatch, text):
    for variable in re.findall(r'_env = "(\w+)"', text):
        monkeypatch.setenv(variable, "user:secret")
    configure(text)
    assert catalog().tools.keys() >= set(re.findall(r"\[tools\.(\w+)\]", text))


@pytest.mark.parametrize("page", ["README.md", "docs/guides/agents/agents.md"])
def test_the_shortest_use_sends_a_mail(api, configure, mail_server, page):
    configure(blocks("README.md", "toml")[0].replace("smtp://127.0.0.1:2525", mail_server.url))
    (body,) = re.findall(r"-d '(.*?)'", "".join(blocks(page, "sh")), re.S)
    assert api("agent").post("/runs", json.loads(body)).status_code == 201
    drain()
    assert [message["Subject"] for message in mail_server.messages] == ["Renewed"]


def test_the_python_workflow_runs(db):
    exec("\n".join(blocks("docs/guides/agents/agents.md", "python")), {"__name__": "shop"})
    drain()
    assert status_of("booking-1") == "succeeded"
    assert step_of("booking-1", "seat").result == {"id": "booking-1:seat/14"}


def test_compose_gives_a_worker_time_to_finish_its_longest_call():
    compose = (ROOT / "docs/deploy/compose.yaml").read_text()
    (minutes,) = re.findall(r"stop_grace_period: (\d+)m", compose)
    assert int(minutes) * 60 > SmtpTool.model_fields["timeout"].default


@pytest.mark.parametrize("contents", ["docs/index.md", "zensical.toml"])
def test_the_tables_of_contents_have_every_page(contents):
    listed = set(re.findall(r"[\w/-]+\.md", (ROOT / contents).read_text()))
    pages = {page.removeprefix("docs/") for page in PAGES if page != "README.md"}
    assert listed | {"index.md"} == pages


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = (ROOT / page).read_text()
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]

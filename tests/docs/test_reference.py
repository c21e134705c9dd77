"""Holds docs/reference/ to the code. With REGENERATE set, it first writes the pages anew."""

import os
import re

import pytest
from django.urls import URLPattern

from dashboard.runtime import parts, supervisor
from dashboard.urls import urlpatterns
from evidence.config import Section
from tests.docs.blocks import ROOT
from tests.docs.reference import commands, configuration, metrics, python, routes

REFERENCE = ROOT / "docs/reference"
MARKER = "<!-- `make reference` writes the rest of this page from the code. -->\n"
GENERATORS = {
    "configuration.md": configuration.generate,
    "commands.md": commands.generate,
    "http-api.md": routes.generate,
    "metrics.md": metrics.generate,
    "python-api.md": python.server,
    "client-api.md": python.client,
}
SOURCES = ["evidence", "deadletters", "dashboard", "client/nixie_client"]


@pytest.mark.parametrize("name", GENERATORS)
def test_the_page_is_current(db, name):
    page = REFERENCE / name
    introduction, _ = page.read_text().split(MARKER)
    current = "\n".join([introduction + MARKER, "\n\n".join(GENERATORS[name]()), ""])
    if os.environ.get("REGENERATE"):
        page.write_text(current)
    assert page.read_text() == current, f"{name} is out of date. Run `make reference`."


def test_a_key_without_a_description_is_refused():
    class Novel(Section):
        patience: int = 3

    with pytest.raises(AssertionError, match=r"Novel\.patience has no description"):
        list(configuration._keys(Novel))


def test_the_environment_page_has_the_variables_that_the_code_reads():
    read = set()
    for folder in SOURCES:
        for source in (ROOT / folder).rglob("*.py"):
            read.update(re.findall(r'"(NIXIE_[A-Z_]+|DATABASE_URL)"', source.read_text()))
    page = (REFERENCE / "environment.md").read_text()
    listed = set(re.findall(r"^\| `(\w+)` \|.*\| \w.* \|$", page, re.M))
    assert listed == read - {parts.FOLLOWS, supervisor.PLAN}  # only Nixie's own processes set these


def test_the_routes_for_monitors_and_providers_are_listed():
    page = (REFERENCE / "http-api.md").read_text()
    for_programs = ("healthz", "metrics", "webhooks")
    paths = [str(route.pattern) for route in urlpatterns if isinstance(route, URLPattern)]
    served = {path.replace("<name>", "{tool}") for path in paths if path.startswith(for_programs)}
    assert set(re.findall(r"^\| `\w+ /(\S+)` \|", page, re.M)) == served

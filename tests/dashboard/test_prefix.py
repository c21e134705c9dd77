"""With NIXIE_URL=https://ops.example.com/nixie, no link leaves /nixie/.

If a new page fails here, make its links with {% url %}, `reverse` or `evidence.prefix.with_prefix`.
"""

import html
import re
from urllib.parse import urljoin, urlsplit

import pytest
from django.test.utils import override_script_prefix
from django.urls import get_resolver, resolve

from dashboard.measures.rollups import roll_up
from dashboard.models import Alert, Schedule
from dashboard.notices import outbox, reports, schedules
from dashboard.runtime import address
from dashboard.web import prefix
from deadletters.batches import controls, previews
from deadletters.models import Letter, Rule
from deadletters.plans import Options
from evidence import Rejected
from evidence.errors import ConfigError
from tests.docs.blocks import ROOT
from tests.support import ANA, act, drain, text
from tests.world import LOST

LINK = re.compile(r'\s(?:href|src|action|formaction|hx-get|hx-post|data-[\w-]+)="([^"]*)"')
NOT_OPENED = re.compile(r"/static/|/admin/(evidence|deadletters)/")  # Django writes the latter
FROM_THE_ROOT = re.compile(
    r"""(\b(href|src|action|hx-get|hx-post)=|redirect\(f?|location\.assign\(|fetch\()["'`]/"""
    r"""|def get_absolute_url.*\n.*\n *return f?"/"""
)


@pytest.fixture(autouse=True)
def under_a_prefix(settings):
    settings.FORCE_SCRIPT_NAME = "/nixie"
    settings.STATIC_URL = "/nixie/static/"
    settings.LINK_URL = "https://ops.example.com/nixie"
    with override_script_prefix("/nixie/"):  # a server does this, and Django's test client does not
        yield


def links_in(response, page):
    if response.status_code in (301, 302):
        return [response["Location"].removeprefix("http://testserver")]
    if "text/html" not in response["Content-Type"]:
        return []
    links = [html.unescape(link) for link in LINK.findall(response.text)]
    links += re.findall(r"&quot;(/[\w/-]+/\?)", response.text)  # those in a chart's figure
    return [urljoin(page, link) for link in links if link.startswith(("/", "?"))]


def crawl(client):
    """Open one page of each route that has no arguments or a link to it. Returns those routes."""
    routes = [str(route.pattern) for route in get_resolver().url_patterns]
    to_open = [f"/nixie/{route}" for route in routes if re.fullmatch(r"[\w/-]*", route)]
    seen = set()
    while to_open:
        page = to_open.pop()
        path = urlsplit(page).path.removeprefix("/nixie")
        if NOT_OPENED.match(path) or (route := resolve(path).route) in seen:
            continue
        seen.add(route)
        for link in links_in(client.get(page, headers={"Accept": "text/html"}), page):
            assert link.startswith("/nixie/"), f"{page} links to {link}"
            assert not link.startswith("/nixie/nixie/"), f"{page} links to {link}"
            to_open.append(link)
    return seen


def test_no_page_links_out_of_the_prefix(world, told, signed_in):
    world.setup(told.toml, pay={"approve_if": {}})
    world.fail("refused", "charge", "mail", how=Rejected("No."))
    world.fail("gone", "mail", how=Rejected("No."))
    world.fail("lost", "charge", how=LOST)
    world.start("asks", "pay")
    drain()
    act("discard", "gone")
    letters = Letter.objects.all()
    batch = previews.preview("replay", letters, actor=ANA, scope="all", options=Options())
    controls.confirm(batch.pk, actor=ANA, reason="Mended")
    Rule.objects.create(name="All")
    Schedule.objects.create(name="Day")
    roll_up()
    told()
    reports.last_day().save()
    seen = crawl(signed_in("root", "admin"))
    kinds = ["dead-letters", "causes", "approvals", "batches", "rules", "reports"]
    assert seen >= {f"{kind}/<int:pk>/" for kind in kinds} | {"runs/<run_id>/", "admin/"}


def test_no_link_is_written_from_the_root():
    """This also finds those that show only in a state that the crawl does not bring about."""
    found = [
        f"{file.relative_to(ROOT)}: {match[0]}"
        for folder in ("templates", "static", "dashboard", "deadletters", "evidence")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".html", ".js", ".py")
        for match in FROM_THE_ROOT.finditer(file.read_text())
    ]
    assert found == []


@pytest.mark.parametrize("passed_on", ["/nixie", ""])
def test_a_form_comes_back_to_its_page_whatever_the_proxy_passes_on(world, signed_in, passed_on):
    letter = world.fail("r", "mail", how=Rejected("No."))
    page = f"/dead-letters/{letter.pk}/"
    client = signed_in()
    came_from = {"Referer": f"http://testserver/nixie{page}?steps=1"}
    refused = client.post(f"{passed_on}{page}discard/", {"reason": ""}, headers=came_from)
    assert "Nothing was done" in text(refused)
    assert f'data-page="/nixie{page}?steps=1"' in refused.text
    done = client.post(f"{passed_on}{page}discard/", {"reason": "a test"}, headers=came_from)
    assert done.url.startswith("/nixie/dead-letters/")
    assert {cookie["path"] for cookie in done.cookies.values()} == {"/nixie/"}
    assert client.get(f"{passed_on}/runs").url == "/nixie/runs/"
    assert client.post(f"{passed_on}/accounts/logout/").url == "/nixie/accounts/login/"
    assert client.get(f"{passed_on}/runs/").url == "/nixie/accounts/login/?next=/nixie/runs/"
    assert client.get("/nixie").url == "/nixie/"


def test_alerts_and_reports_link_under_it_and_store_paths_without_it(
    world, told, mail_server, clock
):
    letter = world.fail("lost", "charge", how=LOST)
    clock(minutes=2)
    told()
    schedule = Schedule(name="Day", recipients="a@example.com")
    schedules.save(schedule, actor=ANA)
    report = schedules.send_now(schedule, actor=ANA)
    outbox.send_due()
    mails = [mail.get_body("plain").get_content() for mail in mail_server.messages]
    links = set(re.findall(r"https://ops.example.com(\S+)", "".join(mails)))
    assert links >= {thing.get_absolute_url() for thing in (letter, letter.cause, report)}
    assert not [link for link in links if link.count("/nixie/") != 1 or "/nixie/nixie" in link]
    assert "/nixie" not in str([report.facts, list(Alert.objects.values_list("path"))])


@pytest.mark.parametrize(
    "url",
    ["ops.example.com", "https:///nixie", "https://[x", "https://a/b?c", "https://a/b#c"]
    + [f"https://a{path}" for path in ("//b", "/b c", "/../b", "/b%2F", "/é", "/b;c")],
)
def test_an_unusable_address_is_refused_by_name(url):
    with pytest.raises(ConfigError, match="NIXIE_URL"):
        address.parse(url)


def test_a_prefix_that_is_one_of_nixies_own_paths_is_refused(settings):
    for usable in ("/nixie", "/admin/nixie", "/run"):
        settings.FORCE_SCRIPT_NAME = usable
        prefix.check()
    for taken in ("/admin", "/api", "/runs"):
        settings.FORCE_SCRIPT_NAME = taken
        with pytest.raises(ConfigError, match=f"NIXIE_URL cannot end with {taken}"):
            prefix.check()

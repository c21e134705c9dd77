"""Every page is accessible, in light and dark, and fits a phone."""

from playwright.sync_api import expect

from dashboard.measures.rollups import roll_up
from dashboard.models import Schedule
from dashboard.notices import alerts, reports
from deadletters.batches import controls, previews
from deadletters.models import Letter, Rule
from deadletters.plans import Options
from evidence import Rejected
from tests.browser.checks import assert_accessible, assert_presentable
from tests.support import ANA, act
from tests.world import LOST

LISTS = ["/", "/dead-letters/", "/batches/", "/runs/", "/providers/", "/sources/", "/audit/"]
LISTS += ["/measures/backlog/", "/measures/backlog/rows/", "/alerts/", "/rules/", "/reports/"]


def test_empty_pages(db, site, visit, page):
    for path in ["/", "/dead-letters/", "/search/", "/dead-letters/import/", "/nothing/"]:
        page.goto(path)
        assert_presentable(page)
    stranger = visit(site, name=None)
    stranger.goto("/")
    assert_presentable(stranger)


def test_full_pages(world, site, visit, api):
    trace = {"unknownSteps": ["mail"]}
    api().post("/dead-letters", taskId="t" * 256, originalPayload=[1], executionTrace=trace)
    reported = Letter.objects.get()
    refused = world.fail("refused", "reserve", "charge", "mail", how=Rejected("No " * 80))
    doubt = world.fail("d" * 128, "charge", how=LOST)
    gone = world.fail("gone", "mail", how=Rejected("No."))
    act("discard", "gone")
    page = visit(site, "ana", "admin")
    both = [
        previews.preview("replay", Letter.objects.all(), actor=ANA, scope="all", options=Options())
        for _ in range(2)
    ]
    controls.confirm(both[0].pk, actor=ANA, reason="Mended")
    roll_up(), alerts.watch()
    rule, schedule = Rule.objects.create(name="All"), Schedule.objects.create(name="Day")
    (report := reports.last_day()).save()
    things = [
        refused,
        doubt,
        gone,
        refused.cause,
        refused.run,
        *both,
        reported,
        rule,
        schedule,
        report,
    ]
    for path in [*LISTS, "/causes/", "/search/?q=refused", *(t.get_absolute_url() for t in things)]:
        page.goto(path)
        if path == "/":
            expect(page.locator(".chart .main-svg").first).to_be_visible()
        assert_presentable(page)
    for path in [
        "",
        "deadletters/letter/",
        f"deadletters/letter/{gone.pk}/",
        "dashboard/user/add/",
    ]:
        page.goto(f"/admin/{path}")
        assert_accessible(page)


def test_a_click_on_a_chart_opens_its_rows(world, page, clock):
    world.fail("refused", "mail", how=Rejected("No."))
    clock(minutes=1)
    roll_up()
    page.goto("/measures/?range=1h")
    bars = page.locator("figure:has(#figure-letters_in) .point path")
    expect(bars).to_have_count(60)
    assert_presentable(page)
    page.reload()
    expect(bars).to_have_count(60)
    max(bars.all(), key=lambda bar: bar.bounding_box()["height"]).click(force=True)
    expect(page.get_by_role("link", name="refused")).to_be_visible()

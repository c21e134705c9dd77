"""The overview stays live under a person's hands, and a phone reaches every section and chart."""

from playwright.sync_api import expect

from dashboard.measures.rollups import roll_up
from evidence import Rejected
from tests.browser.checks import PHONE, assert_accessible

NO = Rejected("No.")
SECTIONS = ["Overview", "Letters", "Batches", "Customer search", "Runs", "Audit log", "Alerts"]
SECTIONS += ["Providers", "Measures", "Rules", "Reports"]


def test_the_overview_goes_on_under_focus_and_says_what_a_selection_holds_up(world, page):
    world.fail("a", "mail", how=NO)
    page.clock.install()
    page.goto("/")
    headline = page.get_by_role("heading", level=1)
    held = page.locator("#held")

    link = page.get_by_role("link", name="All causes")
    page.keyboard.press("Tab")
    link.focus()
    for count, run_id in enumerate("bc", start=2):
        world.fail(run_id, "mail", how=NO)
        page.clock.run_for(5000)
        expect(page.locator("#largest .size")).to_have_text(str(count))
        expect(link).to_be_focused()
    expect(held).to_be_hidden()

    # In one turn of the page, as a refresh may replace the heading between two.
    page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
    page.dispatch_event("h1", "pointerdown")  # a right click, whose release never comes
    world.fail("d", "mail", how=NO)
    page.clock.run_for(5000)
    expect(page.locator("#to-all b")).to_have_text("4")
    expect(held).to_be_visible()
    assert page.evaluate("getSelection().toString().trim()") == "3 letters need a person"

    page.evaluate("getSelection().removeAllRanges()")
    page.clock.run_for(5000)
    expect(headline).to_have_text("4 letters need a person")
    expect(held).to_be_hidden()


def test_a_phone_shows_every_section_at_once_and_scrolls_over_charts(world, site, visit, clock):
    world.fail("refused", "mail", how=NO)
    clock(minutes=1)
    roll_up()
    page = visit(site, viewport=PHONE, has_touch=True, is_mobile=True)
    page.goto("/rules/")
    page.get_by_role("button", name="Menu").tap()
    sections = page.get_by_role("navigation", name="Sections")
    for name in SECTIONS:
        expect(sections.get_by_role("link", name=name)).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("button", name="Sign out")).to_be_in_viewport(ratio=1)
    assert_accessible(page)

    page.goto("/measures/letters_in/?range=1h")
    bars = page.locator(".point path")
    expect(bars).to_have_count(60)
    tallest = """() => [...document.querySelectorAll(".point path")]
        .map((bar) => bar.getBoundingClientRect()).sort((a, b) => b.height - a.height)
        .map(({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 }))[0]"""
    start = page.evaluate(tallest)
    screen = page.context.new_cdp_session(page)
    screen.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [start]})
    for moved in range(20, 140, 20):
        finger = start | {"y": start["y"] - moved}
        screen.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [finger]})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.get_by_role("button", name="Menu")).not_to_be_in_viewport()
    assert "/rows/" not in page.url

    page.goto("/measures/letters_in/?range=1h")
    expect(bars).to_have_count(60)
    page.touchscreen.tap(**page.evaluate(tallest))
    expect(page.get_by_role("link", name="refused")).to_be_visible()

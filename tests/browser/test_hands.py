"""Keys, live refresh, and failures that must show."""

from datetime import UTC, datetime

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from deadletters.models import AuditEntry, Batch, Letter
from evidence import Rejected
from tests.support import BEN, act


def letters(world, count, first=0):
    numbers = range(first, first + count)
    return [world.fail(f"r{n}", "charge", "mail", how=Rejected("No.")) for n in numbers]


def refresh(page):
    with page.expect_response(lambda answer: "hx-request" in answer.request.headers) as asked:
        pass
    asked.value.finished()


def test_keys_move_select_and_open_but_change_nothing(world, page):
    letters(world, 3)
    page.goto("/dead-letters/?workflow=shop")
    for key in "jjxk":
        page.keyboard.press(key)
    expect(page.get_by_label("Select r1")).to_be_checked()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("r2")
    page.go_back()
    page.keyboard.press("/")
    page.keyboard.type("jx?")
    expect(page.get_by_label("Search letters")).to_have_value("jx?")
    assert not Batch.objects.exists() and not AuditEntry.objects.filter(actor="ana").exists()


def test_a_refresh_keeps_ticks_text_and_focus(world, page):
    page.goto(letters(world, 4)[0].cause.get_absolute_url())
    for number in range(3):
        page.get_by_label(f"Select r{number}").check()
    note = page.get_by_label("Note", exact=True)
    note.fill("Half a no")
    letters(world, 1, first=4)
    expect(page.locator("#tab-pending_review")).to_contain_text("5")
    refresh(page)
    page.keyboard.type("te")
    expect(note).to_have_value("Half a note")
    expect(page.locator("[name=ids]:checked")).to_have_count(3)


def test_a_stale_tab_is_warned_and_then_refused(world, page):
    page.goto(letters(world, 1)[0].get_absolute_url())
    act("discard", "r0", actor=BEN, reason="A test order")
    expect(page.locator("#changed")).to_contain_text("ben discarded it")
    page.locator('[aria-label="Replay"]').get_by_label("Reason").fill("Mended")
    page.get_by_role("button", name="Replay").click()
    expect(page.get_by_role("alert").filter(visible=True)).to_contain_text("ben discarded it")
    assert Letter.objects.get().status == "discarded"


def test_a_failed_refresh_and_an_expired_sign_in_are_shown(db, page):
    page.goto("/dead-letters/")
    page.route("**/dead-letters/", lambda route: route.abort())
    expect(page.locator("#trouble")).to_contain_text("did not answer")
    page.unroute_all()
    Session.objects.all().delete()
    expect(page.locator("#trouble")).to_contain_text("sign-in has expired")
    page.errors.clear()


def test_times_are_in_the_browsers_zone(world, site, visit):
    letters(world, 1)
    Letter.objects.update(created_at=datetime(2026, 10, 30, 16, 30, tzinfo=UTC))
    page = visit(site, timezone_id="Asia/Shanghai")
    page.goto("/accounts/login/")
    page.goto("/dead-letters/?since=2026-10-31&until=2026-10-31")
    expect(page.locator("#letters time").last).to_contain_text("31 Oct")

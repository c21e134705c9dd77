"""Answering approvals and cancelling runs, in a browser."""

from playwright.sync_api import expect

from deadletters.models import AuditEntry
from evidence import start_run
from tests.browser.checks import PHONE, assert_presentable
from tests.support import drain, step_of
from tests.waiting.helpers import asked, shown


def ask_to_mail(run_id, **more):
    mail = {"to": "ana@example.com", "subject": "<i>Sorry</i>", "body": "Dear Ana,\n\n<b>"} | more
    start_run(run_id, "shop", steps=[{"step_id": "mail", "tool": "mail", "payload": mail}])
    drain()


def test_a_mail_stays_inert_and_is_edited_and_approved_on_a_phone(world, site, visit, web_server):
    world.setup(mail={"approve": True})
    ask_to_mail(
        "r",
        html=f'<h1>Dear Ana</h1><img src="{web_server.url}/p"><a href="{web_server.url}">Pay</a>'
        "<script>document.body.append('It ran')</script>",
    )
    page = visit(site, viewport=PHONE)
    page.goto(asked().get_absolute_url())
    expect(page.locator(".envelope")).to_contain_text("<i>Sorry</i>")
    mail = page.frame_locator("iframe")
    mail.get_by_text("Pay").click()
    assert mail.locator("body").inner_text().split() == ["Dear", "Ana", "Pay"]
    assert (web_server.requests, len(page.context.pages)) == ([], 1)

    page.get_by_text("Edit it first").click()
    page.get_by_label("Payload").fill('{"to": "ana@example.com", "subject": "Hi", "body": "Hi"}')
    page.get_by_label("Reason").fill("Shorter")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("Shorter\n")
    assert shown() == "waiting"
    page.get_by_role("button", name="Approve with the edit").dblclick()
    expect(page.get_by_text("is approved with your edit")).to_be_visible()
    assert step_of("r", "mail").payload["subject"] == "Hi"
    assert AuditEntry.objects.filter(action="approval.approve").count() == 1
    assert all("Content Security" in error or "sandbox" in error for error in page.errors)
    page.errors.clear()


def test_ticks_outlast_a_refusal_and_a_run_is_cancelled_from_the_list(world, page):
    world.setup(mail={"approve": True})
    for run_id in "abc":
        ask_to_mail(run_id)
    page.goto("/approvals/")
    for run_id in "ab":
        page.get_by_label(f"Select mail in {run_id}").check()
    assert_presentable(page)
    page.get_by_role("button", name="Decline").click()
    expect(page.get_by_role("alert")).to_contain_text("Say why")
    page.get_by_label("Reason").fill("Not our fault")
    page.get_by_role("button", name="Decline").click()
    expect(page.get_by_text("Declined: 2 of 2")).to_be_visible()
    drain()

    page.goto("/runs/")
    page.get_by_label("Select those in progress").check()
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_label("Reason").fill("The wrong customer")
    page.get_by_role("button", name="Cancel the run").click()
    expect(page.get_by_text("c is cancelled")).to_be_visible()
    assert [shown(run_id) for run_id in "abc"] == ["dead"] * 3

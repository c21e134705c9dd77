"""Every form survives a double click, an ended session, a refusal and a refresh."""

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from deadletters import providers
from deadletters.batches import controls
from deadletters.models import AuditEntry, Batch, Letter, Note
from evidence import Rejected
from tests.browser.checks import assert_presentable
from tests.deadletters.test_batches import outage, start
from tests.support import BEN, PASSWORD, drain
from tests.world import LOST

NO = Rejected("No.")


def form(page, name):
    return page.locator(f'form[aria-label="{name}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def alert(page):
    return page.get_by_role("alert").filter(visible=True)


def status(page):
    return page.get_by_role("status").filter(visible=True)


def sign_in(page):
    page.get_by_label("Username").fill("ana")
    page.get_by_label("Password").fill(PASSWORD)
    button(page, "Sign in").dblclick()


def test_a_double_click_acts_once_and_a_form_that_went_through_is_empty(world, page):
    page.goto(world.fail("r", "charge", "mail", how=NO).get_absolute_url())
    page.get_by_label("Note", exact=True).fill("Looking")
    button(page, "Add note").dblclick()
    expect(page.locator("#notes")).to_contain_text("Looking")
    expect(page.get_by_label("Note", exact=True)).to_be_empty()
    form(page, "Replay").get_by_label("Reason").fill("Mended")
    page.get_by_text("Edit the payload").click()
    page.route("**/plan/", lambda route: None)  # the click comes before the edit's plan
    page.get_by_label("Payload").fill('{"to": "ben"}')
    button(page, "Replay").dblclick(delay=40)
    expect(status(page)).to_contain_text("r is being replayed")
    drain()
    assert (Note.objects.count(), world.effects("mail")) == (1, [{"to": "ben"}])


def test_what_was_entered_outlasts_a_claim_a_key_a_refresh_and_a_sign_in(world, page):
    def still_there():
        expect(page.get_by_label("Yes, the provider has it")).to_be_checked()
        expect(page.get_by_label("Its result")).to_have_value('{"id": "ch_1"}')
        expect(form(page, "Resolve").get_by_label("Reason")).to_have_value("In their console")

    page.goto(world.fail("r", "charge", how=LOST).get_absolute_url())
    page.get_by_label("Yes, the provider has it").check()
    page.keyboard.press("/")
    page.get_by_label("Its result").fill('{"id": "ch_1"}')
    form(page, "Resolve").get_by_label("Reason").fill("In their console")
    button(page, "Claim").click()
    expect(button(page, "Release")).to_be_visible()
    still_there()
    page.reload()
    still_there()

    Session.objects.all().delete()
    button(page, "Resolve").click()
    sign_in(page)
    expect(alert(page)).to_contain_text("Your sign-in had ended")
    still_there()
    button(page, "Resolve").click()
    expect(status(page)).to_contain_text("r was resolved")

    Session.objects.all().delete()
    button(page, "Sign out").click()
    sign_in(page)
    expect(button(page, "Sign out")).to_be_visible()


def test_a_refusal_keeps_the_form_and_a_refresh_then_sends_nothing(world, page):
    outage(world, 52, tools=["mail"])
    page.goto("/dead-letters/")
    page.get_by_label("Select 50 on this page").check()
    expect(page.locator("#selected")).to_contain_text("50 of 52 selected")
    page.reload()
    page.locator("#selected").get_by_role("button", name="Replay…").click()
    page.get_by_label("Reason").fill("  ")
    page.get_by_label("Letters a second").fill("3")
    button(page, "Replay 50 letters").click()
    expect(alert(page)).to_contain_text("Say why")
    expect(page.get_by_label("Letters a second")).to_have_value("3")
    assert page.reload().request.method == "GET"
    expect(page.get_by_label("Letters a second")).to_have_value("3")
    button(page, "Clear it").click()
    expect(page.get_by_label("Letters a second")).to_have_value("250")


def test_enter_does_not_choose_between_approving_and_declining(world, site, visit):
    world.setup("[approvals]\nlarger_than = 0")
    outage(world, 1)
    page = visit(site, "ben")
    request = start()
    Batch.objects.update(owner_user_id=0)
    page.goto(request.get_absolute_url())
    page.get_by_label("Reason").fill("The wrong customers")
    page.keyboard.press("Enter")
    button(page, "Decline").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Declined")
    assert not AuditEntry.objects.filter(action="batch.approve").exists()


def test_a_providers_switch_follows_a_colleagues(world, page):
    page.goto("/providers/")
    mail = page.get_by_role("region", name="mail")
    providers.pause("mail", actor=BEN, reason="maintenance")
    expect(mail.get_by_role("button")).to_have_text("Resume")


def test_a_batchs_switch_follows_a_colleagues(world, page):
    outage(world, 1)
    batch = start()
    page.goto(batch.get_absolute_url())
    controls.pause(batch.pk, actor=BEN, reason="wait")
    expect(button(page, "Resume with one letter")).to_be_visible()
    expect(button(page, "Pause")).to_have_count(0)


def test_a_dry_run_leaves_the_file_chosen(db, page):
    page.goto("/dead-letters/import/")
    file = {"name": "in.jsonl", "mimeType": "application/jsonl", "buffer": b'{"taskId": "t"}'}
    page.get_by_label("File").set_input_files(file)
    button(page, "Try it first").click()
    expect(page.locator("#outcome")).to_contain_text("This was a dry run")
    assert not Letter.objects.exists()
    button(page, "Import").click()
    expect(page.get_by_role("link", name="To the letters")).to_be_visible()
    assert Letter.objects.count() == 1


def test_doubt_is_settled_in_bulk_and_a_refusal_keeps_the_list(world, page):
    world.outage(3, "charge", how=LOST)
    page.goto("/dead-letters/")
    form(page, "All matching letters").get_by_role("button", name="Resolve…").click()
    assert_presentable(page)
    pasted = page.get_by_label("Paste its export")
    pasted.fill('id,key\nch_0,r0:charge\nch_1,"r1:charge')
    page.get_by_label("The list is complete").check()
    button(page, "Preview").click()
    expect(alert(page)).to_contain_text("Line 3 is not valid CSV")
    expect(page.get_by_label("The list is complete")).to_be_checked()
    pasted.fill(pasted.input_value() + '"')
    button(page, "Preview").click()
    expect(page.locator("#totals")).to_contain_text("2 steps happened 1 did not happen")
    expect(page.locator("#items")).to_contain_text("Step charge happened, as ch_1")

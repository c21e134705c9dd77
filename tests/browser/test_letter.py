"""The letter's action panel follows what happens while it is open."""

from playwright.sync_api import expect

from deadletters import actions, stopped_runs
from evidence import Rejected
from evidence.models import Event
from evidence.reconciliation import events
from tests.browser.test_forms import button, form
from tests.deadletters.test_plans import EDIT, answer
from tests.evidence.test_workflows import replay, start
from tests.support import BEN, act, drain, letter_of, resolve, step_of
from tests.world import LOST

NO = Rejected("No.")


def test_the_panel_follows_a_restore_and_a_compensation_that_ends_in_doubt(world, page):
    world.setup(refund={"effect": "idempotent", "max_attempts": 1})
    letter = world.fail("r", "charge", "mail", how=NO)
    act("discard", "r")
    page.goto(letter.get_absolute_url())
    with stopped_runs.locked(letter.pk) as stopped:
        actions.undo_discard(stopped, actor=BEN, reason="A mistake")
    expect(form(page, "Replay")).to_be_visible()

    act("compensate", "r")
    page.reload()
    expect(page.get_by_text("Its effects are being undone")).to_be_visible()
    world.script("refund", LOST)
    drain()
    expect(form(page, "Resolve")).to_contain_text("can then be compensated again")
    expect(page.locator("#failure")).to_contain_text("The compensation is in doubt")
    expect(page.locator(".next")).not_to_contain_text("under Replay")

    resolve("r", "rejected")
    step = step_of("r", "charge:undo")
    events.add(step, Event(kind="delivered", source="bank", outcome="accepted"))
    expect(page.locator("#changed")).to_contain_text("evidence that contradicts a verdict")
    expect(page.locator("#advice")).to_contain_text("out of date")


def test_asking_the_model_again_needs_a_word_on_the_edit(world, page):
    world.script("mail", NO, NO)
    start(answer)
    replay(payload=EDIT)
    page.goto(letter_of("r").get_absolute_url())
    expect(page.locator("#replay-plan")).to_contain_text("Keeps the edit")
    form(page, "Replay").get_by_label("Reason").fill("A better text")
    page.get_by_label("Start from").select_option("draft")
    page.get_by_label("I accept that mail goes out without the edit").check()
    button(page, "Replay").click()
    expect(page.get_by_text("is being replayed")).to_be_visible()

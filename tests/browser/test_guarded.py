"""A guarded run's letters, in a browser."""

from playwright.sync_api import expect

from tests.browser.checks import assert_presentable
from tests.guard.agent import Agent, pass_the_time_limits
from tests.support import letter_of, status_of

MAIL = {"to": "ana@example.com", "subject": "Your refund", "body": "We have charged you 5 euros."}


def test_two_doubts_and_then_a_reworded_mail_are_settled_from_the_letter(api, page):
    agent = Agent(api("agent"))
    agent.enter(input={"ticket": 81}, subject="ana@example.com")
    agent.ask("charge-3fa9c1d2e0", {"customer": "cus_1", "cents": 500})
    agent.ask("mail-07b2c55e91", MAIL)
    agent.go_silent()
    pass_the_time_limits()
    page.goto(letter_of("r").get_absolute_url())
    assert_presentable(page)
    for name in ("Resolve mail-07b2c55e91", "Resolve"):
        form = page.get_by_role("form", name=name, exact=True)
        form.get_by_label("Yes").check()
        form.get_by_label("Reason").fill("It is in the console")
        form.get_by_role("button", name="Resolve").click()
    expect(page.get_by_text("was resolved")).to_be_visible()

    agent.jobs()
    page.goto("/")
    expect(page.get_by_role("region", name="Agents").get_by_text("1 connected")).to_be_visible()
    agent.restarted().ask("mail-9c41d0aa37", MAIL | {"body": "Your card was charged 5 euros."})
    page.goto(letter_of("r").get_absolute_url())
    assert_presentable(page)
    form = page.get_by_role("form", name="The same call, or a new one?")
    form.get_by_label("The same: use the stored result").check()
    form.get_by_label("Reason").fill("The same mail in other words")
    form.get_by_role("button", name="Resolve").click()
    expect(page.get_by_text("was resolved")).to_be_visible()
    assert status_of("r") == "running"

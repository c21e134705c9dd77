"""An operator finds out what one customer got."""

from playwright.sync_api import expect

from evidence import Rejected, start_run
from evidence.models import EventKind
from evidence.reconciliation import deliveries
from tests.browser.checks import assert_presentable
from tests.support import drain, resolve, step_of
from tests.world import LOST

ANA = "ana@example.com"
BEN = "ben@example.com"


def test_a_customers_effects_are_told_from_the_rest_of_their_run(world, page, api):
    steps = [
        {"step_id": f"{tool}-{who[:3]}", "tool": tool, "payload": payload}
        for who in (ANA, BEN)
        for tool, payload in [
            ("charge", {"cents": 4900, "customer": who}),
            ("mail", {"to": who, "subject": "Your plan is renewed"}),
        ]
    ]
    world.script("charge", LOST)
    world.script("mail", None, Rejected("Mailbox full"))
    start_run("renewals-7", "shop", steps=steps)
    drain()
    resolve("renewals-7", "accepted", result={"id": "ch_1"})
    drain()
    bounce = {"kind": EventKind.BOUNCED, "message": f"{ANA}: No such mailbox"}
    reference = step_of("renewals-7", "mail-ana").reference
    deliveries.record(provider="mail", external_id="e1", reference=reference, **bounce)
    task = {"taskId": "invoice-9", "source": "billing", "originalPayload": {"email": ANA}}
    api("agent").post("/dead-letters", task | {"executionTrace": {"completedSteps": ["book"]}})

    page.goto("/search/")
    page.get_by_role("searchbox").last.fill("Ana@Example.com")
    page.keyboard.press("Enter")
    theirs, rest = page.locator("ul.rows").nth(0), page.locator("ul.rows").nth(1)
    expect(theirs.locator(".pill")).to_have_text(["Done", "Not delivered", "Done"])
    expect(theirs).to_contain_text("As reported by billing")
    expect(theirs).to_contain_text("On the word of ana")
    expect(theirs).not_to_contain_text(BEN)
    expect(rest.locator(".pill")).to_have_text(["Did not happen", "Done"])
    assert_presentable(page)
    theirs.get_by_role("link", name="mail").click()
    expect(page.get_by_role("region", name="What has happened")).to_contain_text("No such mailbox")

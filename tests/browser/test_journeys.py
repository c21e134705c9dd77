"""An operator at work, against real processes and real servers."""

import re

import pytest
from playwright.sync_api import expect

from deadletters.models import AuditEntry, Letter
from evidence import start_run
from evidence.models import Run
from tests.servers import DROP, Reply
from tests.support import PASSWORD, letter_of, status_of, until

CONFIG = """
[tools.charge]
kind = "http"
url = "{web}/charges"
compensate_with = "refund"
output_schema = {{ type = "object", required = ["id"] }}

[tools.refund]
kind = "http"
url = "{web}/refunds"

[tools.mail]
kind = "smtp"
url = "{mail}"
sender = "shop@example.com"
max_attempts = 1
breaker_threshold = 0
"""


@pytest.fixture
def desk(stack, configure, visit, account, web_server, mail_server):
    configure(CONFIG.format(web=web_server.url, mail=mail_server.url))
    account("ana")
    page = visit(stack.start().url, name=None)
    page.goto("/dead-letters/")
    page.get_by_label("Username").fill("ana")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Letters")
    return page


def renew(run_id, *mails):
    steps = [{"step_id": "charge", "tool": "charge", "payload": {"cents": 4900}}]
    for name in mails or ["notify"]:
        mail = {"to": f"{run_id}@example.com", "subject": f"{name} {run_id}", "body": "Thanks."}
        steps.append({"step_id": name, "tool": "mail", "payload": mail})
    start_run(run_id, "renewal", steps=steps)


def open_letter(page, run_id):
    page.goto(until(lambda: letter_of(run_id)).get_absolute_url())


def form_of(page, action):
    form = page.locator(f'form[aria-label="{action}"]')
    if not form.is_visible():
        page.locator("details.action > summary", has_text=action).click()
    return form


def do(page, action, button=None):
    form = form_of(page, action)
    form.get_by_label("Reason").fill("Checked")
    form.get_by_role("button", name=button or action).click()
    expect(page.get_by_role("status").first).to_be_visible()


def test_each_action_does_to_the_world_what_it_says(desk, web_server, mail_server):
    def keys(path):
        return [request.key.partition(":")[0] for request in web_server.sent_to(path)]

    def subjects():
        return [message["Subject"] for message in mail_server.messages]

    # A charge before a refused mail is not made again by a replay.
    mail_server.script("dot", "554 5.7.1 Not now")
    renew("replayed")
    open_letter(desk, "replayed")
    expect(desk.locator("#world")).to_contain_text("cents 4900")
    expect(desk.locator("#replay-plan")).to_contain_text(re.compile(r"charge\s+Reused"))
    do(desk, "Replay")
    until(lambda: status_of("replayed") == "succeeded")
    assert (keys("/charges"), subjects()) == (["replayed"], ["notify replayed"])

    # It can be discarded and restored, and a compensation refunds it once.
    mail_server.script("dot", "554 5.7.1 Not now")
    renew("refunded")
    open_letter(desk, "refunded")
    do(desk, "Discard")
    open_letter(desk, "refunded")
    do(desk, "Restore")
    do(desk, "Compensate")
    until(lambda: status_of("refunded") == "compensated")
    assert keys("/refunds") == ["refunded"]

    # A mail whose reply was lost arrives once, and the run goes on after the verdict.
    mail_server.script("dot", DROP)
    renew("lost", "notify", "survey")
    open_letter(desk, "lost")
    expect(desk.get_by_role("button", name="Replay")).to_be_disabled()
    expect(desk.locator(".next")).to_contain_text(mail_server.messages[-1]["Message-ID"])
    desk.get_by_label("Yes, the provider has it").check()
    do(desk, "Resolve")
    until(lambda: status_of("lost") == "succeeded")

    # A charge in doubt is resolved, held and refunded, and its mail never goes.
    web_server.script(Reply(502))
    renew("held")
    open_letter(desk, "held")
    desk.get_by_label("Yes, the provider has it").check()
    desk.get_by_label("Its result").fill('{"id": "ch_9"}')
    desk.get_by_label("Hold it").check()
    do(desk, "Resolve")
    do(desk, "Compensate")
    until(lambda: status_of("held") == "compensated")

    assert web_server.sent_to("/refunds")[-1].json["result"] == {"id": "ch_9"}
    assert keys("/charges") == ["replayed", "refunded", "lost", "held"]
    assert keys("/refunds") == ["refunded", "held"]
    assert subjects() == ["notify replayed", "notify lost", "survey lost"]
    assert AuditEntry.objects.filter(actor="ana", reason="Checked").count() == 7


def test_an_incident_from_its_cause_to_an_empty_inbox(desk, web_server, mail_server):
    mail_server.script("run-7@example.com", "550 5.1.1 No such user")
    mail_server.script("dot", DROP, *[f"451 4.3.0 Queue {n} is full" for n in range(39)])
    for number in range(40):
        renew(f"run-{number}")
    until(lambda: Letter.objects.count() == 40)

    desk.goto("/dead-letters/")
    expect(desk.locator(".causes > li")).to_have_count(3)
    desk.get_by_role("link", name="Retries used up").click()
    desk.get_by_role("button", name="Claim").click()
    desk.get_by_role("button", name="Replay…").click()
    expect(desk.locator(".totals")).to_contain_text(re.compile(r"38 new mail calls\s+0 repeated"))
    desk.get_by_label("Reason").fill("The provider says that it is back")
    desk.get_by_role("button", name="Replay 38 letters").click()

    # It is not back yet: one letter finds that out.
    expect(desk.get_by_text("It halted by itself")).to_be_visible()
    assert len(mail_server.messages) == 1
    desk.get_by_label("Reason").fill("Now it is")
    desk.get_by_role("button", name="Resume").click()
    expect(desk.locator("#progress")).to_contain_text("37 of 38 succeeded")

    # What is left: the trial, the doubt, and an address to correct.
    open_letter(desk, "run-7")
    desk.get_by_text("Edit the payload of notify").click()
    payload = desk.get_by_label("Payload")
    payload.fill(payload.input_value().replace("run-7@", "seven@"))
    expect(desk.locator(".diff")).to_contain_text("seven@example.com")
    do(desk, "Replay", "Replay with the edit")
    for _ in range(2):  # each action opens the next letter
        if desk.get_by_label("Yes, the provider has it").count():
            desk.get_by_label("Yes, the provider has it").check()
            do(desk, "Resolve")
        else:
            do(desk, "Replay")
    expect(desk.get_by_text("All clear")).to_be_visible()

    until(lambda: Run.objects.filter(status="succeeded").count() == 40)
    assert len({message["Subject"] for message in mail_server.messages}) == 40
    assert (len(mail_server.messages), len(web_server.requests)) == (40, 40)

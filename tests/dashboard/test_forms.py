"""What every form survives on the server. tests/browser/test_forms.py has the browser's half."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.test import Client

from dashboard.access import accounts
from dashboard.models import Schedule, Token, User
from dashboard.notices import outbox
from deadletters import providers
from deadletters.models import AuditEntry, Note
from evidence import Rejected
from evidence.access import Actor
from tests.dashboard.test_access import actions
from tests.support import BEN, PASSWORD, act, letter_of, plan_of, resolve, text
from tests.world import LOST

SHOWN_ONCE = {"csrfmiddlewaretoken": "of one showing of the page", "reason": "checked"}
BROWSER = {"Accept": "text/html"}


@pytest.fixture
def letter(world):
    return world.fail("r", "charge", "mail", how=Rejected("no"))


def entries(action):
    return AuditEntry.objects.filter(action=action).count()


def test_a_form_that_is_sent_twice_acts_once_and_says_so_once(letter, signed_in):
    client = signed_in()
    address = letter.get_absolute_url()
    batch = client.post(
        "/batches/preview/", {"action": "discard", "of": "selected", "ids": letter.pk}
    ).url
    for action, path, fields in [
        ("letter.note", f"{address}work/", {"do": "note", "text": "Hello"}),
        ("batch.start", f"{batch}control/", {"do": "confirm"}),
        ("batch.pause", f"{batch}control/", {"do": "pause"}),
        ("provider.pause", "/providers/mail/pause/", {}),
        ("letter.replay", f"{address}replay/", {"version": letter.version}),
    ]:
        first, second = (client.post(path, SHOWN_ONCE | fields) for _ in range(2))
        assert (second.status_code, second.url, entries(action)) == (302, first.url, 1), action
    page = client.get(second.url).text
    assert page.count(f'<a href="{address}">r</a> is being replayed') == 1


def test_an_approval_and_send_one_now_act_once_too(world, signed_in, mail_server):
    mail = f'mail = {{ url = "{mail_server.url}", sender = "nixie@example.com" }}'
    world.setup(f"{mail}\nalerts.mail_to = ['a@example.com']\napprovals.larger_than = 0")
    world.fail("r", "mail", how=Rejected("no"))
    request = act("replay", "r", actor=Actor("ben", "operator", "page", 0))
    schedule = Schedule.objects.create(name="Night", recipients="a@example.com")
    client = signed_in()
    for path, fields in [
        (f"{request.get_absolute_url()}control/", {"do": "approve"}),
        (f"{schedule.get_absolute_url()}send/", {}),
        ("/alerts/test/", {}),
    ]:
        first, second = (client.post(path, SHOWN_ONCE | fields) for _ in range(2))
        assert (second.status_code, second.url) == (302, first.url), path
    outbox.send_due()
    assert (entries("batch.approve"), len(mail_server.messages)) == (1, 2)


def test_the_second_of_two_at_once_waits_for_the_answer_to_the_first(letter, signed_in):
    together = threading.Barrier(4)

    def send(client):
        together.wait()
        try:
            form = SHOWN_ONCE | {"do": "note", "text": "Hello"}
            return client.post(f"{letter.get_absolute_url()}work/", form).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(send, [signed_in() for _ in range(4)])) == {302}
    assert Note.objects.count() == 1


def test_the_same_form_acts_again_from_a_new_page_or_after_another(letter, signed_in):
    client = signed_in()
    for switch in ("pause", "resume", "pause"):
        client.post(f"/providers/mail/{switch}/", SHOWN_ONCE)
    providers.resume("mail", actor=BEN, reason="back")
    client.post("/providers/mail/pause/", SHOWN_ONCE | {"csrfmiddlewaretoken": "another"})
    assert entries("provider.pause") == 3


def test_a_refusal_is_shown_on_the_forms_own_page_and_names_who_came_first(letter, signed_in):
    providers.pause("mail", actor=BEN, reason="maintenance")
    answer = signed_in().post("/providers/mail/pause/", SHOWN_ONCE)
    page = text(answer)
    assert answer.status_code == 409 and "Providers" in page and "Resume" in page
    assert "Nothing was done. mail is already paused. ben paused it" in page


@pytest.mark.parametrize(
    ("referrer", "shows"),
    [
        ("http://testserver/dead-letters/?q=nobody", "No letter matches"),
        ("http://testserver/dead-letters/0/", "Batches and approvals"),
        ("http://elsewhere.invalid/dead-letters/", "Batches and approvals"),
    ],
)
def test_that_page_is_the_one_that_the_browser_names_if_there_is_one(
    letter, signed_in, referrer, shows
):
    form = {"action": "replay", "of": "selected"}
    page = text(signed_in().post("/batches/preview/", form, headers={"Referer": referrer}))
    assert "No letter matches." in page and shows in page


def test_after_an_ended_session_the_sign_in_leads_back_to_a_page(letter, account):
    account()
    for action in [*actions(letter)[:10], "/providers/mail/pause/", "/rules/new/"]:
        client = Client(headers=BROWSER)
        sign_in = client.post(action, SHOWN_ONCE, follow=True)
        form = {"username": "ana", "password": PASSWORD, "next": sign_in.context["next"]}
        back = client.post("/accounts/login/", form, follow=True)
        assert back.status_code == 200, action
        assert "Nothing was done. Your sign-in had ended" in text(back), action
    assert Client().post("/accounts/logout/").url == "/accounts/login/"


def test_there_is_no_row_zero(db, signed_in):
    for path in ("/rules/0/", "/reports/schedules/0/", "/reports/schedules/0/preview/"):
        assert signed_in().get(path).status_code == 404, path


def test_the_admin_says_beside_the_field_why_it_makes_no_token(signed_in, account):
    admin = signed_in("root", "admin")
    form = {"name": "ci", "role": "operator"}
    admin.post("/admin/dashboard/token/add/", form)
    assert "name is in use" in admin.post("/admin/dashboard/token/add/", form).text
    viewers = {"name": "other", "role": "agent", "user": account("vi", "viewer").pk}
    refused = admin.post("/admin/dashboard/token/add/", viewers)
    assert "can only be a viewer" in refused.text and 'value="other"' in refused.text
    assert Token.objects.count() == 1


def test_demoting_a_user_only_takes_rights_from_their_tokens(letter, api):
    agent, operator = api("agent", "ana"), api("operator", "ana")
    ana = User.objects.get(username="ana")
    ana.role = "viewer"
    accounts.save_user(actor=accounts.COMMAND_LINE, user=ana)

    def may(token):
        answers = [
            token.get("/runs/r"),
            token.get("/dead-letters"),
            token.post("/dead-letters", {"taskId": "t"}),
        ]
        return [answer.status_code for answer in answers]

    assert (may(agent), may(operator)) == ([200, 403, 403], [200, 200, 403])


def test_what_a_verdicts_form_hides_after_no_cannot_block_it(world, signed_in):
    letter = world.fail("r", "charge", how=LOST)
    form = {"outcome": "rejected", "result": "{half", "reason": "not in their console"}
    assert signed_in().post(f"{letter.get_absolute_url()}resolve/", form).status_code == 302
    assert not letter_of("r").doubt


def test_an_edit_needs_no_new_plan_unless_it_changes_what_the_steps_do(world, signed_in):
    world.setup(pay={"max_attempts": 1})
    world.fail("plain", "mail", how=Rejected("no"))
    world.fail("risky", "pay", how=LOST)
    resolve("risky", "rejected")
    for run_id, status in [("plain", 302), ("risky", 409)]:
        shown = plan_of(run_id)
        form = {"plan_hash": shown.hash, "steps_hash": shown.steps_hash, "payload": '{"n": 2}'}
        address = f"{shown.letter.get_absolute_url()}replay/"
        assert signed_in().post(address, form | {"reason": "mended"}).status_code == status


@pytest.mark.parametrize(
    ("reason", "sentence"),
    [
        (" ", "Nothing was done. Say why, for whoever reads the record later."),
        ("x" * 2001, "Nothing was done. The reason is longer than 2,000 characters."),
    ],
    ids=["blank", "long"],
)
def test_a_refusal_reads_as_a_sentence(letter, signed_in, reason, sentence):
    browser = signed_in()
    for path in (f"{letter.get_absolute_url()}discard/", "/providers/mail/pause/"):
        assert sentence in text(browser.post(path, {"reason": reason}))

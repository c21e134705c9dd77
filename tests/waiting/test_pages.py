"""What an operator sees of approvals, waits, cancels and paused workflows."""

import html
import io
import re

import pytest

from dashboard.views import approvals as approval_pages
from dashboard.views import navigation
from deadletters import cancellations
from deadletters.batches import controls, previews, waves
from deadletters.models import AuditEntry, Letter
from deadletters.plans import Options
from evidence import Refused, Rejected
from evidence.models import Approval
from tests.guard.agent import Agent
from tests.support import ANA, act, drain, letter_of, plan_of, text
from tests.waiting.helpers import (
    LARGE,
    approve,
    asked,
    cancel,
    decline,
    let_the_deadlines_pass,
    replay,
    shown,
    start,
)


@pytest.fixture
def browser(world, signed_in):
    world.setup(charge=LARGE | {"approve_within": 3600})
    return signed_in()


def refund(run, _):
    run.step("reserve", "reserve", {"seat": 4})
    payload = {"cents": 25_000, "password": "hunter2-hunter2"}
    run.step("charge", "charge", payload, intent="Bill the year", rationale="They asked <b>")


def nap(run, _):
    run.sleep("nap", 86400)
    run.step("mail", "mail", {})


def read(browser, path, **query):
    response = browser.get(path, query or None)
    assert response.status_code == 200
    return html.unescape(text(response))


def answer(browser, run_id="r", **fields):
    response = browser.post(f"/approvals/{asked(run_id).pk}/answer/", fields, follow=True)
    drain()
    return response


def test_an_approval_shows_the_call_its_reasons_and_the_customers_past(world, browser):
    world.start("earlier", "charge", subject="ana@example.com")
    start(refund, subject="ana@example.com")
    approve("earlier")
    page = read(browser, asked().get_absolute_url())
    for words in ["cents 25000", "Bill the year", "They asked <b>", "seat 4", "earlier › charge"]:
        assert words in page
    assert "the answer is no" in page
    assert "This customer has 1 other charge call" in page
    assert "hunter2" not in page + read(browser, "/approvals/")
    assert "1 To approve" in read(browser, "/")
    assert "Approvals 1" in read(browser, "/runs/")
    assert "charge Waiting" in read(browser, "/search/", q="ana@example.com")


def test_an_untouched_payload_is_no_edit_and_an_edit_keeps_its_secret(world, browser):
    for run_id, cents in [("same", 25_000), ("edited", 100)]:
        start(refund, run_id)
        payload = f'{{\r\n"cents": {cents}, "password": "[masked]"}}'
        answer(browser, run_id, do="approve", payload=payload)
    assert world.effects("charge") == [
        {"cents": cents, "password": "hunter2-hunter2"} for cents in (25_000, 100)
    ]
    assert [approval.edited for approval in Approval.objects.all()] == [False, True]
    assert "Approved by ana with an edit" in read(browser, "/runs/edited/")
    assert "ana gave approval" in read(browser, "/audit/", action="approval.")


@pytest.mark.parametrize(
    "fields",
    [
        {"do": "approve", "payload": " "},
        {"do": "approve", "payload": "null"},
        {"do": "approve", "payload": "{"},
        {"do": "approve", "payload": "[]"},
        {"do": "decline", "reason": " "},
        {"reason": "no button was pressed"},
    ],
)
def test_a_bad_answer_changes_nothing(browser, fields):
    start(refund)
    response = answer(browser, **fields)
    assert (response.status_code, shown()) == (422, "waiting")
    assert "Nothing was done" in text(response)


def test_a_viewer_answers_and_cancels_nothing(browser, signed_in):
    start(refund)
    viewer = signed_in("vi", "viewer")
    assert "may look but not act" in read(viewer, asked().get_absolute_url())
    fields = {"do": "approve", "reason": "x", "ids": asked().pk, "runs": asked().step.run_id}
    for path in [f"/approvals/{asked().pk}/answer/", "/approvals/answer/", "/cancel/confirm/"]:
        assert viewer.post(path, fields | {"workflow": "flow"}).status_code == 403
    assert shown() == "waiting"


def test_several_are_answered_at_once_though_one_was_answered_before(browser):
    for run_id in "abc":
        start(refund, run_id)
    ticked = {"do": "approve", "ids": [asked("a").pk, asked("b").pk]}
    decline("a")
    page = text(browser.post("/approvals/answer/", ticked, follow=True))
    drain()
    assert "Approved: 1 of 2" in page
    assert "ana declined it" in page
    assert [shown(run_id) for run_id in "abc"] == ["dead", "succeeded", "waiting"]
    assert browser.post("/approvals/answer/", ticked).status_code == 409


def test_a_long_queue_is_paged_and_not_counted_to_its_end(browser, monkeypatch):
    monkeypatch.setattr(navigation, "MOST_APPROVALS", 2)
    monkeypatch.setattr(approval_pages, "PAGE_SIZE", 2)
    for run_id in ("first", "second", "third"):
        start(refund, run_id)
    page = browser.get("/approvals/")
    assert "Approvals 2+" in text(page)
    assert "third" not in text(page)
    assert "third" in read(browser, "/approvals/", after=re.search(r"after=(\d+)", page.text)[1])


def test_a_request_for_a_second_operator_is_among_the_approvals(world, browser):
    world.setup("approvals = { sensitive = true }", mail={"sensitive": True})
    world.fail("r", "mail", how=Rejected("No."))
    act("replay", "r", reason="It is mended")
    page = read(browser, "/approvals/")
    assert "Replay 1 letter ana asks, because it touches the sensitive tool mail" in page
    assert "Approvals 1" in page


def test_the_list_of_runs_tells_waiting_from_running(world, browser):
    start(nap, "sleeper")
    world.start("busy", "mail")
    waiting = read(browser, "/runs/", status="waiting")
    assert "Running 1 Waiting 1" in waiting
    assert "sleeper Waiting flow · sleeps until" in waiting
    assert "busy" not in waiting
    assert "sleeper" not in read(browser, "/runs/", status="running")


def test_a_runs_page_has_its_waits_refusals_signals_and_result(world, browser, api):
    def flow(run, _):
        try:
            run.step("pay", "pay", {}, raise_refusal=True)
        except Refused:
            reply = run.wait_for("first", "reply")
        run.wait_for("second", "reply", timeout=60)
        return {"said": reply, "password": "hunter2-hunter2"}

    world.script("pay", Rejected("The card was declined.", code="card_declined"))
    start(flow)
    page = read(browser, "/runs/r/")
    assert "first waits for the signal “reply”" in page
    assert "The code was told card_declined , and went on" in page
    api("agent").post("/runs/r/signals", signal_id="m1", name="reply", data="Yes please")
    drain()
    let_the_deadlines_pass()
    drain()
    page = read(browser, "/runs/r/")
    for words in ["Got its signal", "Taken by first", "None had come by", '"said": "Yes please"']:
        assert words in page
    assert "hunter2" not in page
    assert "Cancel" not in page


def test_a_cancelled_run_with_a_call_in_flight_says_so_and_offers_no_going_on(browser, api):
    agent = Agent(api("agent"))
    agent.enter()
    agent.ask("credit")
    cancel()
    assert "r Cancelling" in read(browser, "/runs/r/")
    assert cancellations.matching({"status": "running"}).left_alone == {}
    agent.go_silent()
    page = browser.get(letter_of("r").get_absolute_url())
    assert 'name="provider_message_id"' in page.text  # an undo may need it
    assert "Let the run go on" not in text(page)


def test_a_cancel_takes_only_the_runs_that_its_preview_showed(world, browser):
    for run_id in "abc":
        start(refund, run_id)
    world.start("other", "mail")
    preview = browser.get("/cancel/", {"filter": "workflow=flow"})
    assert "3 of flow 3 had an effect already 0 with a call in flight" in text(preview)
    start(refund, "later")
    approve("c")
    frozen = {"runs": re.search(r'name="runs"\s+value="([^"]+)', preview.text)[1]}
    assert browser.post("/cancel/confirm/", frozen).status_code == 422
    page = text(browser.post("/cancel/confirm/", frozen | {"reason": "A bad prompt"}, follow=True))
    assert "Cancelled: 2 of 3" in page
    assert [shown(name) for name in ("a", "b", "later")] == ["dead", "dead", "waiting"]
    assert AuditEntry.objects.filter(action="run.cancel", reason="A bad prompt").count() == 2
    assert "ana cancelled run a" in read(browser, "/audit/", action="run.cancel")
    for bad in ("", "workflow=", "colour=red"):
        assert browser.get("/cancel/", {"filter": bad}).status_code == 422


def test_the_api_cancels_by_filter_or_by_ids_within_its_limit(world, api, monkeypatch):
    for run_id in "abcd":
        start(nap, run_id)
    operator = api()
    for bad in [{}, {"filter": {}}, {"filter": {"workflow": " "}}, {"run_ids": []}]:
        assert operator.post("/cancellations", {"reason": "x"} | bad).status_code == 422
    waiting = {"filter": {"status": "waiting"}}
    assert api("agent").post("/cancellations", waiting | {"reason": "x"}).status_code == 403
    monkeypatch.setattr(cancellations, "MAX_RUNS", 3)
    preview = operator.post("/cancellations/preview", waiting).json()
    assert (preview["run_ids"], preview["more"], shown("a")) == (list("abc"), True, "waiting")
    assert operator.post("/cancellations", waiting | {"reason": "x"}).json() == preview
    done = operator.post("/cancellations", run_ids=["a", "d", "z"], reason="x").json()
    assert (done["run_ids"], sorted(done["left_alone"])) == (["d"], ["a", "z"])


def test_a_paused_workflow_shows_where_a_paused_provider_does(world, browser):
    letter = world.fail("failed", "mail", how=Rejected("No."))
    switch = {"workflow": "shop", "reason": "A bad deploy"}
    assert (
        browser.post("/providers/pause-workflow/", switch | {"workflow": "shp"}).status_code == 404
    )
    browser.post("/providers/pause-workflow/", switch)
    batch = previews.preview("replay", Letter.objects.all(), actor=ANA, scope="", options=Options())
    for path in ("/", batch.get_absolute_url(), letter.get_absolute_url()):
        assert "workflow shop is paused" in read(browser, path)
    controls.confirm(batch.pk, actor=ANA, reason="Mended")
    waves.turn(batch.pk)
    drain()
    assert "waits for workflow shop, which is paused" in read(browser, batch.get_absolute_url())
    assert "shop Paused 1 run" in read(browser, "/providers/")
    browser.post("/providers/resume-workflow/", switch)
    assert "is paused" not in read(browser, "/").replace("shop is paused. Its steps wait", "")


@pytest.mark.parametrize(("flow", "suggested"), [(refund, "Compensate"), (nap, "Discard")])
def test_a_cancelled_letter_does_not_suggest_a_replay(browser, flow, suggested):
    start(flow)
    cancel()
    page = browser.get(letter_of("r").get_absolute_url()).text
    assert re.findall(r'class="action"\s+open>\s*<summary>(\w+)', page) == [suggested]


def test_a_plan_says_whether_approval_will_be_asked(world, browser):
    start(refund)
    decline()
    assert "Approval will be asked for 1 call" in read(browser, letter_of("r").get_absolute_url())
    assert plan_of("r", payload={"cents": 5}).will_ask == []
    replay()
    world.script("charge", Rejected("No."))
    approve()
    assert plan_of("r").will_ask == []
    assert [line.name for line in plan_of("r", from_step="reserve").will_ask] == ["charge"]


def test_a_batch_goes_on_past_runs_that_wait_and_does_not_call_them_succeeded(browser):
    for run_id in "ab":
        start(refund, run_id)
        decline(run_id)
    batch = previews.preview("replay", Letter.objects.all(), actor=ANA, scope="", options=Options())
    assert "2 of them will wait for approval" in read(browser, batch.get_absolute_url())
    controls.confirm(batch.pk, actor=ANA, reason="Look again", rate=1000)
    for _ in range(3):
        waves.turn(batch.pk)
        drain()
    approve("a")
    page = read(browser, batch.get_absolute_url())
    for words in ["Done", "0 of 2 succeeded, 2 reached a wait", "Its run is now succeeded"]:
        assert words in page


def test_the_admin_shows_approvals_and_which_runs_wait(browser, signed_in):
    start(refund)
    admin = signed_in("root", "admin")
    assert "icon-yes" in admin.get("/admin/evidence/run/").text
    assert "Pending" in read(admin, f"/admin/evidence/approval/{asked().pk}/change/")
    assert "0 signals" in read(admin, "/admin/evidence/signal/")


def test_cancelled_and_declined_letters_come_back_from_an_export(browser):
    start(refund, "declined")
    decline("declined")
    start(nap, "cancelled")
    cancel("cancelled")
    exported = b"".join(browser.get("/dead-letters/export.jsonl").streaming_content)
    file = io.BytesIO(re.sub(rb'("taskId": ?")', rb"\1copy-", exported))
    file.name = "letters.jsonl"
    list(browser.post("/dead-letters/import/", {"file": file}).streaming_content)
    for reason, effects in [("declined", 1), ("cancelled", 0)]:
        copy = letter_of(f"copy-{reason}")
        assert (copy.reason, copy.effects) == (reason, effects)
        assert "Why it stopped" in read(browser, copy.get_absolute_url())


def test_a_cancelled_run_reads_cancelled_until_it_fails_by_itself(world, browser):
    world.start("r", "mail")
    cancellations.cancel("r", actor=ANA, reason="not wanted")
    for path in ("/runs/", "/runs/r/"):
        response = browser.get(path)
        page = text(response)
        assert "r Cancelled" in page and "Dead" not in page
        assert ">Stopped</span>" not in response.text  # as a badge; a tab has that word too
    world.script("mail", Rejected("no"))
    act("replay", "r")
    drain()
    for path in ("/runs/", "/runs/r/"):
        assert "r Stopped" in text(browser.get(path))

import csv
import gzip
import io
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.html import strip_tags

from dashboard.views import plotly
from deadletters.models import Letter
from evidence import Rejected, Retryable, start_run
from evidence.models import Step
from tests.support import BEN, act, drain, letter_of, resolve, status_of, text
from tests.world import LOST

NO = Rejected("no")


def download(client, path, **query):
    return b"".join(client.get(path, query).streaming_content).decode("utf-8-sig")


def mail(run_id, payload, **options):
    start_run(
        run_id, "shop", steps=[{"step_id": "m", "tool": "mail", "payload": payload}], **options
    )


def test_a_letter_shows_the_whole_sequence(world, signed_in):
    decision = {"prompt_version": "v7", "rationale": "The plan lapsed."}
    steps = [
        {"step_id": "pay", "tool": "charge", "payload": {"cents": 1200}, "decision": decision},
        {"step_id": "tell", "tool": "mail", "payload": {}, "intent": "Confirm the renewal"},
    ]
    world.script("mail", Retryable("greylisted"), LOST)
    start_run("r", "shop", steps=steps)
    drain()
    page = text(signed_in().get(letter_of("r").get_absolute_url()))
    for shown in (
        "Outcome unknown: tell",
        "pay cents 1200 Done tell mail In doubt",
        "prompt v7",
        "The plan lapsed.",
        "Confirm the renewal",
        "greylisted",
        "Attempt 2: unknown",
        "Idempotency key r:tell",
        "Replay A step may or may not have happened",
    ):
        assert shown in page


def test_acting_from_a_stale_tab_is_a_visible_conflict(world, signed_in):
    letter = world.fail("r", "charge", "mail", how=NO)
    act("discard", "r", actor=BEN, reason="a test order")
    form = {"reason": "go", "version": letter.version}
    response = signed_in().post(f"{letter.get_absolute_url()}replay/", form)
    assert response.status_code == 409
    assert re.search("Nothing was done.*ben discarded it.*a test order", text(response))
    assert status_of("r") == "discarded"


def test_a_refused_form_keeps_what_was_typed(world, signed_in):
    letter = world.fail("r", "mail", how=NO)
    form = {"reason": "my long reason", "payload": '{"for": "half typed'}
    response = signed_in().post(f"{letter.get_absolute_url()}replay/", form)
    assert response.status_code == 422 and "not valid JSON" in response.text
    assert "my long reason" in response.text and "half typed" in response.text


def test_after_an_action_the_next_letter_of_the_same_list_opens(world, signed_in):
    first, _, last = (world.fail(name, "mail", how=NO) for name in ("vip1", "other", "vip2"))
    client, form = signed_in(), {"reason": "x"}
    response = client.post(f"{last.get_absolute_url()}discard/?list=q%3Dvip", form)
    assert response.url.startswith(first.get_absolute_url())
    response = client.post(f"{first.get_absolute_url()}discard/?list=q%3Dvip", form)
    assert response.url == "/dead-letters/"


def test_the_three_kinds_of_empty_list_differ(world, signed_in):
    client = signed_in()
    assert "No run has arrived yet" in client.get("/dead-letters/").text
    world.start("r", "mail")
    assert "All clear" in client.get("/dead-letters/").text
    assert "No letter matches" in client.get("/dead-letters/?q=x").text
    bad = client.get("/dead-letters/?stauts=replayed")
    assert bad.status_code == 422 and "stauts: is no filter" in bad.text
    assert "No worker is running" in client.get("/").text


def test_lists_page_by_key_with_fixed_queries_and_no_payloads(world, signed_in):
    world.down["mail"] = NO
    client, queries = signed_in(), []
    for first, last in ((0, 2), (2, 60)):
        for number in range(first, last):
            world.start(f"r{number}", "mail")
        drain()
        with CaptureQueriesContext(connection) as seen:
            for path in ("/", "/dead-letters/", "/runs/", "/audit/"):
                client.get(path)
        queries.append(len(seen))
        assert not [q for q in seen if re.search(r'"(payload|input|result)"', q["sql"])]
    assert queries[0] == queries[1]
    older = re.search(r'rel="next" href="(.*?)"', client.get("/dead-letters/?tool=mail").text)[1]
    assert client.get("/dead-letters/" + older.replace("&amp;", "&")).text.count("data-row") == 10


def test_odd_text_stays_text_on_every_page(world, signed_in):
    odd = "<script>alert(1)</script>\x00\ud800"
    world.script("charge", lambda: {odd: odd})
    steps = [
        {"step_id": "a", "tool": "charge", "payload": {}, "intent": odd[:-1]},
        {"step_id": "b", "tool": "mail", "payload": {odd: odd, "to": f"{odd}@x"}},
    ]
    start_run("r", odd[:-2], steps=steps, subject=odd[:-2])
    drain()
    letter, client = letter_of("r"), signed_in("root", "admin")
    client.post(f"{letter.get_absolute_url()}work/", {"do": "note", "text": odd[:-1]})
    paths = ["/", "/dead-letters/", "/runs/", "/runs/r/", "/search/?q=r", "/audit/"]
    paths += [letter.cause.get_absolute_url(), f"/admin/evidence/step/{letter.step_id}/change/"]
    paths += [
        f"{path}?q=%00%ED%A0%80<script>"
        for path in ("/dead-letters/", "/runs/", "/search/", "/audit/")
    ]
    for path in [*paths, letter.get_absolute_url()]:
        response = client.get(path)
        assert response.status_code == 200 and "<script>" not in response.text, path
    assert "\\u0000\\ud800" in response.text
    for path in (
        "/runs/%00/",
        "/admin/evidence/run/?q=%00",
        "/dead-letters/?%00=1",
        "/causes/" + "9" * 30 + "/",
    ):
        assert client.get(path).status_code < 500, path
    assert client.post("/providers/%00/pause/", {"reason": "x"}).status_code == 404


def test_a_huge_result_and_a_long_run_get_bounded_previews(world, signed_in):
    world.script("draft", lambda: {"text": "x" * 5 * 2**20})
    big = world.fail("big", "draft", "mail", how=NO)
    steps = [{"step_id": f"s{n}", "tool": "charge", "payload": {"n": n}} for n in range(2000)]
    run = start_run("long", "shop", steps=steps)
    run.steps.filter(position__lt=1999).update(status="accepted", closed_at=timezone.now())
    world.script("charge", NO)
    drain()
    client = signed_in()
    preview = f"/runs/big/steps/{Step.objects.get(step_id='draft').pk}/"
    for path in (
        big.get_absolute_url(),
        preview,
        "/runs/long/",
        letter_of("long").get_absolute_url(),
    ):
        response = client.get(path)
        assert response.status_code == 200 and len(response.content) < 150_000, path
    assert "s1999" in response.text and "1,960 earlier steps" in response.text
    assert "cut short" in client.get(preview).text


def test_a_secret_is_shown_nowhere(world, signed_in, api, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk_live_configured")
    world.setup('secret_env = ["SHOP_KEY"]')
    payload = {
        "headers": {"X-Api-Key": "nested-s3cret"},
        "url": "https://u:url-s3cret@example.com/?access_token=query-s3cret",
        "note": "sk_live_configured",
    }
    world.script("mail", RuntimeError(f"{payload} was refused; is nested-s3cret right?"))
    mail("r", payload)
    drain()
    letter, client = letter_of("r"), signed_in("root", "admin")
    paths = ["/", "/dead-letters/", "/runs/r/", "/search/?q=r", letter.get_absolute_url()]
    shown = [
        client.get(path).text for path in [*paths, f"/admin/evidence/step/{letter.step_id}/change/"]
    ]
    act("discard", "r", reason="leaked sk_live_configured")
    shown += [
        client.get("/audit/").text,
        api().get("/runs/r").text,
        api().get("/dead-letters").text,
    ]
    shown += [
        download(client, f"/{w}/export.{f}")
        for w in ("dead-letters", "audit")
        for f in ("csv", "jsonl")
    ]
    assert "[masked]" in shown[4]
    assert not [page for page in shown if "s3cret" in page or "sk_live" in page]


@pytest.mark.parametrize(
    ("zone", "moments", "day", "shown"),
    [
        ("Asia/Shanghai", ["2026-10-30T16:30"], "2026-10-31", ["31 Oct 00:30:00 CST"]),
        (
            "Europe/Madrid",
            ["2026-10-25T00:30", "2026-10-25T01:30"],
            "2026-10-25",
            ["25 Oct 02:30:00 CEST", "25 Oct 02:30:00 CET"],
        ),
    ],
)
@time_machine.travel(datetime(2026, 11, 1, tzinfo=UTC))
def test_times_are_shown_and_filtered_in_the_viewers_zone(
    world, signed_in, zone, moments, day, shown
):
    for number, moment in enumerate(moments):
        letter = world.fail(f"r{number}", "mail", how=NO)
        Letter.objects.filter(pk=letter.pk).update(created_at=f"{moment}Z")
    client = signed_in()
    client.cookies["tz"] = zone
    page = client.get("/dead-letters/", {"since": day, "until": day}).text
    assert all(time in page for time in shown)
    before = datetime.fromisoformat(day).date() - timedelta(days=1)
    assert "No letter matches" in client.get("/dead-letters/", {"until": before}).text


def test_an_export_follows_the_filter_and_is_safe_in_a_spreadsheet(world, signed_in):
    world.down["mail"] = Rejected("=HYPERLINK(1)")
    for number in range(205):
        mail(f"r{number}", {"id": 9007199254740993}, subject="@Zoë")
    mail("other", {})
    drain()
    client = signed_in("vi", "viewer")
    rows = list(csv.DictReader(io.StringIO(download(client, "/dead-letters/export.csv", q="@Zoë"))))
    assert len({row["run_id"] for row in rows}) == len(rows) == 205
    assert (rows[0]["error_message"], rows[0]["subject"]) == ("'=HYPERLINK(1)", "'@Zoë")
    record = json.loads(download(client, "/dead-letters/export.jsonl", run_id="r0"))
    assert record["originalPayload"]["steps"][0]["payload"] == {"id": 9007199254740993}
    assert "9007199254740993" in client.get(letter_of("r0").get_absolute_url()).text
    assert client.get("/dead-letters/export.csv?nope=1").status_code == 422


def test_search_shows_every_effect_that_a_customer_got(world, signed_in):
    to = {"to": ["Ana <Ana@Example.com>"]}
    steps = [{"step_id": name, "tool": name, "payload": to} for name in ("charge", "mail", "pay")]
    world.script("pay", NO)
    start_run("one", "shop", steps=steps, subject="cus_1")
    drain()
    act("compensate", "one")
    world.script("mail", LOST)
    mail("two", to)
    mail("else", {"to": "ben@example.com"})
    drain()
    client = signed_in()
    page = text(client.get("/search/", {"q": " ana@example.COM "}))
    for shown in ("charge Undone", "mail Done, cannot be undone", "mail In doubt", "refund Done"):
        assert shown in page
    assert "else" not in page
    for term in ("cus_1", "one", "one:mail", "charge_1"):
        assert "charge Undone" in text(client.get("/search/", {"q": term}))


def test_plotly_comes_only_with_a_chart_and_is_compressed_and_cached(world, signed_in):
    world.start("r", "mail")
    client = signed_in()
    assert plotly.PATH in client.get("/measures/").text
    assert "plotly" not in client.get("/dead-letters/").text
    packed = client.get(f"/{plotly.PATH}", headers={"Accept-Encoding": "gzip"})
    assert "immutable" in packed["Cache-Control"]
    assert gzip.decompress(packed.content) == client.get(f"/{plotly.PATH}").content


def test_no_page_has_a_space_before_punctuation(world, signed_in):
    """A line break in a template shows as a space."""
    letter = world.fail("r", "charge", "mail", how=LOST)
    paths = ["/", "/dead-letters/", "/causes/", "/runs/", "/providers/", "/alerts/", "/audit/"]
    paths += ["/search/?q=r", "/reports/last-day/"]
    paths += [subject.get_absolute_url() for subject in (letter, letter.run, letter.cause)]
    client = signed_in()
    for path in paths:
        response = client.get(path)
        assert response.status_code == 200
        prose = strip_tags(re.sub(r"(?s)<(pre|textarea)\b.*?</\1>", "", response.text))
        assert re.findall(r"\S+\s+[.,;:)](?=\s)", prose) == [], path


@pytest.mark.parametrize(
    ("outcome", "result", "words"),
    [("accepted", {}, "happened"), ("rejected", None, "did not happen")],
)
def test_a_letter_says_how_its_doubt_was_settled(world, signed_in, outcome, result, words):
    address = world.fail("r", "charge", "mail", how=LOST).get_absolute_url()
    assert "Settled since" not in signed_in().get(address).text
    resolve("r", outcome, then="hold", result=result)
    assert f"Settled since: mail {words}." in strip_tags(signed_in().get(address).text)

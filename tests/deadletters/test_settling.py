"""Doubt is settled in bulk, by the provider's own list."""

import io
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from deadletters import audit
from deadletters.batches import controls, listings, previews, settling, waves
from deadletters.models import AuditEntry, Batch, Letter
from evidence import Rejected, Unknown, start_run
from evidence.errors import Invalid
from evidence.models import Step
from tests.deadletters.test_batches import start, work
from tests.servers import DROP
from tests.support import ANA, BEN, act, drain, held, letter_of, resolve, status_of, step_of, text
from tests.world import LOST

EXPORT = """\
id,Created,Amount,Status,Idempotency key
ch_0,2026-10-30 16:30:00,"1,200.00",succeeded,r0:charge
ch_1,2026-10-30 16:31:00,49.00,Paid,r1:charge
ch_9,2026-10-30 16:32:00,49.00,succeeded,r22:charge
"""


def lose(world, run_id, *tools, how=LOST):
    """A run whose first step is in doubt."""
    world.script(tools[0], how)
    world.start(run_id, *tools)
    drain()


@pytest.fixture
def outage(world):
    """Two charges were made, and a third never arrived. All are in doubt."""
    for run_id, how in [("r0", LOST), ("r1", LOST), ("r2", Unknown("No reply."))]:
        lose(world, run_id, "charge", "mail", how=how)


def preview(listed, **said):
    letters, scope = previews.by_filter({})
    evidence = settling.Evidence(listings.from_text(listed), **said)
    return previews.preview_verdicts(letters, evidence, actor=ANA, scope=scope)


def confirm(batch):
    return controls.confirm(batch.pk, actor=ANA, reason="their export", rate=1000)


def test_listed_steps_happened_and_the_others_stay_in_doubt(world, outage):
    batch = preview(EXPORT)
    assert (batch.totals["happened"], batch.totals["calls"]) == (2, {"mail": 2})
    assert held(batch) == {"as the list does not name it": 1}
    assert Letter.objects.filter(doubt=True).count() == 3

    assert work(confirm(batch)) == {"succeeded": 2, "held": 1}
    assert [status_of(f"r{n}") for n in range(3)] == ["succeeded", "succeeded", "dead"]
    assert (step_of("r1", "charge").result, letter_of("r2").doubt) == ({"id": "ch_1"}, True)
    verdicts = AuditEntry.objects.filter(action="letter.resolve", actor="ana", via=str(batch))
    assert (verdicts.count(), audit.verify().problem) == (2, "")


def test_a_complete_list_settles_all_and_everyone_is_charged_once(world, outage):
    assert work(confirm(preview(EXPORT, complete=True))) == {"succeeded": 3}
    assert letter_of("r2").pending and len(world.effects("charge")) == 2
    work(start())
    for tool in ("charge", "mail"):
        assert world.effects(tool) == [{"for": f"r{n}"} for n in range(3)]


def test_held_runs_can_be_refunded_by_the_listed_ids(world, outage):
    work(confirm(preview(EXPORT, then="hold")))
    work(start("compensate"))
    assert [refund["result"]["id"] for refund in world.effects("refund")] == ["ch_0", "ch_1"]
    assert not world.effects("mail")


def test_a_listed_id_stands_where_the_providers_own_answer_has_it(db, configure, web_server):
    tool = f'kind = "http", url = "{web_server.url}"'
    charge = f'{tool}, id_field = "charge.id", compensate_with = "refund"'
    configure(f"tools = {{ refund = {{ {tool} }}, charge = {{ {charge} }} }}")
    web_server.script(DROP)
    start_run("r0", "shop", steps=[{"step_id": "charge", "tool": "charge", "payload": {}}])
    drain()
    work(confirm(preview(EXPORT, then="hold")))
    act("compensate", "r0"), drain()
    assert web_server.requests[-1].json["result"] == {"charge": {"id": "ch_0"}}


def test_runs_go_on_in_waves_that_halt(world, outage):
    world.down["mail"] = Rejected("down")
    batch = confirm(preview(EXPORT))
    assert (work(batch), batch.status) == ({"failed": 1, "waiting": 1, "held": 1}, "halted")


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        ("ch_0,failed,r0:charge", "as its status in the list is “failed”"),
        ("ch_0,,r0:charge", "as its status in the list is “blank”"),
        ("ch_0,paid,r0:charge\nch_5,paid,r0:charge", "as the list has it under two ids"),
        (",paid,r0:charge", "as its tool needs more of the provider's answer than the list has"),
        ("ch_0,paid,R0:CHARGE", "by a sign that it did happen"),
    ],
)
def test_an_unclear_row_settles_nothing_either_way(world, rows, why):
    lose(world, "r0", "charge")
    assert held(preview(f"id,status,key\n{rows}", complete=True)) == {why: 1}


def test_one_providers_silence_says_nothing_of_anothers_steps(world, outage, api):
    lose(world, "mailed", "mail")
    api().post("/dead-letters", {"taskId": "t", "executionTrace": {"unknownSteps": ["charge"]}})
    with pytest.raises(Invalid, match="whose list this is: charge, mail"):
        preview(EXPORT, complete=True)
    work(confirm(preview(EXPORT, complete=True, provider="charge")))
    assert letter_of("mailed").doubt and letter_of("t").doubt


def test_a_step_that_a_silent_worker_could_still_send_is_not_called_absent(outage):
    Step.objects.update(live_until=timezone.now() + timedelta(minutes=1))
    assert held(preview(EXPORT, complete=True)) == {
        "as a call that has not ended could still send it": 1
    }


def test_what_changed_since_the_preview_and_an_id_used_twice_are_skipped(world, outage):
    batch = preview("id,key\nch_0,r0:charge\nch_1,r1:charge\nch_1,r2:charge")
    resolve("r0", "rejected", actor=BEN)
    assert work(confirm(batch)) == {"succeeded": 1, "skipped": 2}
    assert not step_of("r0", "charge").accepted and letter_of("r2").doubt


@pytest.mark.parametrize("sensitive", ["charge", "mail"])
def test_approvals_apply(world, outage, sensitive):
    world.setup("[approvals]\nsensitive = true", **{sensitive: {"sensitive": True}})
    batch = confirm(preview(EXPORT))
    assert (batch.status, waves.turn(batch.pk)) == ("awaiting_approval", 0)
    controls.approve(batch.pk, actor=BEN, reason="seen")
    assert work(batch) == {"succeeded": 2, "held": 1}
    assert len(world.effects("mail")) == 2


def test_a_repeats_key_is_not_its_first_calls(world):
    world.fail("r", "charge", how=Rejected("no"))
    world.script("charge", LOST)
    act("replay", "r", payload={"cents": 1})
    drain()
    assert preview("id,key\nch_0,r:charge").totals["letters"] == 0
    assert preview("id,key\nch_0,r:charge:2").totals["letters"] == 1


def test_the_api_and_the_page_do_the_same(outage, api, signed_in):
    body = {"action": "resolve", "filter": {"tool": "charge"}, "list": EXPORT, "absent": "rejected"}
    made = api().post("/batches", body).json()
    assert (made["totals"]["happened"], made["totals"]["did_not_happen"]) == (2, 1)
    assert api().post("/batches", body | {"list": " "}).json()["field"] == "list"

    client = signed_in()
    ticked = {"action": "resolve", "of": "selected", "ids": letter_of("r2").pk}
    address = client.post("/batches/preview/", ticked).url
    file = SimpleUploadedFile("export.csv", EXPORT.encode())
    form = {"file": file, "complete": "on", "then": "continue"}
    page = text(client.post(address, form, follow=True))
    assert "Step charge did not happen" in page and "shows none of these steps as done" in page
    assert signed_in("vi", "viewer").post(address, {"list": EXPORT}).status_code == 403
    assert Batch.objects.count() == 2


REFERENCE = "12-0123456789abcdef01234567"
SAVED = {
    "semicolons": EXPORT.replace(",", ";").encode(),
    "tabs": EXPORT.replace(",", "\t").encode(),
    "mark and CRLF": EXPORT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": EXPORT.replace("\n", "\r").encode(),
    "title": f"Zahlungen für Oktober\n\n{EXPORT}".encode("cp1252"),
    "padded": EXPORT.replace(",", ", ").encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_an_export_as_people_save_it_reads_the_same(content):
    [row] = listings.from_file(io.BytesIO(content)).rows_with(["r0:charge", "r2:charge"])
    assert (row.first_of(["id"]), row.objection) == ("ch_0", "")


@pytest.mark.parametrize(
    "listed",
    [
        "r0:mail",
        f"<{REFERENCE}@example.com>",
        f"Oct 30 postfix/cleanup[7]: 4B: message-id=<{REFERENCE}@example.com>",
        f'MessageID,Status,Metadata\npm-1,Bounced,"{{""nixie"":""{REFERENCE}""}}"',
        '{"key":"r0:mail"}',
    ],
)
def test_a_step_is_found_by_its_key_or_its_message_id(listed):
    rows = listings.from_text(listed).rows_with(["r0:mail", REFERENCE])
    assert [row.objection for row in rows] == [""]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (EXPORT.encode("utf-16"), "not UTF-8"),
        (EXPORT.replace('.00"', ".00").encode(), "not valid CSV"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"x" * (listings.MAX_BYTES + 1), "larger than 10 MiB"),
    ],
    ids=range(4),
)
def test_a_list_that_cannot_be_read_whole_is_refused(content, cause):
    with pytest.raises(Invalid, match=cause):
        listings.from_file(io.BytesIO(content))

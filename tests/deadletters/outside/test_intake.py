import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from deadletters import retention
from deadletters.models import Letter
from evidence import Rejected
from evidence.models import Run
from tests.conftest import empty_database
from tests.docs.blocks import blocks
from tests.support import act, drain, text
from tests.world import LOST

RECORD = json.loads(blocks("docs/guides/existing-systems/adopting.md", "json")[0])
LATER = RECORD | {"enqueuedAt": "2026-10-30T17:00:00Z"}


def test_a_record_becomes_one_letter_however_often_it_is_sent(api):
    agent, viewer = api("agent"), api("viewer")
    first, again = (agent.post("/dead-letters", RECORD) for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.json() == first.json() | {"result": "already_there"}
    (item,) = viewer.get("/dead-letters", run_id="renewal-7").json()["items"]
    shown = [item[name] for name in ("run_id", "stage", "completed_steps", "effects", "source")]
    assert shown == ["renewal-7", "tool_call", ["charge"], 1, "billing"]
    assert viewer.get("/runs/renewal-7").json()["status"] == "dead"
    api().post(f"/dead-letters/{item['id']}/discard", reason="old")
    same_time = RECORD | {"enqueuedAt": "2026-10-30 18:30:00+02:00"}
    assert agent.post("/dead-letters", same_time).json()["status"] == "discarded"
    assert viewer.post("/dead-letters", LATER).status_code == 403


def test_it_is_known_even_after_retention(api, configure, clock):
    configure("retention.runs = 60")
    api().post("/dead-letters", [RECORD, LATER])
    api().post(f"/dead-letters/{Letter.objects.get().pk}/discard", reason="old")
    clock(hours=1)
    retention.sweep()
    assert api().post("/dead-letters", [RECORD, LATER]).status_code == 200
    assert not Run.objects.exists()


def test_a_second_report_joins_the_open_letter_and_only_adds_to_its_trace(api):
    agent = api("agent")
    agent.post(
        "/dead-letters",
        RECORD | {"executionTrace": {"completedSteps": [], "unknownSteps": ["charge"]}},
    )
    more = {"executionTrace": {"completedSteps": ["charge"], "unknownSteps": ["mail"]}}
    assert agent.post("/dead-letters", LATER | more).json()["result"] == "joined"
    agent.post("/dead-letters", {"task_id": "renewal-7", "source": "billing"})
    letter = Letter.objects.get()
    assert (letter.completed_steps, letter.trace_known, letter.notes.count()) == (
        ["charge"],
        False,
        2,
    )
    assert [step.step_id for step in letter.run.steps.filter(doubt=True)] == ["mail"]
    assert agent.post("/dead-letters", RECORD | {"source": "other"}).status_code == 201


def test_reporters_that_race_make_one_letter(api):
    def report(client):
        try:
            return client.post("/dead-letters", {"taskId": "t"}).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(report, [api("agent") for _ in range(6)])) == [200] * 5 + [201]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"taskId": ""}, "1.taskId"),
        ({"url": "http://127.0.0.1:1/"}, "1.url"),
        ({"enqueuedAt": "2026-10-30 16:30"}, "1.enqueuedAt"),
        ({"enqueuedAt": "20261030"}, "1.enqueuedAt"),
        ({"failureReason": {"retryCount": 2**40}}, "1.failureReason.retryCount"),
        ({"executionTrace": {"completedSteps": "charge"}}, "1.executionTrace.completedSteps"),
        ({"originalPayload": json.loads("[" * 99 + "]" * 99)}, "1.originalPayload"),
        ({"originalPayload": "x" * 5 * 2**20}, "1.originalPayload"),
        ({"\ud800": 1}, "1.\\ud800"),
    ],
)
def test_a_bad_record_is_named_and_refuses_its_list(api, change, field):
    answer = api("agent").post("/dead-letters", [LATER, RECORD | change])
    assert (answer.status_code, answer.json()["field"]) == (422, field)
    assert not Letter.objects.exists()


@pytest.mark.parametrize(
    "body", ["[" * 2000 + "]" * 2000, "{", "7", json.dumps([RECORD] * 1001)], ids=range(4)
)
def test_a_bad_body_is_refused(api, body):
    assert api("agent").post("/dead-letters", body).status_code == 422


def test_awkward_text_is_stored_visibly_and_the_payload_exactly(api, signed_in):
    odd = "a\x00/\ud800 <b>"
    payload = {odd: odd, "id": 9007199254740993}
    record = {
        "taskId": odd,
        "workflow": odd,
        "originalPayload": payload,
        "failureReason": {"errorMessage": odd},
        "executionTrace": {"completedSteps": [odd], "unknownSteps": [odd + "2"]},
    }
    api("agent").post("/dead-letters", record)
    letter = Letter.objects.get()
    assert api().get(f"/dead-letters/{letter.pk}/record").json()["originalPayload"] == payload
    for page in ("/dead-letters/", letter.get_absolute_url(), letter.run.get_absolute_url()):
        assert "a\\u0000/\\ud800 &lt;b&gt;" in signed_in().get(page).text


def test_without_a_source_it_can_be_discarded_and_the_page_says_why_not_replayed(api, signed_in):
    pk = api().post("/dead-letters", {"taskId": "t"}).json()["id"]
    page = text(signed_in().get(f"/dead-letters/{pk}/"))
    assert "Replay nixie.toml has no source for this letter" in page and "Not known." in page
    statuses = [
        api().post(f"/dead-letters/{pk}/{do}", reason="x").status_code
        for do in ("replay", "compensate", "discard")
    ]
    assert statuses == [409, 409, 200]
    api().post("/dead-letters", {"taskId": "t"})
    assert "reported again" in api().post(f"/dead-letters/{pk}/restore", reason="x").text


def test_an_export_imports_into_an_empty_nixie_as_the_same_records(world, api, signed_in):
    def export():
        return b"".join(signed_in().get("/dead-letters/export.jsonl").streaming_content)

    for name in ("again", "gone", "undone", "undoing"):
        world.fail(name, "charge", "mail", how=Rejected("no"), subject="ana", test=name == "gone")
    world.script("mail", LOST)
    act("replay", "again"), act("discard", "gone"), act("compensate", "undone"), drain()
    act("compensate", "undoing")
    api().post(
        "/dead-letters",
        [
            RECORD,
            {"taskId": "bare", "payloadProblem": "cut", "originalPayload": {"token": "abcdef"}},
        ],
    )
    before = export()
    records = [json.loads(line) for line in before.splitlines()]
    assert api().post("/dead-letters", records).status_code == 200  # they are all here
    empty_database()
    assert api().post("/dead-letters", records).status_code == 201
    assert sorted(export().splitlines()) == sorted(before.splitlines())
    assert len(records) == 7 and b"abcdef" not in before

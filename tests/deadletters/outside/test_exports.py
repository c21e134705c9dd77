"""Letters leave one Nixie in a file, and arrive in another."""

import io
import json
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.utils import timezone

from deadletters import stopped_runs
from deadletters.models import Letter
from deadletters.outside import exporting
from evidence import Rejected, Retryable, start_run
from evidence.errors import Invalid
from tests.conftest import empty_database
from tests.support import act, drain, letter_of, plan_of, resolve, text
from tests.world import LOST

NO = Rejected("no")
FACTS = [
    "status",
    "reason",
    "stage",
    "error_code",
    "error_message",
    "retry_count",
    "compensation_error",
    "completed_steps",
    "effects",
    "doubt",
    "created_at",
    "settled_at",
    "previous__created_at",
    "cause__fingerprint",
    "cause__tool",
    "run__subject",
]


def run(*arguments):
    out = io.StringIO()
    call_command(*map(str, arguments), stdout=out, stderr=io.StringIO())
    return out.getvalue()


def move_to_an_empty_nixie(tmp_path):
    run("export", tmp_path / "letters.jsonl")
    empty_database()
    return run("import", tmp_path / "letters.jsonl")


def upload(client, content, name="letters.jsonl"):
    answer = client.post("/dead-letters/import/", {"file": SimpleUploadedFile(name, content)})
    return b"".join(answer.streaming_content).decode()


def test_an_import_has_the_same_letters_as_the_export(world, tmp_path, signed_in):
    for name in ("open", "gone", "undone", "half", "repeated"):
        world.fail(name, "draft", "reserve", "charge", "mail", how=NO, subject="ana")
    world.fail("kept", "charge", "mail", "pay", how=NO)
    world.fail("doubt", "draft", "mail", how=LOST)
    world.fail("resolved", "charge", how=LOST)
    world.outage(1, "mail", how=Retryable("down"))
    act("discard", "gone")
    resolve("resolved", "accepted", result={})
    for name in ("undone", "kept"):
        act("compensate", name)
    drain()
    world.script("release", NO)
    act("compensate", "half")
    drain()
    world.script("mail", NO)
    again = plan_of("repeated", from_step="charge")
    act("replay", "repeated", from_step="charge", plan_hash=again.hash)
    drain()
    before = list(Letter.objects.order_by("created_at").values(*FACTS))
    exported = run("export")

    assert move_to_an_empty_nixie(tmp_path) == "10 added, 0 already there, 0 refused.\n"
    assert list(Letter.objects.order_by("created_at").values(*FACTS)) == before
    assert sorted(run("export").splitlines()) == sorted(exported.splitlines())
    for letter in Letter.objects.all():
        assert len(stopped_runs.get(letter.pk).standing) == letter.effects
    page = text(signed_in().get(letter_of("half").get_absolute_url()))
    assert "happened reserve Done charge Undone" in page and "tool mail" in page


def test_a_run_of_large_steps_moves_whole_and_one_too_large_still_has_its_letter(
    world, tmp_path, monkeypatch
):
    payload = {"text": "word " * 240_000}
    steps = [{"step_id": name, "tool": name, "payload": payload} for name in ("charge", "mail")]
    world.script("mail", NO)
    start_run("big", "shop", steps=steps)
    drain()
    move_to_an_empty_nixie(tmp_path)
    assert letter_of("big").run.input == {"steps": steps}
    monkeypatch.setattr(exporting, "MAX_STEP_LIST_BYTES", 1000)
    move_to_an_empty_nixie(tmp_path)
    assert "left out" in letter_of("big").payload_problem


def test_the_command_filters_and_writes_csv_and_the_audit_log(world, tmp_path):
    world.outage(2, "mail", how=NO)
    act("discard", "r0")
    assert json.loads(run("export", "--filter", "status=discarded"))["taskId"] == "r0"
    assert json.loads(run("export", "--audit"))["action"] == "letter.discard"
    table = tmp_path / "letters.csv"
    run("export", table)
    with pytest.raises(Invalid, match="run_id: is blank"):
        run("export", table, "--filter", "run_id=")
    assert len(table.read_text().splitlines()) == 3


def test_uploading_the_csv_says_which_file_is_wanted(world, signed_in):
    world.outage(2, "mail", how=NO)
    table = run("export", "--format", "csv").encode()
    assert "Import the JSON Lines export" in upload(signed_in(), table, "letters.csv")


def test_a_time_ahead_is_clamped_on_the_api_and_refused_in_a_file(api, signed_in):
    ahead = {"taskId": "t", "enqueuedAt": (timezone.now() + timedelta(hours=2)).isoformat()}
    far_off = [f"8999-12-31T23:30:00{offset}" for offset in ("-05:00", "+23:59", "-23:59")]
    lines = [ahead] + [{"taskId": "u", "enqueuedAt": time} for time in far_off]
    page = upload(signed_in(), "\n".join(map(json.dumps, lines)).encode())
    assert "0 added, 0 already there, 4 refused" in page and "lies in the future" in page

    agent = api("agent")
    results = [agent.post("/dead-letters", ahead).json()["result"] for _ in range(2)]
    assert results == ["added", "already_there"]
    assert Letter.objects.get().created_at <= timezone.now()
    assert [agent.post("/dead-letters", line).status_code for line in lines[1:]] == [201, 422, 422]


def test_a_record_without_a_time_keeps_the_id_that_the_first_release_gave_it(db, tmp_path):
    (tmp_path / "old.jsonl").write_text('{"taskId": "t", "originalPayload": {"n": 1}}')
    run("import", tmp_path / "old.jsonl")
    assert Letter.objects.get().run.run_id == "t~a9de35bf82e1e741"

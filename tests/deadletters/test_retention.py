import io
import json

import pytest
from django.core.management import call_command
from django.db import IntegrityError

from deadletters import actions, audit, claims, retention, stopped_runs, tallies
from deadletters.models import AuditEntry, Letter
from evidence import Rejected
from evidence.errors import Conflict
from evidence.models import Attempt, Run, Step
from tests.support import ANA, act, blocked, drain, text
from tests.world import LOST

NO, DAY = Rejected("no"), 86400


def command(*arguments):
    call_command("retention", *arguments, stdout=(out := io.StringIO()))
    return out.getvalue()


def names(**which):
    return set(Run.objects.filter(**which).values_list("run_id", flat=True))


@pytest.fixture
def history(world):
    world.setup(f'retention = {{ payloads = {DAY}, runs = {7 * DAY}, archive = "archive" }}')
    world.start("fine", "mail"), drain()
    claims.add_note(world.fail("replayed", "mail", how=NO), actor=ANA, text="seen")
    world.script("mail", NO)
    act("replay", "replayed"), drain(), act("replay", "replayed", payload={"password": "hunter22"})
    drain()
    world.fail("undone", "charge", "mail", how=NO)
    act("compensate", "undone"), drain()
    for name, how in {"discarded": NO, "doubt": LOST}.items():
        world.fail(name, "mail", how=how)
        act("discard", name)
    world.fail("open", "mail", how=NO)
    world.start("running", "mail")
    return {"fine", "replayed", "undone", "discarded"}


def test_payloads_go_first_then_runs_but_never_what_is_open_or_in_doubt(
    history, clock, signed_in, monkeypatch
):
    monkeypatch.setattr(retention, "CHUNK", 3)
    retention.sweep()
    assert names(emptied=True) == set()
    clock(days=2)
    assert command("--dry-run") == "Runs to remove: 0\nRuns' payloads to remove: 4\n"
    assert names(emptied=True) == set()
    retention.sweep()
    assert names(emptied=True) == history
    assert {(s.payload, s.result) for s in Step.objects.filter(run__emptied=True)} == {(None, None)}
    assert "Retention has dropped" in text(signed_in().get("/runs/replayed/"))
    clock(days=6)
    assert "Runs removed: 4" in command()
    assert names() == {"doubt", "open", "running"} and Letter.objects.count() == 2
    assert tallies.total().letters == 1
    sizes = AuditEntry.objects.filter(action="retention.remove").order_by("pk")
    assert [entry.detail["runs"] for entry in sizes] == [3, 1] and not audit.verify().problem
    for page in ("/", "/audit/", "/causes/", "/batches/"):
        assert signed_in().get(page).status_code == 200


def test_a_removed_run_is_archived_and_its_id_stays_taken(history, world, clock, tmp_path):
    clock(days=8)
    retention.sweep()
    (file,) = (tmp_path / "archive").iterdir()
    found = {row["run"]["run_id"]: row for row in map(json.loads, file.read_text().splitlines())}
    assert set(found) == history and "hunter22" not in file.read_text()
    assert found["fine"]["steps"][0]["payload"] == {"for": "fine"}
    assert [len(found["replayed"][part]) for part in ("attempts", "letters", "notes")] == [3, 2, 1]
    with pytest.raises(Conflict, match="stays taken"):
        world.start("fine", "mail")
    assert "fine" not in names()


def test_nothing_goes_if_the_archive_cannot_be_written(history, clock, tmp_path):
    (tmp_path / "archive").touch()
    clock(days=8)
    with pytest.raises(Conflict, match="archive"):
        retention.sweep()
    assert history < names()


def test_a_restored_letter_without_payloads_cannot_be_replayed(history, clock):
    clock(days=2)
    retention.sweep()
    with stopped_runs.locked(Letter.objects.get(run__run_id="discarded").pk) as case:
        actions.undo_discard(case, actor=ANA, reason="wanted")
    assert "dropped this run's payloads" in blocked("discarded")


def test_an_attempt_can_lose_its_reply_and_nothing_else(history):
    Attempt.objects.update(reply="")
    for change in ({"reply": "other"}, {"reply": "", "message": "other"}):
        with pytest.raises(IntegrityError):
            Attempt.objects.update(**change)


def test_test_runs_are_marked_everywhere_and_can_be_purged(world, signed_in):
    letter = world.fail("trial", "charge", "mail", how=NO, test=True)
    claims.claim(letter, actor=ANA)
    pages = ["/", "/dead-letters/", "/runs/", "/audit/", "/search/?q=trial"]
    for page in [*pages, *(one.get_absolute_url() for one in (letter, letter.run, letter.cause))]:
        assert ">Test</span>" in signed_in().get(page).text, page
    world.start("real", "mail")
    drain()
    act("discard", "trial")
    assert command("--tests") == "Test runs removed: 1\n" and names() == {"real"}
    assert "has removed its letters" in signed_in().get(letter.cause.get_absolute_url()).text

"""Searches a dump of the whole database for what erasure and retention should have removed."""

import io
import json

import pytest
from django.apps import apps
from django.contrib.sessions.backends.db import SessionStore
from django.core.management import call_command
from django.db import connection
from django.db.models import Sum

from dashboard.erasure import columns
from dashboard.models import Alert, Report, Rollup
from deadletters import actions, audit, exports, retention, stopped_runs
from deadletters.models import AuditEntry, Batch, Cause, Letter
from evidence import Rejected
from evidence.errors import Conflict
from evidence.models import Approval, Attempt, Event, Run, Step
from tests.erasure import marked
from tests.erasure.conftest import ADDRESS, erase
from tests.support import ANA, letter_of, step_of, text

DAY = 86400
WITHOUT_TEXT = ("int", "bool", "timestamp", "interval", "uuid", "double", "numeric", "date")


def test_every_column_that_can_hold_text_is_classified():
    classified = []
    for table in columns.ALL:
        names = [*table.erased, *table.settings.split(), *table.codes.split()]
        classified += [f"{table.model._meta.label}.{name}" for name in names]
    existing = [
        f"{model._meta.label}.{field.name}"
        for model in apps.get_models()
        if model._meta.app_label not in ("auth", "contenttypes") and not model._meta.proxy
        for field in model._meta.concrete_fields
        if not field.is_relation and not any(no in field.db_type(connection) for no in WITHOUT_TEXT)
    ]
    missing = set(existing) - set(classified)
    assert not missing, "Say in dashboard/erasure/columns.py what an erasure does to these."
    assert sorted(classified) == sorted(existing)


def figures():
    counts = [model.objects.count() for model in (Run, Step, Attempt, Event, Cause, Batch, Alert)]
    letters = list(Letter.objects.order_by("pk").values_list("status", "effects", "doubt"))
    steps = list(Step.objects.order_by("pk").values_list("status", "attempts"))
    return counts, letters, steps, Rollup.objects.aggregate(Sum("count"))


def every_page():
    rows = [
        row
        for model in (Run, Letter, Cause, Batch, Approval, Report)
        for row in model.objects.all()
    ]
    lists = ["/", "/runs/", "/audit/", "/alerts/", "/batches/", "/dead-letters/export.csv"]
    return [row.get_absolute_url() for row in rows] + lists


def test_nothing_of_an_erased_person_is_left_and_all_else_is(world, told, api, signed_in, dump):
    export = marked.work(world, told, api, signed_in)
    session = marked.mention(world, signed_in)
    reached = "run step attempt event approval signal divergence letter note cause batch "
    reached += "auditentry removedrun alert delivery report rollup sentform log"
    assert {table.rpartition("_")[2] for table in dump(marked.ANY_TRACE)} == set(reached.split())
    before, head, stored = figures(), audit.head()[1], dump()

    assert "Their runs, which lose all their content: 8" in erase(ADDRESS, "--dry-run")
    assert dump() == stored
    said = erase(ADDRESS.upper(), "--reason", f"Ticket 12, from {ADDRESS}")

    assert dump(marked.ANY_TRACE) == {}
    assert "_messages" not in SessionStore(session)
    assert "Other runs that name them: 1" in said and "Backups" in said
    assert figures() == before and audit.verify(head).problem == ""
    entry = AuditEntry.objects.get(action="person.erase")
    assert (entry.reason, entry.detail["their_runs"]) == ("Ticket 12, from (erased)", 8)
    assert step_of("bobs", "mail").payload == {
        "to": "bob@example.org",
        "cc": ["(erased)", "eve@example.org"],
        "link": "https://shop.example/?who=(erased)&page=2",
        "json": '{"a": "x\\n(erased)"}',
        "raw": "(erased)",
        "(erased)": "as a key",
    }
    assert letter_of("bobs").notes.get().text == "Bob knows (erased)."
    assert AuditEntry.objects.get(run_id="bobs", action="letter.discard").reason.startswith("Asked")

    browser = signed_in()
    for path in every_page():
        page = browser.get(path)
        assert page.status_code == 200, path
        if path.startswith(("/runs/", "/approvals/")) or (
            path.split("/")[-2].isdigit() and "letters" in path
        ):
            assert "erased" in text(page), path
    assert "Bounced" in text(browser.get("/runs/lost/"))

    # Nothing can happen a second time.
    calls = list(world.calls)
    marked.start("lost", subject=None, step_id=f"mail:{ADDRESS}")
    with pytest.raises(Conflict, match="stays taken"):
        marked.start("zora.quill-queued")
    for letter in Letter.objects.filter(status="discarded"):
        with pytest.raises(Conflict, match="erased"), stopped_runs.locked(letter.pk) as stopped:
            actions.undo_discard(stopped, actor=ANA, reason="wanted")
    later_export = "".join(exports.letters(Letter.objects.all(), "jsonl"))
    for file in (json.dumps(marked.RECORD), export, later_export):
        assert marked.load(file).startswith("0 added")
    assert all("erased" in json.loads(line)["payloadProblem"] for line in later_export.splitlines())
    marked.drain()
    assert world.calls == calls

    assert erase(ADDRESS).startswith("Nothing to erase")
    erase("bob@example.org")  # some entries lose text for the second time
    assert dump("bob@") == {} and audit.verify(head).problem == ""


def test_retention_leaves_only_ids_and_the_audit_log(world, told, api, signed_in, dump, clock):
    marked.work(world, told, api, signed_in)
    world.setup(f"retention = {{ payloads = {DAY}, runs = {7 * DAY} }}")
    clock(days=2)
    retention.sweep()
    assert "evidence_event" not in dump("wexford")
    browser = signed_in()
    assert "Bounced" in text(browser.get("/runs/lost/"))
    clock(days=6)
    call_command("retention", stdout=io.StringIO())
    assert set(dump(f"wexford|{ADDRESS}")) == {"deadletters_auditentry", "dashboard_report"}
    assert set(dump("wexford")) == {"deadletters_auditentry"}
    browser = signed_in()  # the earlier session has expired
    for model in (Cause, Batch, Report):
        assert browser.get(model.objects.earliest("pk").get_absolute_url()).status_code == 200
    erase(ADDRESS)  # it finds what retention has left
    assert dump("quill.example") == {}

    world.script("pay", Rejected(f"Declined at {marked.PRIVATE}"))
    marked.start("again", {}, tool="pay", subject=None)
    marked.drain()
    assert letter_of("again").cause.pattern == f"Declined at {marked.PRIVATE}"

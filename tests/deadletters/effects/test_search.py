"""What the customer search and the audit log's search find, and whose they say it is."""

import re
from html import unescape
from importlib import import_module

from django.apps import apps
from django.db import connection

from deadletters import claims, effects
from deadletters.effects import customers
from evidence import Rejected, start_run, workflow
from evidence.models import Run
from tests.evidence.tools.conftest import MAIL
from tests.servers import DROP
from tests.support import ANA as OPERATOR
from tests.support import act, drain, letter_of, resolve, text
from tests.world import LOST

ANA = "ana@example.com"
BEN = "ben@example.com"


def start(run_id, steps, **options):
    """Each step's tool is the first word of its id."""
    asked = [
        {"step_id": name, "tool": name.split("-")[0], "payload": payload}
        for name, payload in steps.items()
    ]
    start_run(run_id, "shop", steps=asked, **options)
    drain()


def names(found):
    return [name for name, _state in found]


def test_another_customers_effects_are_set_apart_and_each_names_its_own(world, desk):
    usual = {"cents": 5, "currency": "eur", "note": "May"}
    steps = {
        "charge-a": usual | {"payer": {"email": ANA}},
        "mail-a": {"to": ANA},
        "charge-b": usual | {"payer": {"email": BEN}},
        "mail-b": {"to": BEN},
    }
    world.script("mail", None, Rejected("no"))
    start("r", steps, subject=ANA)
    theirs, rest = desk.search(ANA).split("The rest of these runs")
    assert f"charge Done for {ANA}" in theirs and BEN not in theirs
    assert f"charge Done for {BEN}" in rest
    act("compensate", "r")
    drain()
    assert names(desk.found(BEN)) == ["charge-b", "mail-b", "charge-b:undo"]
    assert names(desk.found("r:charge-a")) == ["charge-a", "charge-a:undo"]
    assert desk.found("r", "rest") == []


def test_a_charge_that_names_no_address_is_theirs_only_if_it_can_be_nobody_elses(world, desk):
    start("alone", {"charge-1": {}, "mail-1": {"to": ANA, "cc": "boss@example.com"}})
    start("subject", {"charge-2": {}, "mail-2": {"to": "store@example.com"}}, subject=ANA)
    two = {"charge-3": {"customer": "cus_a"}, "charge-4": {"customer": "cus_b"}}
    start("shared", two | {"mail-3": {"to": ANA}, "mail-4": {"to": BEN}}, subject=ANA)
    assert names(desk.found(ANA)) == ["charge-1", "mail-1", "charge-2", "mail-3"]
    assert names(desk.found(ANA, "rest")) == ["mail-2", "charge-3", "charge-4", "mail-4"]
    assert "customer cus_b" in desk.search(ANA)


def test_a_workflow_is_found_by_its_input_and_by_its_subject_in_any_case(world, desk):
    @workflow("renew")
    def renew(run, order):
        run.step("charge", "charge", {"cents": 5})

    start_run("r", "renew", {"email": ANA}, subject="Émile Zola")
    drain()
    for q in (ANA.upper(), f"Ana <{ANA}>", "émile zola", "ÉMILE ZOLA"):
        assert desk.found(q) == [("charge", "done")]
    assert effects.customer_of(Run.objects.get()) == "Émile Zola"


def test_a_mail_is_found_by_the_message_id_that_its_letter_shows(desk, smtp, mail_server):
    smtp()
    mail_server.script("dot", None, DROP)
    start("sent", {"it": MAIL})
    start("lost", {"it": MAIL})
    page = desk.browser.get(letter_of("lost").get_absolute_url()).text
    shown = unescape(re.search(r"&lt;\S+@example.com&gt;", page)[0])
    for message_id, state in [(shown, "in_doubt"), (mail_server.messages[0]["Message-ID"], "done")]:
        for q in (message_id, message_id.strip("<>")):
            assert desk.found(q) == [("it", state)]
    assert "lost" in text(desk.browser.get("/dead-letters/", {"q": shown}))


def test_long_histories_come_in_pages_and_long_runs_say_that_they_are_cut(
    world, source, monkeypatch
):
    for day in (1, 2, 3):
        source.fails(subject=ANA, status="replayed", enqueuedAt=f"2026-01-0{day}T00:00:00Z")
    listed = []
    had = effects.had_by(ANA, limit=1)
    while had.runs.next_cursor:
        listed += had.effects
        had = effects.had_by(ANA, cursor=had.runs.next_cursor, limit=1)
    assert [effect.name for effect in listed + had.effects] == ["charge"]
    monkeypatch.setattr(customers, "MOST_OTHERS", 1)
    start("r", {"mail-1": {"to": ANA}, "mail-2": {"to": ANA}, "mail-3": {"to": BEN}})
    had = effects.had_by(BEN)
    assert (len(had.effects), len(had.rest), had.cut_short[0].name) == (1, 1, "r")


def test_the_api_refuses_a_bad_search_and_an_agents_token(api, db):
    for query in ({}, {"q": " "}, {"q": "x" * 513}, {"q": "x", "cursor": "y"}):
        assert api("viewer").get("/effects", **query).status_code == 422
    for odd in ("\x00", "<>", "9" * 30 + "-", "12-@"):
        assert api("viewer").get("/effects", q=odd).json()["items"] == []
    assert api("agent").get("/effects", q="x").status_code == 403


def test_the_audit_log_is_searched_by_parts_and_reads_as_sentences(world, desk, source):
    def audit(**query):
        return text(desk.browser.get("/audit/", query))

    source.fails("billing/Invoice 77")
    act("discard", "billing/Invoice 77")
    letter = world.fail("order-5", "charge", how=LOST)
    claims.add_note(letter, actor=OPERATOR, text="Rang the bank")
    resolve("order-5", "rejected")
    for q in ("billing/Invoice 77", "invoice 7", "voice"):
        assert "ana discarded letter" in audit(q=q) and "order-5" not in audit(q=q)
    for said in (audit(q="ORDER-"), audit(actor="ANA"), audit(q="Ana")):
        assert "ana gave a verdict on letter" in said and "charge did not happen" in said
        assert "ana wrote a note on letter" in said and "Rang the bank" in said
        assert "outcome" not in said


def test_runs_stored_before_inputs_were_searched_are_found_after_the_migration(desk, source):
    source.fails(originalPayload={"odd": "\x00\ud800", "to": [f"Ana <{ANA.upper()}>"]})
    Run.objects.update(addresses=[])
    assert desk.found(ANA) == []
    migration = import_module("evidence.migrations.0011_run_addresses")
    migration.note_addresses(apps, connection.schema_editor())
    assert desk.found(ANA) == [("charge", "done")]

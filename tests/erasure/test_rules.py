import json
import re
from base64 import b64encode, encodebytes, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from quopri import encodestring
from urllib.parse import quote, quote_plus

import pytest
from django.core.management import call_command
from django.db import DatabaseError, IntegrityError, connection, transaction
from django.utils import timezone

from dashboard.erasure import erasing, finding
from dashboard.erasure.person import Person
from dashboard.models import Schedule, User
from deadletters import actions, audit, claims, stopped_runs
from deadletters.models import AuditEntry, TaskProgress
from deadletters.outside import intake
from deadletters.outside.files import formats, reading
from deadletters.outside.records import MessageRecord
from evidence import Rejected, start_run
from evidence.access import nixie
from evidence.errors import Conflict, Invalid
from evidence.models import Attempt, Run
from evidence.values import digest
from tests.deadletters.test_audit import TABLE, tamper
from tests.erasure.conftest import ADDRESS, erase
from tests.erasure.marked import PAYLOAD, PRIVATE, load, start
from tests.support import ANA, act, drain, letter_of, step_of, text
from tests.world import LOST

SPELLINGS = [
    str.upper,
    json.dumps,
    lambda text: json.dumps(json.dumps(text)),
    quote_plus,
    lambda text: quote(quote(text)),
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: encodestring(("x" * 68 + text).encode()).decode(),
    lambda text: "Encoding: base64\n" + encodebytes(("x" * 50 + text).encode()).decode(),
    lambda text: "/open/" + urlsafe_b64encode(text.upper().encode()).decode(),
    lambda text: b64encode(b'{"body": "' + b64encode(json.dumps(text).encode()) + b'"}').decode(),
]


@pytest.mark.parametrize("subject", ["jörg+x@example.org", "Jörg O'Neil", "cus_42", "王小明 1985"])
def test_a_person_is_found_in_any_spelling(subject):
    person = Person(subject)
    for spell in SPELLINGS:
        spelled = spell(f" to {subject}, today")
        assert person.may_be_in(spelled) and person.may_be_in(json.dumps(spelled)), spelled
        assert "(erased)" in person.removed_from(spelled), spelled


@pytest.mark.parametrize("subject", ["", "  ", "x" * 257, "a\0b", "(erased)"])
def test_what_is_no_subject_is_refused(db, subject):
    with pytest.raises(Invalid, match="subject"):
        erase(subject)


def discarded(world, run_id="r", **details):
    world.script("mail", Rejected("no"))
    start(run_id, **details)
    drain()
    act("discard", run_id, reason=PRIVATE)
    return letter_of(run_id)


@pytest.mark.parametrize("subject", ["7", "ann"])
def test_a_short_subject_takes_its_own_runs_and_nothing_else(world, subject):
    discarded(world, f"order-{subject}", subject=subject.upper())
    payload = {"n": 7, "text": "ann has 7", "ann": "7"}
    other = discarded(world, subject, payload=payload, subject="joanna 17")
    claims.add_note(other, actor=ANA, text="ann has 7")
    said = erase(subject)
    assert "too short" in said and ADDRESS in said
    assert (step_of(subject, "mail").payload, other.notes.get().text) == (payload, "ann has 7")
    hers = Run.objects.get(erased="whole")
    assert hers.run_id.startswith("erased~") and hers.steps.get().payload is None
    assert AuditEntry.objects.get(run_id=hers.run_id).reason == "(erased)"
    assert AuditEntry.objects.get(run_id=subject, action="letter.discard").reason == PRIVATE


def test_longer_addresses_and_other_recipients_keep_what_is_theirs(world):
    others = ["joann@example.org", "mary-ann@example.org", "ann@example.org.au"]
    steps = [
        {"step_id": f"mail{number}", "tool": "mail", "payload": {"to": to, "street": PRIVATE}}
        for number, to in enumerate(["ann@example.org", *others])
    ]
    start_run("newsletter", "shop", steps=steps)
    start("hi-mary-ann_example.org", {"to": others[1]}, subject=None)
    start("hers", {"from": "shop@example.org", "for": "ann@example.org"}, subject="order 1")
    drain()
    Schedule.objects.create(name="daily", recipients="ann@example.org")
    said = erase("Ann <ann@example.org>")
    assert dict(Run.objects.values_list("run_id", "erased")) == {
        "newsletter": "part",
        "hi-mary-ann_example.org": "",
        "hers": "whole",
    }
    left = [step_of("newsletter", step["step_id"]).payload for step in steps]
    assert left == [None, *(step["payload"] for step in steps[1:])]
    assert "inside a longer address" in said and "schedules (1)" in said


@pytest.mark.parametrize("start_of_body", [b"", b"\x00\xff"])
def test_a_queues_message_is_theirs_by_its_bytes_and_stays_known(db, dump, start_of_body):
    body = start_of_body + f"{PRIVATE};{ADDRESS}".encode()
    message = {
        "payload": b64encode(body).decode(),
        "payload_encoding": "base64",
        "routing_key": "mail",
        "properties": {"message_id": "for-zora.quill_example.org", "headers": {"street": PRIVATE}},
    }
    rabbitmq = reading.Options(format=formats.FORMATS["rabbitmq"])
    assert load(json.dumps(message), options=rabbitmq).startswith("1 added")
    act("discard", "for-zora.quill_example.org")
    erase(ADDRESS)
    assert Run.objects.get().input is None and dump("zora|wexford") == {}
    assert load(json.dumps(message), options=rabbitmq).startswith("0 added, 1 already there")


def test_a_new_message_with_an_erased_id_gets_a_letter(db):
    def drained(*, redelivered):
        record = MessageRecord(
            task_id="for-zora.quill_example.org",
            subject=ADDRESS,
            fingerprint="same",
            has_id=True,
            drained=True,
            redelivered=redelivered,
        )
        with transaction.atomic():
            return intake.take([record], actor=nixie("drain"))[0].result

    for _ in range(3):
        assert drained(redelivered=False) == "added"
        act("discard", Run.objects.get(erased="").run_id)
        erase(ADDRESS)
    assert drained(redelivered=True) != "added"


def test_open_work_is_listed_and_nothing_is_erased(world, dump):
    discarded(world, "ended")
    world.fail("doubted", "mail", how=LOST, subject=ADDRESS)
    act("discard", "doubted")
    letter = world.fail("stopped", "mail", how=Rejected("no"), subject=ADDRESS)
    start("running")
    start("bobs", {"text": f"Ask {ADDRESS}"}, subject="bob")
    stored = dump()
    for options in ([], ["--dry-run"]):
        with pytest.raises(Conflict) as refused:
            erase(ADDRESS, *options)
        assert str(refused.value).splitlines()[-4:] == [
            "  doubted: it was discarded in doubt; restore its letter and give a verdict.",
            f"  stopped: {letter} is open.",
            "  running: it is running.",
            "  bobs: it names them, and it is running.",
        ]
    assert dump() == stored


def test_a_celery_task_under_way_is_open_work(db, dump):
    trace = {"completedSteps": [f"mail {ADDRESS}"]}
    TaskProgress.objects.create(id="t", status="running", heard_at=timezone.now(), trace=trace)
    with pytest.raises(Conflict, match="under way: 1"):
        erase(ADDRESS)
    assert TaskProgress.objects.get().trace == trace
    TaskProgress.objects.update(status="succeeded")
    erase(ADDRESS)
    assert dump("zora") == {}


def elsewhere(function):
    """Calls it on another connection, and waits."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (function(), connection.close())).result()


def after(monkeypatch, module, name, meanwhile):
    original = getattr(module, name)

    def then(*arguments, **options):
        result = original(*arguments, **options)
        meanwhile()
        return result

    monkeypatch.setattr(module, name, then)


@pytest.mark.parametrize("race", ["restored", "started"])
def test_work_that_opens_during_the_search_is_not_erased(world, monkeypatch, race):
    letter = discarded(world)

    def restore():
        with stopped_runs.locked(letter.pk) as stopped:
            actions.undo_discard(stopped, actor=ANA, reason="wanted")

    opens = restore if race == "restored" else lambda: start("new")
    after(monkeypatch, finding, "find", lambda: elsewhere(opens))
    with pytest.raises(Conflict, match="othing was erased"):
        erase(ADDRESS)
    assert step_of("r", "mail").payload == PAYLOAD and not Run.objects.exclude(erased="")


def test_a_kill_in_the_middle_changes_nothing_and_a_second_try_finishes(world, dump, monkeypatch):
    discarded(world)
    stored = dump()

    def die():
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    with monkeypatch.context() as patch, pytest.raises(DatabaseError):
        after(patch, erasing, "_erase_batches", die)
        erase(ADDRESS)
    connection.close()
    assert dump() == stored
    erase(ADDRESS)
    assert dump("zora|wexford") == {}


def test_an_entry_without_a_salt_stays_and_is_reported(world):
    at = timezone.now().replace(microsecond=1)
    fields = {
        "id": 1,
        "at": at,
        "actor": "a",
        "via": "v",
        "action": "x",
        "target": "t",
        "run_id": "r",
        "reason": ADDRESS,
    }
    head = digest([audit.GENESIS, *(fields | {"at": at.isoformat()}).values(), {}])
    AuditEntry.objects.create(**fields, hash=head)
    discarded(world)
    assert "cannot be changed: 1." in erase(ADDRESS)
    assert audit.verify(head).problem == ""
    with pytest.raises(IntegrityError, match="append-only"):
        AuditEntry.objects.filter(pk=1).update(reason="", salt="s", first_digest="d")


@pytest.mark.parametrize("change", ["reason = 'other'", "run_id = 'x'", "first_digest = ''"])
def test_an_erased_entry_that_is_altered_is_still_detected(world, change):
    discarded(world)
    erase(ADDRESS)
    tamper(f"UPDATE {TABLE} SET {change} WHERE id = 1")
    assert audit.verify().problem == "Entry 1 was altered."


def test_text_cannot_be_erased_off_the_record(world):
    discarded(world)
    entry = AuditEntry.objects.get()
    with pytest.raises(IntegrityError, match="append-only"):
        AuditEntry.objects.update(reason="(erased)")
    with pytest.raises(IntegrityError, match="never rewritten"):
        Attempt.objects.update(message="(erased)")
    with audit.together(keep=False):
        audit.redact({entry: {"reason": "(erased)"}}, actor=ANA)
    assert audit.verify().problem == "Entry 1 was altered."


def test_a_noted_head_tells_of_text_that_was_replaced_since(world):
    discarded(world)
    before = audit.head()[1]
    with audit.together():  # as the database's owner could, with an entry that vouches for it
        audit.redact({AuditEntry.objects.get(): {"reason": "Ben told me to"}}, actor=ANA)
    after = audit.head()[1]

    def verified(head):
        call_command("audit", "verify", "--head", head, stdout=(out := StringIO()))
        return out.getvalue()

    assert "text was replaced since that head: 1. Entries that did so: 2." in verified(before)
    assert "replaced" not in verified(after)


def test_an_erased_attempt_keeps_its_outcome(world):
    discarded(world)
    erase(ADDRESS)
    with pytest.raises(IntegrityError, match="never rewritten"), transaction.atomic():
        Attempt.objects.update(outcome="accepted")


def test_an_admin_previews_and_confirms_what_was_shown(world, signed_in, dump):
    discarded(world)
    admin = signed_in("root", "admin")

    def previewed():
        page = admin.post("/erasure/", {"subject": ADDRESS})
        assert "1 of their runs" in text(page) or "2 of their runs" in text(page)
        shown = re.search(r'name="previewed" value="(\w+)"', page.text)[1]
        return {"subject": ADDRESS, "previewed": shown, "reason": "T-1", "csrfmiddlewaretoken": "x"}

    form = previewed()
    discarded(world, "another")
    assert admin.post("/erasure/confirm/", form).status_code == 409
    form = previewed()
    for _click in range(2):
        assert "Erased." in text(admin.post("/erasure/confirm/", form, follow=True))
    assert AuditEntry.objects.get(action="person.erase").actor == "root"
    assert dump("zora|wexford") == {}
    assert "Nothing to erase" in text(admin.post("/erasure/", {"subject": ADDRESS}))
    start("open")
    assert "It is running" in text(admin.post("/erasure/", {"subject": ADDRESS}))


def test_only_an_admin_in_no_team_may_look_or_erase(world, signed_in):
    world.setup('teams.mail = { workflows = ["shop"] }')
    discarded(world, "secret-run")
    in_a_team = signed_in("lead", "admin")
    User.objects.filter(username="lead").update(teams=["mail"])
    form = {"subject": ADDRESS, "previewed": "x", "reason": "asked"}
    for browser in (signed_in(), signed_in("vic", "viewer"), in_a_team):
        assert "/erasure/" not in browser.get("/runs/").text
        for path in ("/erasure/", "/erasure/confirm/"):
            page = browser.post(path, form)
            assert page.status_code == 403 and "of their runs" not in page.text
    assert not Run.objects.exclude(erased="")

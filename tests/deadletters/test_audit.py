from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import IntegrityError, connection, transaction

from deadletters import audit
from deadletters.models import AuditEntry
from evidence import Rejected
from tests.support import ANA, act, letter_of

TABLE = "deadletters_auditentry"


def write(count):
    for number in range(count):
        with transaction.atomic():
            audit.record(ANA, "letter.discard", target=f"letter {number}", reason="é", n=number)


def tamper(statement):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        cursor.execute(statement)


@pytest.mark.parametrize("change", ["UPDATE {} SET actor = 'x'", "DELETE FROM {}", "TRUNCATE {}"])
def test_the_database_keeps_the_log_append_only(db, change):
    write(1)
    with pytest.raises(IntegrityError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(change.format(TABLE))


@pytest.mark.parametrize(
    "change",
    ["actor = 'eve'", "reason = ''", "at = now()", "detail = '{}'", "via = 'x'", "target = 'x'"],
)
def test_verify_names_the_first_altered_entry(db, change):
    write(4)
    tamper(f"UPDATE {TABLE} SET {change} WHERE id >= 2")
    assert audit.verify().problem == "Entry 2 was altered."


def test_a_noted_head_exposes_a_log_that_was_cut_or_rewritten(db):
    write(3)
    head = audit.verify().head
    write(1)
    assert audit.verify(head).problem == ""
    tamper(f"DELETE FROM {TABLE} WHERE id >= 3")
    assert (audit.verify().problem, "rewritten or cut" in audit.verify(head).problem) == ("", True)
    write(2)
    assert "rewritten or cut" in audit.verify(head).problem
    tamper(f"DELETE FROM {TABLE} WHERE id = 2")
    assert audit.verify().problem == "Entry 2 is missing."


def test_writers_at_the_same_time_make_one_chain(db):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (write(10), connection.close()), range(4)))
    assert (audit.verify().entries, audit.verify().problem) == (40, "")


def test_a_change_does_not_happen_without_its_entry(world, monkeypatch):
    world.fail("r", "mail", how=Rejected("no"))
    monkeypatch.setattr(audit, "hash_of", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        act("discard", "r")
    assert (letter_of("r").pending, AuditEntry.objects.count()) == (True, 0)

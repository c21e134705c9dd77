"""The tallies, which triggers keep, against a count of the letters themselves."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import Count, Q
from django.utils import timezone

from deadletters import tallies
from deadletters.models import Cause, Letter, LetterStatus
from deadletters.tallies import Tally, ToReview
from evidence import bulk, teams
from evidence.models import Run
from tests.conftest import empty_database


@pytest.fixture
def causes(db):
    return [
        Cause.objects.create(fingerprint=name, workflow=name, provider=name, reason="rejected")
        for name in ("mail", "bank", "shop")
    ]


def new_letter(cause, **fields):
    run = Run.objects.create(
        run_id=f"r{random.getrandbits(60)}", status="dead", ended_at=timezone.now()
    )
    return Letter(run=run, cause=cause, reason="rejected", **fields)


def counted():
    by_cause = Letter.objects.filter(status="pending_review").values_list("cause")
    rows = by_cause.annotate(
        size=Count("pk"),
        with_effects=Count("pk", filter=Q(effects__gt=0)),
        in_doubt=Count("pk", filter=Q(doubt=True)),
    )
    return {cause: ToReview(*counts) for cause, *counts in rows}


def change_something(dice, causes, letters):
    """`letters` are those that it may change or remove."""
    trace = {"effects": dice.randrange(3), "doubt": dice.random() < 0.5}
    ids = list(letters.values_list("pk", flat=True))
    some = Letter.objects.filter(pk__in=dice.sample(ids, min(len(ids), dice.randrange(4))))
    match dice.choice(["save", "copy", "settle", "reopen", "revise", "move", "remove"]):
        case "save":
            new_letter(dice.choice(causes), **trace).save()
        case "copy":
            bulk.insert([new_letter(dice.choice(causes), **trace) for _ in range(3)])
        case "settle":
            some.update(status=LetterStatus.DISCARDED, settled_at=timezone.now())
        case "reopen":
            some.update(status=dice.choice(["pending_review", "compensating"]), settled_at=None)
        case "revise":
            some.update(**trace)
        case "move":
            some.update(cause=dice.choice(causes))
        case "remove":
            some.delete()


@pytest.mark.parametrize("seed", range(2))
def test_they_equal_a_count_after_any_change_or_rollback(causes, seed):
    dice = random.Random(seed)
    for _ in range(60):
        with transaction.atomic():
            change_something(dice, causes, Letter.objects.all())
            assert tallies.largest(10) == counted()
            transaction.set_rollback(dice.random() < 0.2)
        assert tallies.largest(10) == counted()
    assert tallies.total().letters == Letter.objects.filter(status="pending_review").count() > 0
    assert Tally.objects.count() == len(counted())


def in_another_transaction(do):
    """It fails if it has to wait for a lock."""

    def impatiently():
        try:
            with connection.cursor() as cursor:
                cursor.execute("SET lock_timeout = '2s'")
            return do()
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        return pool.submit(impatiently).result()


@pytest.mark.parametrize("rolled_back", [False, True])
def test_letters_of_one_cause_do_not_wait_for_each_other(causes, rolled_back):
    mail = causes[0]
    [first] = bulk.insert([new_letter(mail, doubt=True)])
    with transaction.atomic():
        new_letter(mail).save()
        in_another_transaction(first.delete)
        assert in_another_transaction(lambda: tallies.largest(10)) == {}
        in_another_transaction(lambda: new_letter(mail, effects=1).save())
        assert in_another_transaction(tallies.total) == ToReview(letters=1, with_effects=1)
        transaction.set_rollback(rolled_back)
    assert tallies.largest(10) == counted()
    new_letter(mail).save()
    assert (Tally.objects.count(), tallies.largest(10)) == (1, counted())


def test_a_team_counts_only_its_own(causes, configure):
    configure('teams.post = { workflows = ["mail"] }')
    mail, bank, _ = causes
    bulk.insert([new_letter(mail), new_letter(bank), new_letter(bank)])
    assert tallies.by_provider() == {"mail": 1, "bank": 2}
    with teams.reaching(["post"]):
        assert tallies.total() == ToReview(letters=1)
        assert tallies.of_causes([bank.pk]) == ToReview()
        assert (list(tallies.largest(10)), tallies.by_provider()) == ([mail.pk], {"mail": 1})


def test_a_dump_that_is_loaded_twice_is_counted_once(causes, tmp_path):
    bulk.insert([new_letter(cause) for cause in causes])
    dump = str(tmp_path / "dump.json")
    call_command("dumpdata", "evidence", "deadletters", output=dump, verbosity=0)
    empty_database()
    for _ in range(2):
        call_command("loaddata", dump, verbosity=0)
        assert tallies.total().letters == 3


def test_they_go_with_the_letters_when_the_table_is_emptied(causes):
    new_letter(causes[0]).save()
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE deadletters_letter CASCADE")
    assert tallies.total() == ToReview()

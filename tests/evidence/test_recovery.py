"""A restored database: the world may be ahead of it."""

from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from deadletters import recovery
from deadletters.models import AuditEntry, Rule
from deadletters.providers import resume
from deadletters.rules import editing
from evidence import Rejected, providers
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.models import Run
from tests.support import ANA, act, drain, letter_of, plan_of, resolve, status_of, text


def hold_and_resume():
    recovery.pause_everything(actor=ANA, reason="restored")
    for name in catalog().providers:
        resume(name, actor=ANA, reason="checked")


def test_a_hold_lets_nothing_go_out(world):
    world.start("r", "draft", "charge")
    editing.save(Rule(name="all"), actor=ANA)
    Rule.objects.update(enabled=True)
    assert recovery.pause_everything(actor=ANA, reason="restored") == 1
    drain()
    assert world.calls == []
    assert all(state.row.paused for state in providers.states().values())
    assert not Rule.objects.get().enabled
    assert AuditEntry.objects.get(action="database.hold").detail["rules_off"] == 1


def test_each_unfinished_effect_is_doubt_until_a_person_settles_it(world):
    world.start("r", "draft", "charge", "mail")
    hold_and_resume()
    drain()
    assert (letter_of("r").error_code, letter_of("r").step.step_id) == ("restored", "charge")

    resolve("r", "accepted", result={"id": "ch_1"})
    drain()
    assert (letter_of("r").doubt, letter_of("r").step.step_id) == (True, "mail")
    assert world.effects() == []

    resolve("r", "rejected")
    act("replay", "r")
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["mail"])


def test_a_letter_may_have_been_replayed_since_the_backup(world, signed_in):
    letter = world.fail("r", "charge", how=Rejected("No."))
    hold_and_resume()
    assert "was restored" in text(signed_in().get(letter.get_absolute_url()))
    assert [line.treatment for line in plan_of("r").lines] == ["may_have_run"]
    act("replay", "r")
    drain()
    assert letter_of("r").doubt and world.effects() == []
    resolve("r", "rejected")
    assert [line.treatment for line in plan_of("r").lines] == ["runs"]


def test_a_compensation_may_have_run_since_the_backup_and_so_may_the_run(world, signed_in):
    letter = world.fail("r", "charge", "mail", how=Rejected("No."))
    world.fail("bare", "charge", how=Rejected("No."))
    hold_and_resume()
    assert [(line.name, line.treatment) for line in plan_of("r", "compensate").lines] == [
        ("mail", "may_have_run"),
        ("charge", "undoes"),
        ("the undo of charge", "may_have_run"),
    ]
    assert "is not known, and is not undone" in text(signed_in().get(letter.get_absolute_url()))
    assert plan_of("bare", "compensate").blocker.code == "nothing_known_to_undo"
    act("compensate", "r")
    drain()
    resolve("r", "rejected")
    assert [line.name for line in plan_of("r", "compensate").lines] == ["mail", "charge"]
    act("compensate", "r")
    drain()
    assert (status_of("r"), world.effects()) == ("compensated", ["charge", "refund"])


@pytest.mark.parametrize("command", [["hold"], ["restore", "nixie.dump"]])
def test_nothing_is_restored_or_held_without_the_providers_to_pause(db, command):
    with pytest.raises(ConfigError, match="NIXIE_CONFIG"):
        call_command(*command)


def test_a_key_is_sent_again_only_while_the_provider_would_drop_it(world):
    world.start("fresh", "pay")
    world.start("old", "pay")
    Run.objects.filter(run_id="old").update(created_at=timezone.now() - timedelta(days=1))
    hold_and_resume()
    world.start("later", "mail")
    drain()
    assert [status_of(run) for run in ("fresh", "old", "later")] == [
        "succeeded",
        "dead",
        "succeeded",
    ]
    assert sorted(key for _, key in world.calls) == ["fresh:pay", "later:mail"]

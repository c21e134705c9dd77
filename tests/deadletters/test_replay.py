from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from deadletters import actions, stopped_runs
from deadletters.models import AuditEntry, Letter
from evidence import Rejected
from evidence.errors import Conflict, Forbidden, Invalid
from evidence.models import Step
from tests.support import ANA, act, drain, letter_of, plan_of, resolve, status_of, step_of
from tests.world import LOST

REFUSED = Rejected("no such mailbox")


def marks(plan):
    return [(line.step.step_id, line.treatment) for line in plan.lines]


def test_a_replay_resumes_from_the_checkpoint_under_the_same_key(world):
    world.fail("r", "charge", "mail", how=REFUSED)
    assert marks(plan_of("r")) == [("charge", "reused"), ("mail", "runs")]
    act("replay", "r", reason="mailbox restored")
    drain()
    assert (status_of("r"), letter_of("r").status) == ("succeeded", "replayed")
    assert [key for _, key in world.calls] == ["r:charge", "r:mail", "r:mail"]
    entry = AuditEntry.objects.get()
    assert (entry.actor, entry.action, entry.reason) == ("ana", "letter.replay", "mailbox restored")


def test_a_replay_that_fails_again_opens_a_linked_letter(world):
    first = world.fail("r", "mail", how=REFUSED)
    world.script("mail", REFUSED)
    act("replay", "r")
    drain()
    assert (letter_of("r").previous, letter_of("r").status) == (first, "pending_review")


def test_repeating_an_effect_needs_the_plan_that_was_shown(world):
    world.fail("r", "draft", "charge", "mail", how=REFUSED)
    plan = plan_of("r", from_step="charge")
    assert marks(plan) == [("draft", "reused"), ("charge", "repeats_effect"), ("mail", "runs")]
    with pytest.raises(Conflict, match="may repeat the effect of charge"):
        act("replay", "r", from_step="charge")
    with pytest.raises(Conflict, match="plan has changed"):
        act("replay", "r", from_step="charge", plan_hash=plan_of("r").hash)
    act("replay", "r", from_step="charge", plan_hash=plan.hash)
    drain()
    assert [key for tool, key in world.calls if tool == "charge"] == ["r:charge", "r:charge:2"]
    assert Step.objects.filter(step_id="charge", status="accepted").count() == 2


def test_a_repeat_that_failed_is_still_a_repeat_the_next_time(world):
    world.fail("r", "charge", "mail", how=REFUSED)
    world.script("charge", Rejected("declined"))
    act("replay", "r", from_step="charge", plan_hash=plan_of("r", from_step="charge").hash)
    drain()
    assert marks(plan_of("r"))[0] == ("charge", "repeats_effect")


@pytest.mark.parametrize(("start", "cause"), [("nope", "no step"), ("mail", "cannot skip charge")])
def test_a_replay_cannot_start_just_anywhere(world, start, cause):
    world.script("charge", REFUSED)
    world.start("r", "charge", "mail")
    drain()
    with pytest.raises(Invalid, match=cause):
        act("replay", "r", from_step=start)


def test_a_refusal_that_the_provider_stored_is_replayed_under_a_new_key(world):
    world.setup(pay={"stores_refusals": True})
    world.fail("r", "pay", how=Rejected("declined"))
    act("replay", "r")
    drain()
    assert [key for _, key in world.calls] == ["r:pay", "r:pay:2"]


def test_doubt_blocks_a_replay_until_it_is_resolved(world):
    world.fail("r", "charge", how=RuntimeError("socket closed"))
    assert marks(plan_of("r")) == [("charge", "blocked_by_doubt")]
    for options in ({}, {"resend": True}, {"payload": {"for": "x"}}):
        with pytest.raises(Conflict, match="Settle that doubt"):
            act("replay", "r", plan_hash=plan_of("r", **options).hash, **options)
    resolve("r", "rejected")
    assert (letter_of("r").status, letter_of("r").doubt) == ("pending_review", False)
    act("replay", "r")
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge"])


def test_a_step_in_doubt_can_be_resent_while_its_provider_drops_repeats(world):
    world.setup(pay={"max_attempts": 1})
    world.fail("r", "pay", how=LOST)
    act("replay", "r", resend=True)
    drain()
    assert (status_of("r"), len(world.calls), world.effects()) == ("succeeded", 2, ["pay"])


def test_resolving_as_accepted_goes_on_with_the_given_result(world):
    world.script("charge", LOST)
    world.start("r", "charge", "mail")
    drain()
    with pytest.raises(Invalid, match="result"):
        resolve("r", "accepted", result="not an object")
    resolve("r", "accepted", result={"id": "ch_9"}, provider_message_id="ch_9")
    drain()
    assert (status_of("r"), letter_of("r").status) == ("succeeded", "resolved")
    assert (step_of("r", "charge").result, world.effects()) == ({"id": "ch_9"}, ["charge", "mail"])


def test_an_expired_run_needs_a_new_deadline(world):
    world.start("r", "mail", expires_at=timezone.now())
    drain()
    with pytest.raises(Conflict, match="deadline has passed"):
        act("replay", "r")
    act("replay", "r", expires_at=timezone.now() + timedelta(hours=1))
    drain()
    assert status_of("r") == "succeeded"


def test_a_discard_can_be_taken_back(world):
    letter = world.fail("r", "charge", "mail", how=REFUSED)
    act("discard", "r")
    assert (status_of("r"), AuditEntry.objects.get().detail["left_standing"]) == (
        "discarded",
        ["charge"],
    )
    with stopped_runs.locked(letter.pk) as case:
        actions.undo_discard(case, actor=ANA, reason="wrong letter")
    assert (status_of("r"), letter_of("r").status) == ("dead", "pending_review")
    # The letter looks as it did, but a page opened before the discard is stale all the same.
    with (
        pytest.raises(Conflict, match="ana restored it"),
        stopped_runs.locked(letter.pk, letter.version),
    ):
        pass


@pytest.mark.parametrize("action", ["replay", "compensate", "discard"])
def test_an_action_needs_a_reason_and_an_operator(world, action):
    world.fail("r", "charge", "mail", how=REFUSED)
    with pytest.raises(Invalid, match="reason"):
        act(action, "r", reason=" \n")
    with pytest.raises(Forbidden):
        act(action, "r", actor=replace(ANA, role="viewer"))
    assert (Letter.objects.get().pending, AuditEntry.objects.count()) == (True, 0)


def test_of_racing_actions_one_wins_and_the_others_are_told_who(world):
    world.fail("r", "charge", "mail", how=REFUSED)

    def race(number):
        try:
            act("replay", "r", actor=replace(ANA, name=f"op{number}"), reason="it is back")
            return ""
        except Conflict as conflict:
            return str(conflict)
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        told = list(pool.map(race, range(6)))
    drain()
    assert told.count("") == 1
    assert all(f"op{told.index('')} replayed it" in text for text in told if text)
    assert world.effects() == ["charge", "mail"]

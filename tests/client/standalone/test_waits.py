"""Scripted approvals, sleeps and signals, with the stand-in that needs no server."""

import asyncio

import pytest
from nixie_client import Refused, Waiting, effect, testing
from nixie_client.testing import Approve, Decline, Expire


@effect("grant", approve=True)
def grant(cents: int) -> int:
    return cents


def outcome_of(cents):
    try:
        return grant(cents)
    except Refused as refusal:
        return refusal.code


def test_answers_are_given_in_their_order_and_met_again():
    answers = [Approve(), Approve({"cents": 1}), Decline("too much"), Expire()]
    nixie = testing.Client(answers={"grant": answers})
    for _time in range(2):
        with nixie.guard("run", "test"):
            assert [outcome_of(5) for _ in answers] == [5, 1, "declined", "approval_expired"]


def test_sleeps_and_timeouts_pass_at_once():
    async def main():
        async with testing.guard(signals={"reply": ["yes", "no"]}) as run:
            await run.asleep("nap", 86400)
            return [await run.await_for(step_id, "reply", timeout=86400) for step_id in "abc"]

    assert asyncio.run(main()) == ["yes", "no", None]


def test_a_wait_that_nothing_ends_leaves_the_run_until_the_test_ends_it():
    nixie = testing.Client()

    def work():
        with nixie.guard("run", "test") as run:
            run.result = [grant(5), run.wait_for("reply", "reply")]

    with pytest.raises(Waiting, match="approval"):
        work()
    nixie.answer("grant", Approve())
    with pytest.raises(Waiting, match="signal"):
        work()
    assert nixie.runs["run"].status == "waiting"
    nixie.signal("run", "mail-1", "reply", "thanks")
    work()
    assert nixie.runs["run"].result == [5, "thanks"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: effect("grant", approve=lambda cents: cents > 5)(print),
        lambda: effect("grant", approve_if=lambda cents: cents > 5)(print),
        lambda: testing.Client(answers={"grant": True}),
        lambda: testing.Client(signals={"reply": "yes"}),
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused(mistake):
    with pytest.raises(TypeError, match=r"approve_if|An answer is|are a list"):
        mistake()

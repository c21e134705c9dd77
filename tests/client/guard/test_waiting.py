"""Approvals, sleeps, signals and cancels, for agents that block and agents that leave."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db.models.functions import Now
from nixie_client import (
    Client,
    NixieError,
    Refused,
    Stopped,
    Waiting,
    carry,
    current_run,
    effect,
    testing,
)
from pydantic import SecretStr

from dashboard.access import accounts
from dashboard.models import Token
from deadletters import approvals
from evidence.models import Approval, Run, Step
from tests.client.guard.conftest import interrupted, lapse, open_letter, serving
from tests.client.guard.shop import ledger, mail, write
from tests.support import ANA, act, letter_of, until
from tests.waiting.helpers import cancel, shown

LARGE = {"properties": {"cents": {"minimum": 100}}}


@effect("credit", approve_if=LARGE)
def credit(cents: int) -> int:
    write(f"credit {cents}")
    return cents


@effect("credit", approve=True)
async def async_credit(cents: int) -> int:
    write(f"credit {cents}")
    return cents


def asked(run_id):
    pending = Approval.objects.filter(step__run__run_id=run_id, status="pending")
    until(pending.exists)
    return pending.first().pk


def approve(run_id, **details):
    approvals.approve(asked(run_id), actor=ANA, **details)


def decline(run_id):
    approvals.decline(asked(run_id), actor=ANA, reason="too much")


def is_left_waiting(run_id):
    left = Run.objects.filter(run_id=run_id, held_until=None, wanted_since=None)
    return left.exists() and shown(run_id) == "waiting"


@pytest.fixture
def blocked(nixie, run_id):
    """`blocked(function)` calls it in a plain guard in a thread, and returns the future."""

    def guarded(function, client):
        with client.guard(run_id, "support") as run:
            run.result = function()
        return run.result

    with ThreadPoolExecutor() as pool:
        yield lambda function, client=nixie: pool.submit(guarded, function, client)
        if Run.objects.get(run_id=run_id).status == "running":
            cancel(run_id)


def test_a_plain_guard_blocks_through_two_approvals_and_gets_the_edit(blocked, nixie, run_id):
    outcome = blocked(lambda: [credit(1), credit(500), credit(500)])
    approve(run_id, payload={"cents": 200})
    approve(run_id)
    assert outcome.result(30) == [1, 200, 500]
    assert ledger() == ["credit 1", "credit 200", "credit 500"]
    assert nixie.run(run_id)["result"] == [1, 200, 500]


def test_a_no_may_be_caught_and_is_otherwise_a_letter(blocked, nixie, run_id):
    def work():
        with pytest.raises(Refused) as refusal:
            credit(500)
        write(f"{refusal.value.code}: {refusal.value.message}")
        effect("credit", approve=True, approve_within=0.01)(write)("never")

    outcome = blocked(work)
    decline(run_id)
    assert outcome.exception(30).code == "approval_expired"
    assert ledger() == ["declined: Declined by ana: too much"]
    assert letter_of(run_id).reason == "declined"


def test_the_stand_in_too_asks_only_about_a_payload_that_fits():
    with testing.guard(answers={"credit": testing.Decline("too much")}):
        assert credit(99) == 99
        with pytest.raises(Refused, match="too much"):
            credit(100)


def test_a_cancel_raises_stopped_in_an_agent_that_blocks(blocked, run_id):
    outcome = blocked(lambda: credit(500))
    asked(run_id)
    cancel(run_id)
    assert isinstance(outcome.exception(30), Stopped)
    assert (open_letter(run_id).reason, ledger()) == ("cancelled", [])


def test_an_agent_that_blocks_outlasts_an_outage(blocked, wired, wire, run_id):
    is_blocked = threading.Event()
    wire.before_answer["calls"] = is_blocked.set
    outcome = blocked(lambda: credit(500), wired)
    assert is_blocked.wait(30)
    wire.cut_at("calls")
    until(lambda: wire.is_cut)
    lapse(run_id)
    approve(run_id)
    wire.mend()
    assert outcome.result(30) == 500
    assert ledger() == ["credit 500"]


def test_a_served_run_holds_no_thread_through_each_of_its_waits(nixie, run_id):
    async def follow_up(_ticket):
        run = current_run()
        try:
            await async_credit(500)
            await run.asleep("a-day", timedelta(days=1))
            return await run.await_for("reply", "reply")
        except Exception:
            write("mistaken for a failure")

    interrupted(nixie, run_id, workflow=run_id)
    interrupted(nixie, f"{run_id}-other", workflow=f"{run_id}-other")
    workflows = {run_id: follow_up, f"{run_id}-other": lambda: None}
    steps = Step.objects.filter(run__run_id=run_id, waiting=True)
    with serving(nixie, workflows, concurrency=1, block_for=0):
        until(lambda: is_left_waiting(run_id) and shown(f"{run_id}-other") == "succeeded")
        approve(run_id)
        until(lambda: steps.filter(step_id="a-day").exists() and is_left_waiting(run_id))
        steps.update(wake_at=Now())
        until(lambda: steps.filter(step_id="reply").exists() and is_left_waiting(run_id))
        nixie.signal(run_id, "mail-1", "reply", {"owed": Decimal("1.50")})
        until(lambda: shown(run_id) == "succeeded")
    assert nixie.run(run_id)["result"] == {"owed": "1.50"}
    assert ledger() == ["credit 500"]


def test_serve_ends_although_its_runs_would_block_for_ever(nixie, run_id):
    interrupted(nixie, run_id, workflow=run_id)
    with serving(nixie, {run_id: lambda: credit(500)}, block_for=None):
        asked(run_id)
    assert is_left_waiting(run_id)


def test_a_run_is_left_only_after_the_calls_beside_its_waits(nixie, run_id):
    @effect("slow")
    async def slow():
        await asyncio.sleep(0.7)
        write("slow")

    async def branch():
        await slow()
        await asyncio.to_thread(mail, "after it")

    async def main():
        async with (
            nixie.guard(run_id, "support", block_for=0.5) as run,
            asyncio.TaskGroup() as group,
        ):
            group.create_task(async_credit(500))
            group.create_task(run.await_for("reply", "reply"))
            group.create_task(branch())

    with pytest.raises(Waiting) as left:
        asyncio.run(main())
    assert sorted(left.value.waits.values()) == ["approval", "signal"]
    assert ledger() == ["slow", "mail"]
    assert is_left_waiting(run_id)
    approve(run_id)
    nixie.signal(run_id, "mail-1", "reply")
    asyncio.run(main())
    assert (shown(run_id), ledger()) == ("succeeded", ["slow", "mail", "credit 500"])


def test_code_that_swallows_waiting_starts_nothing_and_does_not_succeed(nixie, run_id):
    with pytest.raises(Waiting), nixie.guard(run_id, "support", block_for=0):
        for call in (lambda: credit(500), lambda: mail("It failed")):
            with contextlib.suppress(BaseException):
                call()
    assert is_left_waiting(run_id)
    assert ledger() == []


def test_an_agent_that_is_killed_in_each_of_two_waits_needs_no_person(agent, nixie, run_id):
    for step_id in ("first", "second"):
        process = agent(run_id, WAITS="first second")
        until(Step.objects.filter(run__run_id=run_id, step_id=step_id, waiting=True).exists)
        process.kill()
        process.wait()
        lapse(run_id)
        assert shown(run_id) == "waiting"
        nixie.signal(run_id, step_id, "reply", step_id)
    assert agent(run_id, WAITS="first second").wait() == 0
    assert ledger() == ["charge 5.00", "mail"]
    assert nixie.run(run_id)["result"] == ["first", "second"]
    assert letter_of(run_id) is None


def test_short_waits_pass_in_place_and_senseless_ones_store_nothing(nixie, run_id):
    with nixie.guard(run_id, "support") as run:
        run.sleep("nap", 0.1)
        assert run.wait_for("reply", "reply", timeout=0.1) is None
        for seconds in (-1, float("nan"), "5"):
            with pytest.raises(ValueError, match="from 0 up to a year"):
                run.sleep("bad", seconds)
        with pytest.raises(NixieError, match="approve_if"):
            effect("odd", approve_if={"type": "no such"})(write)("never")
    assert [step["step_id"] for step in nixie.run(run_id)["steps"]] == ["nap", "reply"]


@pytest.mark.parametrize("result", [object(), "\x00", [SecretStr("key")]], ids=type)
def test_a_result_that_cannot_be_stored_is_dropped(nixie, run_id, result):
    interrupted(nixie, run_id)
    nixie.resume(run_id, {"support": lambda: result})
    assert (shown(run_id), nixie.run(run_id)["result"]) == ("succeeded", None)


def test_a_workers_steps_wait_as_the_guard_says_and_not_by_their_timeout(nixie, run_id):
    def post(step_id, tool):
        return nixie.step(run_id, step_id, tool, {}, timeout=30)["status"]

    def work():
        with ThreadPoolExecutor() as pool:
            first = pool.submit(carry(post), "first", "post_if_approved")
            asked(run_id)
            second = pool.submit(carry(post), "second", "post")
            return [first.result(), second.result()]

    with pytest.raises(Waiting), nixie.guard(run_id, "support", block_for=0.5):
        work()
    with pytest.raises(Waiting), nixie.guard(run_id, "support", block_for=0.5):
        nixie.step(run_id, "first", "post_if_approved", {}, timeout=0)
    approve(run_id)
    until(lambda: nixie.resume(run_id, {"support": lambda: post("first", "post_if_approved")}))
    until(lambda: shown(run_id) == "succeeded")


def test_an_operators_client_answers_the_steps_of_an_open_run(nixie, run_id):
    token = Token(name=run_id, role="operator")
    operator = Client(token=accounts.add_token(actor=accounts.COMMAND_LINE, token=token))
    nixie.start_run(run_id, "support", open=True)

    def ask(step_id, timeout=30):
        return nixie.step(run_id, step_id, "post_if_approved", {}, timeout=timeout)

    def waiting_approval(step_id):
        with pytest.raises(TimeoutError):
            ask(step_id, timeout=0)
        asked(run_id)
        with pytest.raises(TimeoutError, match="approval, and goes out if they give it"):
            ask(step_id, timeout=0)
        (approval,) = nixie.approvals(run_id=run_id)
        return approval["id"]

    operator.approve(waiting_approval("first"))
    assert ask("first")["status"] == "accepted"
    operator.decline(waiting_approval("second"), "too much")
    with pytest.raises(Stopped):
        ask("second")
    act("replay", run_id)
    assert operator.cancel(run_id, "wrong customer")["status"] == "dead"
    assert len(list(operator.approvals(run_id=run_id, ended=True, limit=1))) >= 2

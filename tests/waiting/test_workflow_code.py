"""What a Python workflow can do: catch a refusal, sleep, wait for a signal, return a value."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from random import random

import pytest
from django.utils import timezone
from pydantic import SecretStr

from dashboard.measures import queue
from evidence import Refused, Rejected, Retryable, start_run
from evidence.models import Event, Run, Signal
from evidence.reconciliation import events
from tests.docs.blocks import blocks
from tests.support import act, drain, letter_of, plan_of, resolve, step_of
from tests.waiting.helpers import cancel, decline, let_the_deadlines_pass, replay, shown, start
from tests.world import LOST

DECLINED = Rejected("The card was declined.", code="card_declined")


def careful(run, _, tool="charge"):
    try:
        run.step("charge", tool, {}, raise_refusal=True)
    except Refused as refused:
        run.step("mail", "mail", {"code": refused.code, "why": refused.message})


def result(api):
    return api("agent").get("/runs/r").json()["result"]


def signal(api, signal_id="s1", name="reply", data="yes", run_id="r"):
    return api("agent").post(f"/runs/{run_id}/signals", signal_id=signal_id, name=name, data=data)


def test_a_caught_refusal_is_met_again_by_a_resumed_run(world):
    world.script("charge", DECLINED)
    world.script("mail", *[Retryable("down")] * 3)
    start(careful)
    assert [line.treatment for line in plan_of("r").lines] == ["refused_again", "runs"]
    replay()
    assert shown() == "succeeded"
    assert world.effects("mail") == [{"code": "card_declined", "why": "The card was declined."}]
    assert [tool for tool, _ in world.calls].count("charge") == 1


def test_an_invalid_action_can_be_caught(world):
    start(lambda run, _: careful(run, _, tool="made_up"))
    assert world.effects("mail")[0]["code"] == "unknown_tool"
    assert shown() == "succeeded"


def test_a_declined_approval_can_be_caught(world):
    world.setup(charge={"approve": True})
    start(careful)
    decline()
    assert world.effects("mail") == [{"code": "declined", "why": "Declined by ana: too much"}]


@pytest.mark.parametrize(
    ("calls", "reason"),
    [([LOST], "unknown_outcome"), ([Retryable("down")] * 3, "exhausted")],
)
def test_nothing_else_can_be_caught(world, calls, reason):
    world.script("charge", *calls)
    start(careful)
    assert letter_of("r").reason == reason
    assert world.effects("mail") == []


def test_a_refusal_after_doubt_cannot_be_caught(world):
    world.script("pay", LOST, DECLINED)
    start(lambda run, _: careful(run, _, tool="pay"))
    assert letter_of("r").reason == "unknown_outcome"


def test_an_uncaught_refusal_stops_the_run_and_a_replay_calls_again(world):
    world.script("charge", DECLINED, DECLINED)
    start(lambda run, _: run.step("charge", "charge", {}, raise_refusal=True))
    for _ in range(2):
        assert (letter_of("r").reason, letter_of("r").error_code) == ("rejected", "card_declined")
        replay()
    assert (shown(), world.effects()) == ("succeeded", ["charge"])


def test_code_that_tidies_up_and_raises_again_can_be_replayed(world):
    def tidy(run, _):
        try:
            run.step("charge", "charge", {}, raise_refusal=True)
        except Refused:
            run.step("sorry", "mail", {})
            raise
        run.step("reserve", "reserve", {})

    world.script("charge", DECLINED, DECLINED)
    start(tidy)
    replay()
    replay()
    assert (shown(), world.effects()) == ("succeeded", ["mail", "charge", "reserve"])


def test_a_sleep_holds_nothing_and_keeps_its_time_through_a_replay(world, api):
    def reminder(run, _):
        run.sleep("nap", timedelta(days=3, seconds=random()))
        run.step("mail", "mail", {})

    start(reminder)
    wake_at = step_of("r", "nap").wake_at
    assert abs(wake_at - timezone.now() - timedelta(days=3)) < timedelta(minutes=5)
    assert abs(Run.objects.get().due_at - wake_at) < timedelta(minutes=1)
    assert api().get("/runs/r").json()["status"] == "waiting"
    assert not queue.waiting().exists()
    cancel()
    replay()
    assert (shown(), step_of("r", "nap").wake_at) == ("waiting", wake_at)
    let_the_deadlines_pass()
    drain()
    assert (shown(), world.effects()) == ("succeeded", ["mail"])


def test_a_runs_deadline_ends_a_sleep(world):
    expires_at = timezone.now() + timedelta(hours=1)
    start(lambda run, _: run.sleep("nap", 86400), expires_at=expires_at)
    assert abs(Run.objects.get().due_at - expires_at) < timedelta(minutes=1)


@pytest.mark.parametrize("seconds", [-1, "5", None, float("nan"), 10**12])
def test_a_sleep_that_makes_no_sense_is_named(world, seconds):
    start(lambda run, _: run.sleep("nap", seconds))
    assert letter_of("r").reason == "workflow_error"
    assert not Run.objects.get().steps.exists()


def two_replies(run, _):
    return [run.wait_for(f"w{number}", "reply", timeout=60) for number in range(2)]


def test_signals_come_in_order_and_each_counts_once(world, api):
    start(two_replies)
    assert signal(api, name="other", signal_id="s0").status_code == 201
    drain()
    assert step_of("r", "w0").waiting
    assert [signal(api).status_code for _ in range(2)] == [201, 200]
    drain()
    assert shown() == "waiting"
    let_the_deadlines_pass()
    drain()
    assert result(api) == ["yes", None]
    assert signal(api).status_code == 200
    assert signal(api, "s2").status_code == 409
    assert Signal.objects.count() == 2


def test_a_signal_to_a_letter_is_kept_and_a_rewind_gets_it_again(world, api):
    def flow(run, _):
        run.step("draft", "draft", {})
        reply = run.wait_for("w", "reply")
        run.step("mail", "mail", {"reply": reply})

    world.script("draft", DECLINED)
    world.script("mail", DECLINED)
    start(flow)
    signal(api, data={"text": "go"})
    drain()
    assert shown() == "dead"
    replay()
    replay(from_step="draft")
    assert world.effects("mail") == [{"reply": {"text": "go"}}]


def test_a_compensated_run_takes_no_signal(world, api):
    world.fail("r", "charge", "mail", how=DECLINED)
    act("compensate", "r")
    drain()
    assert signal(api).status_code == 409
    assert signal(api, run_id="none").status_code == 404


@dataclass
class Receipt:
    on: date


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Receipt(date(2030, 1, 2)), {"on": "2030-01-02"}),
        (0, 0),
        ([SecretStr("hunter2")], ["**********"]),
        (object(), None),
        ("x" * 2**22, None),
    ],
    ids=["dataclass", "zero", "secret", "object", "large"],
)
def test_the_return_value_is_kept_if_it_can_be(world, api, value, stored):
    start(lambda run, _: value)
    assert (shown(), result(api)) == ("succeeded", stored)


def test_the_manuals_workflows_run(world, api):
    for page in ("docs/guides/agents/waiting.md", "docs/guides/agents/deploys.md"):
        exec("\n".join(blocks(page, "python")), {"__name__": "shop"})
    world.script("charge", DECLINED)
    for name in ("upgrade", "offer", "welcome"):
        start_run(name, name, {})
    signal(api, run_id="offer")
    drain()
    let_the_deadlines_pass()
    drain()
    assert dict(Run.objects.filter(status="succeeded").values_list("run_id", "result")) == {
        "upgrade": {"paid": False, "why": "card_declined"},
        "offer": {"answered": True},
        "welcome": None,
    }


def test_a_sleep_until_a_date_goes_on_once_that_has_passed(world):
    seconds_left = [60, -1]
    start(lambda run, _: run.sleep("until", seconds_left.pop(0)))
    let_the_deadlines_pass()
    drain()
    assert shown() == "succeeded"


@pytest.mark.parametrize(("name", "timeout"), [("a\0b", None), ("reply", Decimal(5))])
def test_a_wait_that_cannot_be_kept_is_named(world, name, timeout):
    start(lambda run, _: run.wait_for("w", name, timeout))
    assert "The wait 'w' is not possible" in letter_of("r").error_message


def test_a_rewind_starts_the_clock_of_a_wait_again(world):
    def offer(run, _):
        run.step("mail", "mail", {})
        run.wait_for("w", "reply", timeout=60)

    start(offer)
    let_the_deadlines_pass()
    cancel()
    replay(from_step="mail")
    assert (shown(), world.effects()) == ("waiting", ["mail", "mail"])


def test_a_caught_refusal_gives_way_to_proof_that_the_step_happened(world):
    def patient(run, _):
        careful(run, _)
        run.sleep("nap", 60)

    world.script("charge", LOST, DECLINED)
    start(patient)
    resolve("r", "rejected")
    replay()
    events.add(step_of("r", "charge"), Event(kind="lookup", source="p", outcome="accepted"))
    resolve("r", "accepted", then="hold", result={"id": "ch_1"})
    assert plan_of("r").repeats == []


def test_a_lazy_return_value_takes_no_step(world):
    start(lambda run, _: map(lambda name: run.step(name, name, {}), ["charge"]))  # noqa: C417
    assert (shown(), world.calls) == ("succeeded", [])


def test_a_signal_and_a_result_keep_any_text(world, api):
    start(lambda run, _: run.wait_for("w", "reply"))
    assert signal(api, name="a\0b").status_code == 422
    assert signal(api, data="a\0\ud800").status_code == 201
    drain()
    assert result(api) == "a\0\ud800"

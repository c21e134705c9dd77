"""Python workflows, and open runs whose agent is elsewhere."""

import threading
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone
from pydantic import BaseModel, SecretStr

from evidence import Rejected, Retryable, catalog, start_run
from evidence.engine.kinds import carry
from evidence.engine.worker import Worker
from evidence.errors import Conflict
from evidence.models import Run, Step
from evidence.receipts import Outcome, Receipt
from evidence.requests import StepRequest
from evidence.submissions import add_step, close_run
from evidence.tools.python import PythonTool
from tests.faults.mishaps import Stall, claim, crash, working
from tests.support import act, drain, letter_of, plan_of, resolve, status_of, step_of, until
from tests.world import LOST


def deploy(function):
    catalog.python_workflows["flow"] = function
    catalog.catalog.cache_clear()


def start(function, input=None):
    deploy(function)
    start_run("r", "flow", input)
    drain()


def replay(**options):
    act("replay", "r", plan_hash=plan_of("r", **options).hash, **options)
    drain()


def marks(**options):
    return [(line.step.step_id, line.treatment) for line in plan_of("r", **options).lines]


def renewal(run, _):
    draft = run.step("draft", "draft", {})
    run.step("charge", "charge", {"cents": draft.get("cents", 500)})
    run.step("mail", "mail", {"text": draft["id"]})


def test_an_agent_loop_branches_on_results_and_resumes_after_a_crash(world):
    def agent(run, _):
        for turn in range(10):
            if not (tool := run.step(f"think{turn}", "draft", {"turn": turn})["tool"]):
                return
            run.step(f"act{turn}", tool, {})

    world.script("draft", *(lambda tool=tool: {"tool": tool} for tool in ("charge", "pay", "")))
    deploy(agent)
    start_run("r", "flow")
    crash("pay")
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge", "pay"])
    assert len(world.effects("draft")) == 3


def test_a_resumed_workflow_gets_stored_results_that_it_cannot_spoil(world):
    seen = []

    def flow(run, order):
        draft = run.step("draft", "draft", {})
        seen.append((draft.pop("id"), order.pop("n")))
        run.step("mail", "mail", {})

    world.script("mail", Retryable(), Rejected())
    start(flow, {"n": 9007199254740993})
    replay()
    assert (status_of("r"), seen) == ("succeeded", [("draft_1", 9007199254740993)] * 3)


@pytest.mark.parametrize("caught", [Exception, BaseException])
@pytest.mark.parametrize(("how", "reason"), [(Rejected(), "rejected"), (LOST, "unknown_outcome")])
def test_a_stop_cannot_be_swallowed_and_no_step_follows_it(world, caught, how, reason):
    def flow(run, _):
        try:
            with suppress(caught):
                run.step("charge", "charge", {})
        finally:
            with suppress(caught):
                run.step("mail", "mail", {})

    world.script("charge", how)
    start(flow)
    assert (status_of("r"), letter_of("r").reason) == ("dead", reason)
    assert (world.calls, Step.objects.count()) == ([("charge", "r:charge")], 1)


def test_code_that_raises_stops_the_run_and_goes_on_once_mended(world):
    def flow(run, order):
        run.step("charge", "charge", {})
        run.step("mail", "mail", {"to": order[field]})

    field = "e-mail"
    start(flow, {"email": "a@example.com"})
    letter = letter_of("r")
    assert (letter.reason, letter.error_code) == ("workflow_error", "KeyError")
    assert "order[field]" in letter.traceback
    field = "email"
    replay()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge", "mail"])


async def not_plain(run, _):
    run.step("a", "mail", {})


@pytest.mark.parametrize(
    "flow",
    [
        lambda run, _: [run.step("a", "draft", {}), run.step("a", "mail", {})],
        lambda run, _: run.step("no spaces", "mail", {}),
        lambda run, _: run.step("a", "mail", {"x": object()}),
        transaction.atomic(lambda run, _: run.step("a", "mail", {})),
        not_plain,
    ],
)
def test_a_misuse_of_run_step_is_a_workflow_error(world, flow):
    start(flow)
    assert (letter_of("r").reason, world.effects()) == ("workflow_error", [])


def test_a_model_as_payload_carries_its_secret_and_not_a_mask(world):
    class Card(BaseModel):
        token: SecretStr

    start(lambda run, _: run.step("charge", "charge", Card(token="tok_123456")))
    assert world.effects("charge") == [{"token": "tok_123456"}]


@pytest.mark.parametrize(
    "changed",
    [
        lambda run, _: [run.step("draft", "draft", {}), run.step("bill", "charge", {"cents": 500})],
        lambda run, _: [run.step("draft", "draft", {}), run.step("charge", "charge", {"cents": 1})],
        lambda run, _: run.step("draft", "draft", {}),
    ],
    ids=["renamed", "other payload", "dropped"],
)
def test_code_that_no_longer_fits_an_accepted_step_never_repeats_it(world, changed):
    world.script("mail", Rejected())
    start(renewal)
    deploy(changed)
    replay()
    assert (letter_of("r").reason, world.effects()) == ("workflow_changed", ["charge"])


def test_a_workflow_that_is_gone_stops_its_run_and_keeps_the_doubt(world):
    world.script("pay", LOST)
    deploy(lambda run, _: run.step("pay", "pay", {}))
    start_run("r", "flow")
    drain(skip_backoff=False)
    catalog.python_workflows.clear()
    catalog.catalog.cache_clear()
    drain()
    assert (letter_of("r").error_code, step_of("r", "pay").status) == ("missing", "unknown")


@pytest.mark.parametrize(("step_id", "key"), [("mail", "r:mail:2"), ("notify", "r:notify")])
def test_mended_code_may_ask_for_another_step_in_place_of_a_failed_one(world, step_id, key):
    world.script("mail", Rejected())
    start(lambda run, _: [run.step("charge", "charge", {}), run.step("mail", "mail", {"to": 1})])
    deploy(lambda run, _: [run.step("charge", "charge", {}), run.step(step_id, "mail", {"to": 2})])
    replay()
    assert (status_of("r"), world.ledger[1:]) == ("succeeded", [("mail", key, {"to": 2})])
    assert Step.objects.filter(superseded=False).count() == 2


@pytest.mark.parametrize(("cents", "charges"), [(500, [500]), (900, [500, 900])])
def test_a_rewind_may_repeat_an_effect_and_reuses_it_if_the_code_asks_alike(world, cents, charges):
    world.script("mail", Rejected())
    start(renewal)
    assert marks(from_step="draft") == [
        ("draft", "runs"),
        ("charge", "may_repeat"),
        ("mail", "runs"),
    ]
    with pytest.raises(Conflict, match="may repeat"):
        act("replay", "r", from_step="draft")
    world.script("draft", lambda: {"id": "again", "cents": cents})
    replay(from_step="draft")
    assert [payload["cents"] for payload in world.effects("charge")] == charges
    assert (status_of("r"), world.effects("mail")) == ("succeeded", [{"text": "again"}])


def test_a_rewind_that_fails_early_still_warns_on_the_next_replay(world):
    world.script("mail", Rejected())
    start(renewal)
    world.script("draft", Rejected())
    replay(from_step="draft")
    assert ("charge", "may_repeat") in marks()


def test_a_deliberate_repeat_keeps_the_edit_that_a_person_made(world):
    world.script("charge", Rejected())
    world.script("mail", Rejected())
    start(renewal)
    replay(payload={"cents": 100})
    replay(from_step="charge")
    assert (status_of("r"), world.effects("charge")) == ("succeeded", [{"cents": 100}] * 2)


def test_the_result_that_a_person_gives_reaches_the_code(world):
    world.script("charge", LOST)
    start(lambda run, _: run.step("mail", "mail", run.step("charge", "charge", {})))
    resolve("r", "accepted", result={"id": "ch_9"})
    drain()
    assert (world.effects(), world.effects("mail")) == (["charge", "mail"], [{"id": "ch_9"}])


def test_a_deploy_between_two_steps_leaves_the_new_code_free(world):
    deploy(lambda run, _: [run.step("charge", "charge", {}), run.step("mail", "mail", {"v": 1})])
    start_run("r", "flow")
    (executor,) = claim()
    world.script("charge", executor._draining.set)
    carry(executor)
    deploy(lambda run, _: [run.step("charge", "charge", {}), run.step("mail", "mail", {"v": 2})])
    drain()
    assert (status_of("r"), world.effects("mail")) == ("succeeded", [{"v": 2}])


def test_slow_code_is_named_as_such_and_takes_no_step_when_it_wakes(world):
    world.setup("[engine]\nlease = 2\ncode_timeout = 0.5")
    gate, woken = threading.Event(), []

    def flow(run, _):
        gate.wait(60)
        try:
            run.step("mail", "mail", {})
        finally:
            woken.append(1)

    deploy(flow)
    start_run("r", "flow")
    with working(4):
        letter = until(lambda: letter_of("r"))
        gate.set()
        until(lambda: woken)
    assert (letter.reason, letter.error_code) == ("workflow_error", "code_timeout")
    assert "gate.wait(60)" in letter.traceback
    assert (world.calls, woken) == ([], [1])
    replay()
    assert (status_of("r"), world.effects()) == ("succeeded", ["mail"])


@pytest.mark.parametrize("given", [{}, {"model": "mine", "prompt_version": "v1"}])
def test_a_receipt_fills_in_the_decision_that_the_caller_left_out(world, monkeypatch, given):
    detail = {"model": "small-1", "prompt_version": "v7"}
    answer = Receipt(Outcome.ACCEPTED, result={}, detail=detail)
    monkeypatch.setattr(PythonTool, "call", lambda *_: answer)
    start(lambda run, _: run.step("draft", "draft", {}, **given))
    assert Step.objects.values("model", "prompt_version").get() == (given or detail)


def add(tool, run_id="r", step_id=None):
    return add_step(run_id, StepRequest(step_id=step_id or tool, tool=tool, payload={}))


def test_an_open_run_idles_between_steps_and_ends_when_closed(world):
    start_run("r", "outside", open=True)
    for tool in ("charge", "mail"):
        drain()
        assert (add(tool)[1], add(tool)[1]) == (True, False)
    drain()
    assert (status_of("r"), world.effects()) == ("running", ["charge", "mail"])
    assert close_run("r").status == "succeeded"
    with pytest.raises(Conflict):
        add("pay")


def test_a_step_and_a_close_that_come_during_a_call_are_not_missed(world):
    world.start("r", "charge", open=True)
    worker = Stall(world, "charge")
    add("mail")
    close_run("r")
    worker.wake()
    assert status_of("r") == "running"
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge", "mail"])


@pytest.mark.parametrize(
    ("meanwhile", "status"),
    [
        (lambda: None, "dead"),
        (lambda: add("mail"), "running"),
        (lambda: close_run("r"), "succeeded"),
    ],
)
def test_an_idle_run_is_abandoned_unless_its_agent_returns_in_time(world, meanwhile, status):
    world.start("r", "charge", open=True)
    drain()
    Run.objects.update(due_at=Now())
    (executor,) = Worker(1).claim("", 1)
    meanwhile()
    carry(executor)
    drain()
    assert (status_of("r"), "mail" in world.effects()) == (status, status == "running")
    assert status != "dead" or letter_of("r").reason == "abandoned"


@pytest.mark.parametrize(("close", "status"), [(False, "running"), (True, "succeeded")])
def test_an_abandoned_run_can_be_reopened_or_closed(world, close, status):
    world.start("r", "charge", open=True)
    drain()
    Run.objects.update(due_at=Now())
    drain()
    replay(close=close)
    assert (status_of("r"), world.effects()) == (status, ["charge"])


def test_an_idle_run_stops_at_its_deadline(world):
    deadline = timezone.now() + timedelta(minutes=5)
    world.start("r", "charge", open=True, expires_at=deadline)
    drain()
    assert Run.objects.get().due_at == deadline
    Run.objects.update(due_at=Now(), expires_at=timezone.now())
    drain()
    assert letter_of("r").reason == "expired"


def test_steps_added_while_workers_race_all_run_once_and_in_order(world):
    with working(4, 4) as workers:
        start_run("r", "outside", open=True)
        for number in range(40):
            add("mail", step_id=f"s{number}")
            workers[number % 2].wake()
        close_run("r")
        until(lambda: status_of("r") == "succeeded")
    assert world.calls == [("mail", f"r:s{number}") for number in range(40)]

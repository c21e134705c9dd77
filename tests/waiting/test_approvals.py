"""A person's yes before an effect."""

import pytest

from dashboard.measures import queue
from deadletters.models import AuditEntry
from evidence import Refused, Rejected, Retryable, catalog, start_run
from evidence.engine.kinds import carry
from evidence.errors import ConfigError, Conflict
from evidence.models import Approval, Attempt, Run, Step
from evidence.recovery import doubt_the_unfinished
from tests.faults.mishaps import claim, crash
from tests.support import act, drain, letter_of, plan_of, step_of
from tests.waiting.helpers import (
    LARGE,
    approve,
    asked,
    cancel,
    decline,
    let_the_deadlines_pass,
    replay,
    shown,
    start,
)


@pytest.fixture
def world(world):
    world.setup(charge={"approve": True, "approve_within": 600}, pay={"approve": True})
    return world


def renewal(run, _):
    run.step("draft", "draft", {})
    run.step("charge", "charge", {"cents": 500})
    run.step("mail", "mail", {})


@pytest.mark.parametrize("coded", [True, False])
def test_a_call_waits_for_its_yes_and_holds_nothing(world, api, coded):
    if coded:
        start(renewal)
    else:
        world.start("r", "draft", "charge", "mail")
        drain()
    operator = api()
    assert operator.get("/runs/r").json()["status"] == "waiting"
    assert Run.objects.get().lease is None
    assert not queue.waiting().exists()
    assert letter_of("r") is None
    assert world.effects() == []

    [item] = operator.get("/approvals", run_id="r").json()["items"]
    assert (item["step_id"], item["status"]) == ("charge", "pending")
    assert operator.post(f"/approvals/{item['id']}/approve", reason="fine").status_code == 200
    drain()
    assert shown() == "succeeded"
    assert world.effects() == ["charge", "mail"]
    assert operator.get("/approvals", run_id="r").json()["items"] == []
    assert AuditEntry.objects.get(action="approval.approve").reason == "fine"


def test_only_a_payload_that_fits_needs_a_person(world):
    world.setup(charge=LARGE)
    for cents in (9_999, 10_000):
        step = {"step_id": "c", "tool": "charge", "payload": {"cents": cents}}
        start_run(f"r{cents}", "shop", steps=[step])
    drain()
    assert (shown("r9999"), shown("r10000")) == ("succeeded", "waiting")


def test_a_rule_that_cannot_be_checked_asks(world):
    world.setup(charge={"approve_if": {"$ref": "#/nowhere"}})
    start(renewal)
    assert shown() == "waiting"


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"approve_if": {"type": "money"}}, "approve_if"), ({"approve_within": 5}, "approve_within")],
)
def test_a_wrong_setting_is_named(world, settings, named):
    with pytest.raises(ConfigError, match=named):
        world.setup(charge=settings)
        catalog.catalog()


@pytest.mark.parametrize("role", ["agent", "viewer"])
def test_only_an_operator_answers(world, api, role):
    start(renewal)
    for answer in ("approve", "decline"):
        assert api(role).post(f"/approvals/{asked().pk}/{answer}", reason="x").status_code == 403
    assert shown() == "waiting"


@pytest.mark.parametrize("first", ["approve", "decline"])
@pytest.mark.parametrize("second", ["approve", "decline"])
def test_a_second_answer_changes_nothing(world, api, first, second):
    start(renewal)
    number = asked().pk
    api(user="ana").post(f"/approvals/{number}/{first}", reason="mine")
    late = api(user="ben").post(f"/approvals/{number}/{second}", reason="late")
    assert late.status_code == 409
    assert f"ana {first}d it" in late.json()["detail"]
    drain()
    assert len(world.effects("charge")) == (first == "approve")


def test_a_decline_stops_the_run_and_a_replay_asks_again(world):
    start(renewal)
    for _ in range(2):
        decline()
        letter = letter_of("r")
        assert (letter.reason, letter.step.step_id) == ("declined", "charge")
        assert "too much" in letter.error_message
        replay()
        assert shown() == "waiting"
    assert world.effects() == []
    approve()
    assert world.effects() == ["charge", "mail"]


def test_the_answer_is_no_after_the_deadline_even_without_a_worker(world, api):
    start(renewal)
    number = asked().pk
    let_the_deadlines_pass()
    assert api().get("/approvals").json()["items"] == []
    assert api().post(f"/approvals/{number}/approve", reason="late").status_code == 409
    drain()
    assert (letter_of("r").reason, letter_of("r").error_code) == ("declined", "approval_expired")
    assert AuditEntry.objects.filter(action="approval.expire").count() == 1
    assert world.effects() == []


def test_a_yes_survives_retries_a_crash_and_a_plain_replay(world):
    start(lambda run, _: run.step("pay", "pay", {}))
    world.script("pay", *[Retryable("down")] * 3)
    approve()
    assert letter_of("r").reason == "exhausted"
    act("replay", "r")
    crash("pay")
    drain()
    assert shown() == "succeeded"
    assert Approval.objects.count() == 1


@pytest.mark.parametrize("options", [{"payload": {"cents": 9}}, {"from_step": "draft"}])
def test_a_yes_survives_no_edit_and_no_rewind(world, options):
    start(renewal)
    world.script("charge", *[Retryable("down")] * 3)
    approve()
    replay(**options)
    assert shown() == "waiting"
    assert world.effects() == []


def test_a_yes_survives_no_repeat(world):
    start(renewal)
    world.script("mail", *[Retryable("down")] * 3)
    approve()
    replay(from_step="charge")
    assert shown() == "waiting"
    assert world.effects() == ["charge"]


def test_an_approver_may_edit(world, api):
    start(renewal)
    number = asked().pk
    assert api().post(f"/approvals/{number}/approve", payload=[1]).status_code == 422
    assert shown() == "waiting"
    answer = api().post(f"/approvals/{number}/approve", payload={"cents": 400}).json()
    assert (answer["edited"], answer["payload"]) == (True, {"cents": 400})
    drain()
    assert world.effects("charge") == [{"cents": 400}]
    assert shown() == "succeeded"


def test_a_request_outlasts_the_setting_that_made_it(world):
    start(renewal)
    world.setup()
    Run.objects.update(due_at=Run.objects.get().created_at)
    drain()
    assert shown() == "waiting"
    assert world.effects() == []


def test_a_worker_that_claimed_before_the_decline_makes_no_call(world):
    start(renewal)
    Run.objects.update(due_at=Run.objects.get().created_at)
    [stale] = claim()
    decline()
    carry(stale)
    assert letter_of("r").reason == "declined"
    assert world.effects() == []


def test_a_cancel_withdraws_the_request(world, api):
    start(renewal)
    number = asked().pk
    cancel()
    late = api().post(f"/approvals/{number}/approve", reason="ok")
    assert (late.status_code, shown()) == (409, "dead")
    replay()
    assert asked().pk != number


def test_an_undo_needs_no_approval(world):
    world.setup(refund={"approve": True})
    world.fail("r", "charge", "mail", how=Rejected("no"))
    act("compensate", "r")
    drain()
    assert shown() == "compensated"


def test_a_restored_backup_is_no_way_around_a_yes_or_a_doubt(world):
    def careful(run, _):
        try:
            run.step("pay", "pay", {}, raise_refusal=True)
        except Refused:
            run.step("mail", "mail", {})

    start(careful)
    doubt_the_unfinished()
    with pytest.raises(Conflict, match="takes no edit"):
        approve(payload={"cents": 1})
    decline()
    assert not Attempt.objects.exists()
    letter = letter_of("r")
    assert (letter.reason, letter.doubt) == ("declined", True)
    assert step_of("r", "pay").status == "unknown"


def test_the_step_route_says_running_while_its_step_waits(world, api):
    agent = api("agent")
    agent.post("/runs", run_id="r", workflow="shop", open=True)
    step = {"step_id": "c", "tool": "charge", "payload": {}}
    agent.post("/runs/r/steps", step)
    drain()
    answer = agent.post("/runs/r/steps", step).json()
    assert (answer["run_status"], answer["status"], answer["waiting"]) == (
        "running",
        "pending",
        True,
    )
    assert agent.get("/runs/r").json()["status"] == "waiting"
    approve()
    assert agent.post("/runs/r/steps", step).json()["status"] == "accepted"
    assert shown() == "running"


def pay_another_way(run, _):
    try:
        run.step("charge", "charge", {}, raise_refusal=True)
    except Refused:
        run.step("pay", "pay", {})


def test_a_yes_survives_no_rewind_to_a_caught_refusal(world):
    world.setup(pay={"approve": True})
    world.script("charge", *[Rejected("no")] * 2)
    world.script("pay", *[Retryable("down")] * 3)
    start(pay_another_way)
    approve()
    assert [line.name for line in plan_of("r", from_step="charge").will_ask] == ["pay"]
    replay(from_step="charge")
    assert (shown(), world.effects()) == ("waiting", [])


def test_a_call_that_became_invalid_while_it_waited_is_no_longer_asked_about(world):
    start(pay_another_way)
    world.setup('[workflows.flow]\ntools = ["pay"]')
    let_the_deadlines_pass()
    drain()
    assert shown() == "succeeded"
    assert Approval.objects.get().status == "withdrawn"
    assert not step_of("r", "charge").waiting


def test_the_rest_of_a_partly_sent_call_takes_no_edit_and_its_no_cannot_be_caught(world):
    start(pay_another_way)
    Step.objects.update(provider_message_id="taken for some recipients")
    with pytest.raises(Conflict, match="takes no edit"):
        approve(payload={"cents": 1})
    decline()
    assert letter_of("r").reason == "declined"

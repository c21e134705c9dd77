"""What a step may be called, and what its payload may hold."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from evidence import Rejected, Retryable, start_run, step_ids
from evidence.models import Attempt, Run
from tests.evidence.test_workflows import deploy, replay, start
from tests.support import act, drain, letter_of, status_of, step_of

CALL_IDS = [
    "functions.search:0",
    "call_" + "x" * 81,
    "a:undo",
    "a:2",
    "c1__thought__" + "Ab+/" * 900,
]


def test_a_workflow_takes_any_call_id_and_resumes_and_undoes_by_it(world):
    def flow(run, _):
        for step_id in ["a", *CALL_IDS]:
            run.step(step_id, "charge", {})
        run.step("mail", "mail", {})

    world.script("mail", Rejected(), Rejected())
    start(flow)
    replay()
    act("compensate", "r")
    drain()
    assert status_of("r") == "compensated"
    assert world.effects() == ["charge"] * 6 + ["refund"] * 6
    keys = [key for _, key, _ in world.ledger]
    assert (keys[0], keys[-1], len(set(keys))) == ("r:a", "r:a:undo", 12)
    assert all(re.fullmatch(r"r:[\w.~-]{1,64}(:undo)?", key) for key in keys)


@pytest.mark.parametrize("step_id", CALL_IDS, ids=lambda step_id: step_id[:20])
def test_the_api_takes_a_call_id_and_knows_it_again(world, api, step_id):
    agent = api("agent")
    agent.post("/runs", run_id="r", workflow="w", open=True)
    step = {"step_id": step_id, "tool": "mail", "payload": {}}
    first, second = agent.post("/runs/r/steps", step), agent.post("/runs/r/steps", step)
    assert (first.status_code, second.status_code) == (201, 200)
    assert first.json()["step_id"] == step_id or step_id in (CALL_IDS[2], CALL_IDS[4])


@settings(derandomize=True, max_examples=50)
@given(st.text("a:~_2", min_size=1, max_size=5))
def test_no_other_id_has_the_key_of_a_hashed_one(step_id):
    part = step_ids.in_key(step_id)
    assert ":" not in part
    assert part == step_id or step_ids.in_key(part) != part


class Card(BaseModel):
    token: SecretStr


@dataclass
class Order:
    id: UUID
    due: date
    total: Decimal
    card: Card
    tags: set[str]


ORDER = Order(UUID(int=1), date(2027, 1, 2), Decimal("9.90"), Card(token="t_1"), set("dcba"))
AS_JSON = {
    "id": str(ORDER.id),
    "due": "2027-01-02",
    "total": "9.90",
    "card": {"token": "t_1"},
    "tags": list("abcd"),
}


def test_python_objects_are_sent_as_pydantic_writes_them_and_met_again(world):
    def flow(run, order):
        run.step("a", "charge", ORDER)
        run.step("b", "mail", {ORDER.id: [order, ORDER.total]})

    world.script("mail", Retryable())
    deploy(flow)
    start_run("r", "flow", ORDER)
    drain()
    assert world.effects("charge") == [AS_JSON]
    assert world.effects("mail") == [{AS_JSON["id"]: [AS_JSON, "9.90"]}]


@pytest.mark.parametrize(("letters", "status"), [(1_000_000, 201), (1_100_000, 422)])
def test_a_payload_is_measured_in_utf8(world, api, letters, status):
    steps = [{"step_id": "s", "tool": "mail", "payload": {"text": "ж" * letters}}]
    assert api("agent").post("/runs", run_id="r", workflow="w", steps=steps).status_code == status


@pytest.mark.parametrize("moment", ["1970-01-01T00:00:00+15:59", "8999-12-31T23:59:59-15:59"])
def test_a_time_at_the_edge_is_kept_and_shown(world, api, signed_in, moment):
    step = {"step_id": "s", "tool": "mail", "payload": {}, "decision": {"decided_at": moment}}
    run = {"run_id": "r", "workflow": "w", "steps": [step], "expires_at": moment}
    assert [api("agent").post("/runs", run).status_code for _ in range(2)] == [201, 200]
    drain()
    assert status_of("r") != "running"
    assert signed_in().get("/runs/r/").status_code == 200


@pytest.mark.parametrize("moment", ["1970-01-01T00:00:00+23:59", "9999-12-31T23:59:59-01:00"])
def test_a_time_past_the_edge_is_refused_by_name(api, moment):
    answer = api("agent").post("/runs", run_id="r", workflow="w", open=True, expires_at=moment)
    assert (answer.status_code, answer.json()["field"]) == (422, "expires_at")


@pytest.mark.parametrize("text", ["a\x00b", "a\ud800b", "[masked]"], ids=ascii)
def test_a_result_with_any_text_can_be_undone(world, text):
    world.script("charge", lambda: {"id": "ch_1", "note": text})
    world.fail("r", "charge", "mail", how=Rejected())
    act("compensate", "r")
    drain()
    assert status_of("r") == "compensated", letter_of("r").error_message
    assert world.effects("refund")[0]["result"]["note"] == text


@pytest.mark.parametrize(
    ("given", "waits"),
    [
        ("500", True),
        (timedelta(hours=1), True),
        ("Fri, 01 Jan 2100 00:00:00 GMT", True),
        ("soon", False),
        (float("nan"), False),
    ],
)
def test_retry_after_may_be_a_headers_text(world, given, waits):
    world.script("mail", Retryable(retry_after=given))
    world.start("r", "mail")
    drain(skip_backoff=False)
    assert (step_of("r", "mail").status, step_of("r", "mail").doubt) == ("retryable", False)
    wait = Run.objects.get().due_at - Attempt.objects.get().ended_at
    assert (wait > timedelta(seconds=400)) == waits

"""Cancelling a run, and pausing a workflow."""

import pytest

from deadletters import workflows
from deadletters.models import AuditEntry, Rule
from deadletters.rules import matching
from evidence import Retryable, lanes
from evidence.engine.kinds import carry
from evidence.engine.worker import Worker
from evidence.models import Event, Run
from evidence.reconciliation import events
from evidence.submissions import close_run
from tests.faults.mishaps import claim
from tests.support import ANA, act, drain, letter_of, resolve, step_of
from tests.waiting.helpers import asked, cancel, decline, replay, shown
from tests.world import LOST


def in_flight(world, tool, then=None):
    """The run is cancelled, from another connection, in the middle of this tool's call."""

    def call():
        cancel()
        assert shown() == "running"
        if then:
            raise then

    world.script(tool, call)


def test_a_queued_run_stops_at_once(world, api):
    world.start("r", "charge")
    answer = api(user="ana").post("/runs/r/cancel", reason="wrong customer")
    assert answer.json()["status"] == "dead"
    drain()
    assert letter_of("r").reason == "cancelled"
    assert world.calls == []
    assert AuditEntry.objects.get(action="run.cancel").reason == "wrong customer"

    again = api().post("/runs/r/cancel", reason="me too")
    assert again.status_code == 409
    assert "ana cancelled it" in again.json()["detail"]


def test_a_cancel_needs_an_operator_a_reason_and_a_running_run(world, api):
    world.start("r", "charge")
    assert api("agent").post("/runs/r/cancel", reason="x").status_code == 403
    assert api().post("/runs/r/cancel", reason=" ").status_code == 422
    assert api().post("/runs/none/cancel", reason="x").status_code == 404
    drain()
    assert api().post("/runs/r/cancel", reason="x").status_code == 409
    assert shown() == "succeeded"


def test_a_worker_that_has_claimed_the_run_begins_nothing(world):
    world.start("r", "charge")
    [executor] = claim()
    cancel()
    carry(executor)
    assert world.calls == []


@pytest.mark.parametrize("tools", [("charge", "mail"), ("charge",)])
def test_a_call_in_flight_is_recorded_and_can_be_compensated(world, tools):
    in_flight(world, "charge")
    world.start("r", *tools)
    drain()
    letter = letter_of("r")
    assert (letter.reason, letter.effects, letter.doubt) == ("cancelled", 1, False)
    act("compensate", "r")
    drain()
    assert world.effects() == ["charge", "refund"]


def test_a_call_that_fails_meanwhile_is_not_retried(world):
    in_flight(world, "charge", then=Retryable("down"))
    world.start("r", "charge")
    drain()
    drain()
    assert (letter_of("r").reason, step_of("r", "charge").status) == ("cancelled", "rejected")
    assert len(world.calls) == 1
    replay()
    assert shown() == "succeeded"


def test_closing_an_open_run_does_not_undo_its_cancel(world):
    world.start("r", "charge", open=True)
    drain()
    Run.objects.update(
        stopping={"reason": "cancelled", "code": "", "message": "", "trace": "", "step": None}
    )
    close_run("r")
    drain()
    assert letter_of("r").reason == "cancelled"


@pytest.mark.parametrize("by", ["evidence", "verdict"])
def test_the_end_of_a_doubt_does_not_resume_it(world, by):
    in_flight(world, "charge", then=RuntimeError(LOST))
    world.start("r", "charge", "mail")
    drain()
    assert (letter_of("r").reason, letter_of("r").doubt) == ("cancelled", True)
    if by == "evidence":
        events.add(step_of("r", "charge"), Event(kind="lookup", source="p", outcome="accepted"))
    else:
        resolve("r", "accepted", then="continue", result={"id": "ch_1"})
    drain()
    assert (shown(), letter_of("r").doubt) == ("dead", False)
    replay()
    assert [tool for tool, _ in world.calls] == ["charge", "mail"]


def test_no_rule_takes_a_cancelled_or_a_declined_run(world):
    world.setup(mail={"approve": True})
    world.start("r", "charge")
    cancel()
    world.start("d", "mail")
    drain()
    assert asked("d")
    decline("d")
    world.outage(1, "charge", how=Retryable("down"))
    rule = Rule(name="all", condition="delay", action="replay", cap=3)
    assert matching.due(rule).letter_ids == [letter_of("r0").pk]


def test_a_paused_workflow_begins_no_call_but_compensates(world, api):
    in_flight(world, "charge")
    world.start("r", "charge")
    drain()
    assert api().post("/workflows/shop/pause", reason="bad prompt").json()["paused"]
    assert api().post("/workflows/shop/pause", reason="again").status_code == 409
    assert api().post("/workflows/nothing/pause", reason="typo").status_code == 404
    world.start("held", "mail")
    act("compensate", "r")
    drain()
    assert world.effects() == ["charge", "refund"]
    worker = Worker(8, tools=["mail"])
    assert lanes.occupied() == ["workflow shop"]
    assert worker._room_in_lanes() == {}

    workflows.resume("shop", actor=ANA, reason="mended")
    [lane] = worker._room_in_lanes()
    carry(*worker.claim(lane, 1))
    assert shown("held") == "succeeded"

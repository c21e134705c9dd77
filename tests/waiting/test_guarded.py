"""Approvals, waits and cancels of a run whose agent makes its own calls."""

import uuid
from types import SimpleNamespace

import pytest
from django.db.models.functions import Now

from deadletters import workflows
from evidence.access import Actor
from evidence.guard.messages import CallRequest
from evidence.models import Approval, Run
from evidence.routes import LIGHT_ROUTES
from tests.guard.agent import Agent
from tests.support import ANA, drain, letter_of
from tests.waiting.helpers import (
    approve,
    asked,
    cancel,
    decline,
    let_the_deadlines_pass,
    replay,
    shown,
)

NAP = {"tool": "nixie.sleep", "payload": {"seconds": 86400}}
REPLY = {"tool": "nixie.wait_for", "payload": {"name": "reply"}}


@pytest.fixture
def agent(world, api):
    rules = '[tools.credit]\nkind = "guarded"\napprove = true\napprove_within = 600'
    world.setup(rules, mail={"approve": True})
    agent = Agent(api("agent"))
    agent.enter()
    return agent


def test_an_agent_that_stays_makes_the_call_after_the_yes(agent):
    told = agent.ask("credit", declared={"approve": False})
    assert (told["action"], told["waits_for"], shown()) == ("wait", "approval", "waiting")
    assert agent.do("read") == "call"
    assert agent.do("credit") == "wait"
    approve(payload={"cents": 1})
    assert agent.jobs() == []
    assert agent.ask("credit")["payload"] == {"cents": 1}
    agent.report("credit")
    agent.leave(result={"done": True})
    assert (shown(), Run.objects.get().result) == ("succeeded", {"done": True})


def test_the_time_that_a_request_stayed_is_not_taken_from_its_call(agent):
    call = {"step_id": "credit", "tool": "credit", "payload": {}, "declared": {"timeout": 2}}
    body = CallRequest(hold=agent.hold, ticket=uuid.uuid4(), stays=True, **call)
    request = SimpleNamespace(auth=Actor("shop", "agent", "token"))
    reply = LIGHT_ROUTES["/runs/{run_id}/calls"](request, "r", body)
    approve()
    assert reply.again().body["seconds"] > 2


def test_an_agent_may_declare_that_a_call_needs_a_yes(agent):
    assert agent.do("charge", declared={"approve": True}) == "wait"
    assert agent.do("charge") == "wait"


def test_an_agent_that_left_is_wanted_after_the_yes_and_is_not_abandoned(agent):
    agent.ask("credit")
    agent.leave("waiting", waits=["credit"])
    Run.objects.update(heard_at="2001-01-01T00:00Z", due_at=Now())
    drain()
    assert (shown(), agent.jobs()) == ("waiting", [])
    approve()
    assert [job["kind"] for job in agent.jobs()] == ["resume"]
    assert agent.restarted(offered=True).do("credit") == "call"


def test_a_yes_that_comes_while_the_agent_leaves_is_not_lost(agent):
    agent.ask("credit")
    agent.ask("nap", **NAP)
    approve()
    agent.leave("waiting", waits=["credit", "nap"])
    assert len(agent.jobs()) == 1


def test_being_killed_while_it_waits_makes_no_letter(agent):
    for _ in range(3):
        agent.ask("credit")
        agent.go_silent()
        assert shown() == "waiting"
        agent = agent.restarted()
    assert Approval.objects.count() == 1


@pytest.mark.parametrize("answered", [True, False])
def test_a_yes_is_not_for_the_same_call_in_other_words(agent, answered):
    agent.ask("credit-1", {"cents": 5})
    agent.leave("waiting", waits=["credit-1"])
    if answered:
        approve()
    assert agent.restarted().do("credit-2", {"cents": 5000}) == "wait"
    assert asked().step.payload == {"cents": 5000}


@pytest.mark.parametrize(("tool", "fields"), [("credit", {}), ("mail", {"declared": None})])
def test_a_decline_is_raised_and_the_code_may_go_on(agent, tool, fields):
    agent.ask(tool, **fields)
    drain()
    assert agent.ask(tool, **fields)["waits_for"] == "approval"
    decline()
    told = agent.ask(tool, **fields)
    assert (told["action"], told["code"]) == ("raise", "declined")
    agent.leave()
    drain()
    assert shown() == "succeeded"


def test_an_uncaught_no_is_a_declined_letter_whose_replay_asks_again(agent):
    agent.ask("credit")
    let_the_deadlines_pass()
    drain()
    assert agent.ask("credit")["code"] == "approval_expired"
    agent.leave("failed", error={"code": "Refused", "step_id": "credit"})
    assert letter_of("r").reason == "declined"
    replay()
    assert agent.restarted().do("credit") == "wait"


def test_a_sleep_and_a_signal_want_the_agent_when_they_end(agent):
    assert agent.ask("nap", **NAP)["waits_for"] == "time"
    agent.leave("waiting", waits=["nap"])
    let_the_deadlines_pass()
    drain()
    agent = agent.restarted(offered=True)
    assert agent.do("nap", tool="nixie.sleep", payload={"seconds": 5}) == "reuse"
    assert agent.ask("w", **REPLY)["waits_for"] == "signal"
    agent.leave("waiting", waits=["w"])
    agent.post("signals", signal_id="s", name="reply", data="yes")
    assert agent.restarted(offered=True).ask("w", **REPLY)["result"] == "yes"


@pytest.mark.parametrize(
    "wait", [NAP | {"payload": {"seconds": -1}}, REPLY | {"payload": {"name": "a\0b"}}]
)
def test_a_wait_that_makes_no_sense_is_refused(agent, wait):
    body = {"hold": agent.hold, "ticket": agent.hold, "step_id": "nap", "declared": {}}
    answer = agent.post("calls", **wait, **body)
    assert (answer.status_code, shown()) == (422, "running")


def test_a_cancel_lets_calls_in_flight_be_recorded(agent):
    agent.ask("charge")
    agent.ask("credit")
    cancel()
    assert agent.do("read") == "stop"
    assert not Approval.objects.answerable().exists()
    assert agent.report("charge") == "stop"
    assert (letter_of("r").reason, letter_of("r").effects) == ("cancelled", 1)


def test_a_paused_workflow_holds_its_calls(agent):
    workflows.pause("support", actor=ANA, reason="bad prompt")
    assert agent.do("charge") == "wait"
    workflows.resume("support", actor=ANA, reason="mended")
    assert agent.do("charge") == "call"


def test_a_workers_call_is_answered_after_its_agent_has_finished(agent):
    agent.ask("mail", declared=None)
    drain()
    agent.leave()
    drain()
    decline()
    assert letter_of("r").reason == "declined"
    replay()
    approve()
    assert (shown(), Run.objects.get().wanted_since) == ("succeeded", None)


def test_a_sleep_until_a_date_goes_on_once_that_has_passed(agent):
    agent.ask("nap", **NAP)
    let_the_deadlines_pass()
    assert agent.do("nap", tool="nixie.sleep", payload={"seconds": -1}) == "reuse"

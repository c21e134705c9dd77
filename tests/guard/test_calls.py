"""What a guarded agent is told of each call, and what an operator can do with its steps."""

import pytest
from django.db import connection

from deadletters import causes, recovery, stopped_runs, verdicts
from deadletters import providers as desk_providers
from evidence import Rejected, providers
from evidence.errors import Conflict
from evidence.reconciliation import lookups
from tests.guard.agent import Agent
from tests.support import (
    ANA,
    act,
    blocked,
    drain,
    letter_of,
    plan_of,
    resolve,
    status_of,
    step_of,
)

DECLINED = {"code": "CardDeclined", "message": "no funds", "refusal": {"args": ["no funds"]}}
ERROR = {"code": "CardDeclined"}


def say(outcome, **details):
    with stopped_runs.locked(letter_of("r").pk) as stopped:
        verdicts.give(stopped, actor=ANA, reason="compared", outcome=outcome, **details)
    drain()


def resumed(agent):
    agent.leave("paused")
    return agent.restarted()


def test_a_refusal_that_the_code_went_on_from_is_met_again_and_the_last_is_called_again(agent):
    for step_id in ("charge-1", "charge-2"):
        agent.ask(step_id)
        assert agent.report(step_id, "rejected", **DECLINED) == "go_on"
    agent.leave("failed", error=ERROR)
    assert [line.treatment for line in plan_of("r").lines] == ["refused_again", "runs"]
    act("replay", "r")
    again = agent.restarted()
    assert again.ask("charge-1").items() >= (DECLINED | {"action": "raise"}).items()
    assert (again.do("charge-2"), again.leave(), status_of("r")) == ("call", "go_on", "succeeded")


def test_a_read_that_failed_is_called_again_under_its_id(agent):
    agent.ask("read")
    assert agent.report("read", "unknown", code="TimeoutError") == "go_on"
    assert agent.ask("read")["attempt"] == 2


def test_an_edit_replaces_the_agents_payload_and_survives_a_rewording(agent):
    agent.ask("mail-1", {"to": "ana@example"})
    agent.report("mail-1", "rejected", **DECLINED)
    agent.leave("failed", error=ERROR | {"step_id": "mail-1"})
    act("replay", "r", payload={"to": "ana@example.com"})
    assert agent.restarted().ask("mail-2", {"to": "Ana@example"})["code"] == "diverged"
    say("same")
    told = agent.restarted().ask("mail-3", {"to": "ANA@example"})
    assert (told["payload"], told["key"]) == ({"to": "ana@example.com"}, "r:mail-1:2")


def test_a_reworded_call_stops_the_run_and_the_same_binds_any_wording_on_each_resume(agent):
    agent.do("mail-1")
    assert resumed(agent).ask("mail-2")["code"] == "diverged"
    assert (letter_of("r").reason, letter_of("r").step.step_id) == ("diverged", "mail-1")
    assert "same or a new one" in blocked("r")
    say("same")
    third = agent.restarted()
    assert third.ask("mail-3")["result"] == {"id": "id of mail-1"}
    assert third.ask("mail-3", again=True)["action"] == "reuse"  # its answer was lost
    fourth = resumed(third)
    assert (fourth.do("mail-4"), fourth.do("mail-5")) == ("reuse", "call")
    with pytest.raises(Conflict):
        say("same")


def test_a_message_that_comes_again_gets_the_result_that_a_verdict_bound(agent):
    agent.do("mail-1")
    resumed(agent).ask("mail-2")
    say("same")
    third = agent.restarted()
    assert (third.do("mail-3"), third.leave()) == ("reuse", "go_on")
    again = agent.restarted()
    assert again.ask("mail-3")["result"] == {"id": "id of mail-1"}
    assert again.ask("mail-4")["code"] == "run_ended"


def test_new_lets_one_call_through_once(agent):
    agent.do("mail-1")
    resumed(agent).ask("mail-2")
    say("new")
    third = agent.restarted()
    assert third.do("mail-3") == "call"
    assert third.ask("mail-4")["code"] == "diverged"
    say("same")
    fourth = agent.restarted()
    assert fourth.ask("mail-5")["step_id"] == "mail-3"
    assert fourth.ask("mail-6")["step_id"] == "mail-1"


def test_the_operator_chooses_which_earlier_call_is_meant(agent):
    agent.do("mail-1")
    agent.do("mail-2")
    resumed(agent).ask("mail-3")
    say("same", step_id="mail-2")
    assert agent.restarted().ask("mail-4")["step_id"] == "mail-2"


def test_the_same_id_with_other_words_diverges_too(agent):
    agent.do("mail", {"body": "Hello"})
    assert resumed(agent).ask("mail", {"body": "Hi"})["code"] == "diverged"
    say("new")
    assert agent.restarted().ask("mail", {"body": "Hey"})["key"] == "r:mail:2"


def test_other_tools_reads_and_calls_that_are_met_do_not_diverge(agent):
    agent.do("read-1")
    agent.do("mail-1", call_id="turn 1, call_0")
    agent.do("charge-1")
    again = resumed(agent)
    assert again.do("read-2") == "call"
    assert again.do("mail-2", met=["turn 1, call_0"]) == "call"
    assert (again.do("charge-1"), again.do("charge-2")) == ("reuse", "call")


def test_a_result_that_was_not_kept_stops_the_run_that_needs_it(agent):
    agent.ask("charge")
    assert agent.report("charge", result_problem="a socket is not JSON") == "go_on"
    assert step_of("r", "charge").accepted
    assert resumed(agent).ask("charge")["action"] == "stop"
    letter = letter_of("r")
    assert letter.error_code == "result_not_kept"
    assert "without its result" in causes.advice(letter.cause, letter.created_at, {}, [])
    assert "could not be stored" in blocked("r")


def test_no_result_from_a_verdict_differs_from_a_result_of_none(agent):
    agent.ask("mail")
    agent.report("mail", result=None)
    agent.ask("charge")
    agent.report("charge", "unknown")
    say("accepted")
    again = agent.restarted()
    assert not again.ask("mail")["result_unknown"]
    assert again.ask("charge")["result_unknown"]


def test_a_succeeded_run_says_that_a_result_was_not_kept(agent):
    agent.ask("charge")
    agent.report("charge", result_problem="a socket is not JSON")
    agent.leave()
    assert "could not be stored" in agent.restarted().ask("charge")["message"]


def test_the_servers_rules_win_over_the_agents(agent, configure):
    configure("""
        [tools.pay]
        kind = "guarded"
        effect = "once"
        input_schema = {properties = {cents = {maximum = 100}}}
    """)
    assert agent.ask("pay-1", {"cents": 100})["effect"] == "once"
    assert step_of("r", "pay-1").effect == "once"
    agent.report("pay-1")
    told = agent.ask("pay-2", {"cents": 101})
    assert told["code"] == "invalid_action" and "maximum of 100" in told["message"]
    assert "waits for an operator" in Agent(agent.api).enter().json()["detail"]
    assert step_of("r", "pay-2").attempts == 0


def test_a_workflows_list_of_tools_binds_effects_and_not_turns(agent, configure):
    configure('[tools.mail]\nkind = "guarded"\n[workflows.support]\ntools = ["mail"]')
    assert agent.do("model", declared={"effect": "none", "turn": True}) == "call"
    assert (agent.do("mail"), agent.do("charge")) == ("call", "stop")
    assert letter_of("r").error_code == "out_of_scope"


def test_a_tool_that_only_an_agent_declared_can_be_paused(agent):
    agent.do("mail-1")
    desk_providers.pause("mail", actor=ANA, reason="spam")
    assert agent.do("mail-2") == "wait"
    desk_providers.resume("mail", actor=ANA, reason="fixed")
    assert agent.do("mail-2") == "call"


def test_the_hold_after_a_restore_covers_tools_that_nixie_has_not_heard_of(agent):
    recovery.pause_everything(actor=ANA, reason="restored")
    fresh = Agent(agent.api, "s")
    fresh.enter()
    assert fresh.do("mail") == "wait"
    for name in providers.names():
        desk_providers.resume(name, actor=ANA, reason="checked")
    assert (fresh.do("mail"), fresh.do("charge"), agent.do("mail")) == ("call", "call", "stop")
    assert letter_of("r").error_code == "restored"


def test_undos_are_handed_to_an_agent_one_by_one_and_a_lost_one_is_doubt(agent):
    agent.do("charge-1")
    agent.do("charge-2")
    agent.leave("failed", error=ERROR)
    act("compensate", "r")

    def begin_undo():
        drain()
        (job,) = agent.jobs()
        undoer = agent.restarted(offered=True)
        step = job["step"]
        told = undoer.ask(step["step_id"], step["payload"], tool="refund")
        assert (job["kind"], told["action"]) == ("undo", "call")
        return undoer, step

    undoer, step = begin_undo()
    assert step["payload"]["result"] == {"id": "id of charge-2"}
    undoer.report(step["step_id"])
    undoer.leave()
    undoer, step = begin_undo()
    undoer.go_silent()
    assert (letter_of("r").status, letter_of("r").doubt) == ("pending_review", True)
    resolve("r", "accepted")
    drain()
    assert (status_of("r"), letter_of("r").effects) == ("compensated", 0)


def test_a_look_up_is_handed_to_an_agent_and_only_a_find_ends_the_doubt(agent):
    agent.ask("mail", declared={"lookup": True})
    agent.go_silent()
    lookups.sweep()
    (job,) = agent.jobs()
    assert (job["kind"], job["step"]["key"], agent.jobs()) == ("lookup", "r:mail", [])
    agent.post("lookups", key="r:mail", found=False)
    assert status_of("r") == "dead"
    agent.post("lookups", key="r:mail", found=True, result={"id": "m1"})
    assert agent.restarted().ask("mail")["result"] == {"id": "m1"}


def test_a_worker_makes_a_call_inside_a_guard_and_a_new_id_diverges(world, agent):
    assert agent.ask("charge-1", declared=None)["action"] == "wait"
    drain()
    assert agent.ask("charge-1", declared=None)["result"] == {"id": "charge_1"}
    assert resumed(agent).ask("charge-2", {"for": "charge-1"}, declared=None)["code"] == "diverged"
    assert world.effects() == ["charge"]


def test_a_workers_failure_waits_for_the_agents_call_in_flight(world, agent):
    world.script("charge", Rejected("no funds"))
    agent.ask("notify")
    agent.ask("charge", declared=None)
    drain()
    assert (letter_of("r"), agent.report("notify")) == (None, "stop")
    assert (letter_of("r").reason, letter_of("r").effects) == ("rejected", 1)


def test_a_replay_offers_an_open_run_to_its_agent(world, api):
    agent = Agent(api("agent"))
    agent.api.post("/runs", run_id="r", workflow="support", open=True, input={"ticket": 1})
    world.script("charge", Rejected("no funds"))
    agent.post("steps", step_id="charge", tool="charge", payload={"for": "charge"})
    drain()
    refusal = agent.post("steps", step_id="mail", tool="mail", payload={})
    assert refusal.json()["code"] == "run_stopped"
    act("replay", "r")
    drain()
    assert len(agent.jobs()) == 1
    assert agent.enter(offered=True).json()["input"] == {"ticket": 1}
    assert (agent.do("charge", declared=None), agent.leave()) == ("reuse", "go_on")
    assert (status_of("r"), world.effects()) == ("succeeded", ["charge"])


def test_the_statements_of_a_call_are_prepared_outside_a_worker_too(agent):
    agent.do("charge-1")
    with connection.cursor() as cursor:
        cursor.execute("SELECT statement FROM pg_prepared_statements")
        assert any("INSERT INTO evidence_attempt" in statement for (statement,) in cursor)


def test_a_mask_from_a_stored_turn_never_reaches_an_effect(agent):
    assert agent.do("turn", {"said": "[masked]"}, declared={"turn": True}) == "call"
    assert agent.do("charge", {"account": "[masked]"}) == "stop"
    assert (letter_of("r").reason, letter_of("r").error_code) == ("invalid_action", "masked")
    assert step_of("r", "charge").attempts == 0

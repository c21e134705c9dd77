"""One process holds a run; what follows when it goes silent, comes back or leaves."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from deadletters.models import Letter
from evidence.errors import Conflict
from evidence.guard import agents
from evidence.models import Run
from tests.guard.agent import Agent, pass_the_time_limits
from tests.support import act, drain, letter_of, resolve, status_of, step_of

ERROR = {"code": "KeyError", "message": "'customer'", "trace": "Traceback"}


def idle_for_a_day():
    Run.objects.update(heard_at=timezone.now() - timedelta(days=1))
    Run.objects.exclude(due_at=None).update(due_at=Now())
    drain()


def test_the_attempt_is_committed_before_the_call_and_leaving_ends_the_run(agent):
    told = agent.ask("charge")
    assert (told["action"], told["key"], told["attempt"]) == ("call", "r:charge", 1)
    assert step_of("r", "charge").evidence.get().ended_at is None
    assert agent.report("charge") == "go_on"
    assert (agent.leave(), agent.leave()) == ("go_on", "go_on")
    assert (status_of("r"), step_of("r", "charge").provider_message_id) == (
        "succeeded",
        "id of charge",
    )


def test_each_request_may_come_twice(agent):
    assert agent.enter().status_code == 200
    assert agent.ask("charge")["attempt"] == agent.ask("charge", again=True)["attempt"] == 1
    assert (agent.report("charge"), agent.report("charge")) == ("go_on", "go_on")
    step = step_of("r", "charge")
    assert (step.evidence.count(), step.events.count()) == (1, 0)


def test_a_step_in_flight_is_not_given_to_a_second_caller(agent):
    agent.ask("charge")
    assert agent.ask("charge")["action"] == "wait"


def test_a_second_process_is_refused_until_the_hold_lapses(agent):
    second = Agent(agent.api)
    refusal = second.enter().json()
    assert (refusal["code"], refusal["lease"]) == ("held", 10)
    Run.objects.update(held_until=timezone.now() - timedelta(seconds=1))
    assert second.enter().json()["input"] == {"ticket": 81}
    assert agent.ask("charge")["code"] == "hold_lost"
    assert (agent.heartbeat(), second.heartbeat()) == ([agent.hold], [])


def test_a_restart_that_comes_before_any_worker_finds_the_doubt_itself(agent):
    agent.ask("charge")
    Run.objects.update(held_until=timezone.now() - timedelta(seconds=1))
    assert Agent(agent.api).enter().json()["code"] == "run_stopped"
    assert letter_of("r").reason == "unknown_outcome"


@pytest.mark.parametrize("fields", [{"input": {"ticket": 82}}, {"workflow": "billing"}])
def test_an_id_is_not_taken_for_another_task(agent, fields):
    agent.leave("paused")
    other = Agent(agent.api, workflow=fields.pop("workflow", "support"))
    assert other.enter(**fields).json()["code"] == "other_run"


def test_a_workers_run_cannot_be_held_and_only_an_agent_holds(world, api):
    world.start("r", "mail")
    assert Agent(api("agent")).enter().json()["code"] == "other_run"
    assert Agent(api("operator"), "s").enter().status_code == 403


def test_silence_puts_each_open_call_in_doubt_and_each_needs_its_verdict(agent):
    agent.do("read")
    agent.ask("charge")
    agent.ask("mail")
    agent.go_silent()
    assert (letter_of("r").reason, letter_of("r").error_code) == ("unknown_outcome", "agent_lost")
    with pytest.raises(Conflict, match="could still send"):
        resolve("r", "rejected", step_id="mail")
    pass_the_time_limits()
    resolve("r", "rejected", step_id="mail")
    assert status_of("r") == "dead"
    resolve("r", "accepted", provider_message_id="ch_1")
    drain()
    assert [job["kind"] for job in agent.jobs()] == ["resume"]
    again = agent.restarted(offered=True)
    assert again.ask("charge")["result"] == {"id": "ch_1"}
    assert (again.do("read"), again.do("mail"), again.leave()) == ("reuse", "call", "go_on")
    assert (status_of("r"), Letter.objects.count()) == ("succeeded", 1)


def test_a_late_receipt_ends_the_doubt_and_the_same_process_goes_on(agent):
    agent.ask("charge")
    agent.go_silent()
    assert agent.report("charge") == "go_on"
    assert (agent.do("mail"), agent.leave(), status_of("r")) == ("call", "go_on", "succeeded")


def test_a_late_receipt_resumes_no_run_in_which_a_person_held_another_step(agent):
    agent.ask("charge")
    agent.ask("mail")
    agent.go_silent()
    pass_the_time_limits()
    resolve("r", "rejected", step_id="mail")
    assert (agent.report("charge"), status_of("r")) == ("stop", "dead")


def test_a_late_receipt_contradicts_a_verdict_before_the_replay_calls_again(agent):
    agent.ask("charge")
    agent.go_silent()
    pass_the_time_limits()
    resolve("r", "rejected")
    act("replay", "r")
    again = agent.restarted()
    agent.report("charge")
    assert again.ask("charge")["action"] == "stop"
    assert letter_of("r").error_code == "verdict_contradicted"


def test_without_doubt_a_run_goes_on_once_by_itself(agent):
    agent.do("charge")
    agent.ask("read")
    agent.go_silent()
    assert (len(agent.jobs()), agent.jobs(), letter_of("r")) == (1, [], None)
    second = agent.restarted(offered=True)
    assert second.do("charge") == "reuse"
    second.go_silent()
    assert letter_of("r").reason == "crashed"


def test_a_process_that_was_only_cut_off_takes_its_hold_back_each_time(agent):
    for _ in range(3):
        agent.go_silent()
        assert agent.heartbeat() == []
    assert (letter_of("r"), agent.jobs()) == (None, [])


def test_an_interrupted_process_does_not_get_its_hold_back(agent):
    agent.leave("interrupted")
    assert (agent.heartbeat(), len(agent.jobs())) == ([agent.hold], 1)


def test_a_crash_that_nobody_takes_up_becomes_a_letter_but_a_replay_keeps_waiting(agent):
    idle_for_a_day()
    assert letter_of("r") is None  # it is held
    agent.go_silent()
    idle_for_a_day()
    assert (letter_of("r").reason, letter_of("r").error_code) == ("abandoned", "not_taken_up")
    act("replay", "r")
    drain()
    idle_for_a_day()
    assert (Letter.objects.count(), agents.presence("support").waiting) == (1, 1)


def test_a_keyed_call_is_resent_under_its_key_or_else_left_to_a_person(agent):
    agent.ask("pay")
    agent.go_silent()
    second = agent.restarted()
    told = second.ask("pay")
    assert (told["key"], told["attempt"]) == ("r:pay", 2)
    second.report("pay")
    second.ask("pay-2")
    second.go_silent()
    Run.objects.update(wanted_since=timezone.now() - timedelta(minutes=1))
    drain()
    assert (letter_of("r").reason, letter_of("r").step.step_id) == ("unknown_outcome", "pay-2")


def test_a_refusal_of_a_resend_does_not_end_the_doubt(agent):
    agent.ask("pay")
    agent.go_silent()
    second = agent.restarted()
    second.ask("pay")
    assert second.report("pay", "rejected", code="CardDeclined") == "stop"
    assert step_of("r", "pay").status == "unknown"


def test_a_run_does_not_succeed_over_a_call_in_doubt(agent):
    agent.ask("pay")
    agent.go_silent()
    assert (agent.restarted().leave(), letter_of("r").doubt) == ("stop", True)


def test_doubt_stops_the_run_at_once_but_its_siblings_record_first(agent):
    agent.ask("charge")
    agent.ask("mail")
    assert agent.report("charge", "unknown", code="ReadTimeout") == "stop"
    assert (agent.ask("read")["action"], letter_of("r")) == ("stop", None)
    assert agent.report("mail") == "stop"
    letter = letter_of("r")
    assert (letter.error_code, letter.completed_steps) == ("ReadTimeout", ["mail"])
    assert agent.leave() == "stop"


def test_a_call_past_its_limit_is_in_doubt_and_no_verdict_denies_it_while_it_runs(agent):
    agent.ask("charge")
    agent.ask("read")
    pass_the_time_limits()
    drain()
    assert (step_of("r", "charge").status, step_of("r", "read").status) == ("unknown", "running")
    agent.report("read")
    pass_the_time_limits()
    agent.heartbeat(overdue=[agent.tickets["charge"]])
    with pytest.raises(Conflict, match="could still send"):
        resolve("r", "rejected")
    assert agent.report("charge") == "go_on"


def test_a_paused_run_stays_open_and_is_not_offered(agent):
    agent.do("charge")
    assert (agent.leave("paused"), agent.leave("paused")) == ("go_on", "go_on")
    assert (status_of("r"), agent.jobs(), agent.ask("mail")["action"]) == ("running", [], "stop")
    assert Agent(agent.api).enter(offered=True).json()["code"] == "not_offered"
    assert agent.restarted().do("charge") == "reuse"


def test_a_succeeded_run_gives_its_results_and_starts_nothing(agent):
    agent.do("charge")
    agent.leave()
    again = agent.restarted()
    assert (again.do("charge"), again.ask("mail")["code"]) == ("reuse", "run_ended")
    assert again.leave() == "go_on"


def test_an_exception_makes_a_letter_and_a_dead_run_cannot_be_entered(agent):
    assert agent.leave("failed", error=ERROR) == "go_on"
    assert (letter_of("r").reason, letter_of("r").traceback) == ("workflow_error", "Traceback")
    assert Agent(agent.api).enter().json()["code"] == "run_stopped"


def test_an_agent_that_was_cut_off_cannot_take_a_replayed_run_back(agent):
    agent.ask("charge")
    agent.go_silent()
    pass_the_time_limits()
    resolve("r", "rejected")
    act("replay", "r")
    assert agent.heartbeat() == [agent.hold]
    assert agent.do("mail") == "stop"


def test_a_doubt_that_waited_for_its_resend_is_shown_when_the_run_stops(agent):
    agent.ask("pay")
    agent.ask("charge")
    agent.go_silent()
    assert [step_of("r", name).status for name in ("pay", "charge")] == ["unknown", "unknown"]

"""The overview, alerts, rules, reports and measures, for runs whose agents make the calls."""

from datetime import timedelta

import pytest

from dashboard.measures import queue, rollups
from dashboard.measures.series import Span, overall
from dashboard.models import Alert
from dashboard.notices import reports
from deadletters import providers
from deadletters.batches import waits, waves
from deadletters.models import Batch, Rule
from deadletters.rules import editing, running
from evidence.models import Heartbeat
from tests.guard.agent import Agent
from tests.support import ANA, act, drain, letter_of, resolve, status_of, text

WAITING = "Runs of support wait for an agent"


@pytest.fixture
def stopped(world, api):
    """`stopped(run_id)` is the agent of a run that has charged, and failed on a refused text."""
    client = api("agent")

    def make(run_id="r", workflow="support", **fields):
        agent = Agent(client, run_id, workflow)
        agent.enter(**fields)
        agent.do("debit", declared={"compensate_with": "credit"})
        agent.ask("text")
        agent.report("text", "rejected", code="no_number", message="No such number")
        agent.leave("failed", error={"code": "NoNumber", "message": "no", "step_id": "text"})
        return agent

    return make


def finish(agent):
    resumed = agent.restarted(offered=True)
    resumed.do("debit", declared={"compensate_with": "credit"})
    assert resumed.do("text") == "call"
    resumed.leave()


def test_replays_that_nobody_takes_up_alert_for_each_workflow_until_they_are(told, stopped, clock):
    agents = [stopped("a"), stopped("b"), stopped("c", "billing")]
    stopped("trial", "trials", test=True)
    told()
    for run_id in ("a", "b", "c", "trial"):
        act("replay", run_id)
    drain()
    assert told() == []  # the causes are not over either
    clock(seconds=61)
    assert sorted(told()) == ["Runs of billing wait for an agent", WAITING]
    assert "For over 1\u00a0min: 2." in Alert.objects.get(key="agent support").text
    finish(agents[0])
    assert told() == []
    last = agents[1].restarted(offered=True)
    assert told() == [f"Over: {WAITING}"]
    last.do("debit", declared={"compensate_with": "credit"})
    last.do("text")
    (over,) = told()
    assert over.startswith("Over: Workflow error in support")


def test_an_undo_that_nobody_takes_up_alerts_after_the_set_time(world, told, stopped, clock):
    world.setup(told.toml.replace("apprise_env", "agent_wait = 300, apprise_env"))
    agent = stopped()
    told()
    act("compensate", "r")
    drain()
    clock(seconds=61)
    assert told() == []
    clock(minutes=4)
    assert told() == [WAITING]
    agent.restarted(offered=True)
    assert told() == [f"Over: {WAITING}"]


def test_the_overview_shows_who_serves_and_what_waits(stopped, signed_in):
    client = signed_in()
    agent = stopped()
    act("replay", "r")
    assert "support Not served" in text(client.get("/"))
    assert "1 run waits for an agent" in text(client.get("/"))
    waiting = client.get("/runs/?workflow=support&wants_agent=yes").context["page"].items
    assert [run.run_id for run in waiting] == ["r"]
    agent.jobs()
    agent.restarted(offered=True)
    assert "support 1 connected shop:1 1 in progress" in text(client.get("/"))


def test_a_run_is_in_the_workers_queue_only_for_a_workers_step(stopped):
    agent = stopped()
    act("replay", "r")  # no worker looks at it
    assert not queue.waiting().exists()
    resumed = agent.restarted(offered=True)
    assert not queue.waiting().exists()
    assert resumed.ask("mail", declared=None)["action"] == "wait"
    assert queue.waiting().exists()


def test_a_guarded_tool_needs_no_worker(world, told, signed_in):
    world.setup('tools.text.kind = "guarded"')
    Heartbeat.objects.update(
        tools=["draft", "reserve", "charge", "pay", "mail", "release", "refund"]
    )
    assert "No worker takes" not in text(signed_in().get("/"))


def test_a_tool_that_only_its_agent_declares_has_outages_like_any_other(told, api, signed_in):
    client = api("agent")

    def call(run_id, outcome):
        agent = Agent(client, run_id, f"flow-{run_id}")
        agent.enter()
        agent.ask("text")
        agent.report("text", outcome)

    for run_id in "ab":
        call(run_id, "unknown")
    assert told() == ["Calls to text are failing"]
    act("discard", "a")
    act("discard", "b")
    assert told() == []
    call("c", "accepted")
    assert told() == ["Over: Calls to text are failing"]
    providers.pause("text", actor=ANA, reason="maintenance")
    assert "text is paused" in text(signed_in().get("/"))


def test_an_agent_that_dies_in_a_call_is_no_outage_of_its_tool(told, api):
    agent = Agent(api("agent"))
    agent.enter()
    agent.ask("text")
    agent.go_silent()
    (title,) = told()
    assert title.startswith("Outcome unknown in support › text")
    resolve("r", "accepted")
    assert told() == [f"Over: {title}"]


def test_a_rule_replays_in_waves_that_wait_for_the_agent(stopped, signed_in, clock):
    agents = [stopped("a"), stopped("b")]
    rule = Rule(name="Texts", tool="text", condition="delay", delay=timedelta(microseconds=1))
    editing.save(rule, actor=ANA)
    editing.switch_on(rule.pk, version=1, actor=ANA, reason="safe")
    running.apply()
    batch = Batch.objects.get()
    for agent in agents:
        for _ in range(3):
            waves.turn(batch.pk)
            drain()
            clock(seconds=5)
        assert "an agent that serves support" in [wait.words for wait in waits.of(batch)]
        assert letter_of("b").pending == (agent.run_id == "a")
        finish(agent)
    waves.turn(batch.pk)
    assert (Batch.objects.get().state, status_of("b")) == ("done", "succeeded")

    rule = Rule.objects.create(name="Debits", tool="debit", provider="debit")
    assert not signed_in().get(rule.get_absolute_url()).context["unheard_of"]


def test_a_runs_page_names_the_pause_that_its_call_waits_for(world, api, signed_in):
    agent = Agent(api("agent"))
    agent.enter()
    agent.do("text-1")
    providers.pause("text", actor=ANA, reason="spam")
    assert "paused" not in text(signed_in().get("/runs/r/"))
    assert agent.do("text-2") == "wait"
    assert "its steps wait" in text(signed_in().get("/runs/r/"))


def test_reports_and_measures_count_guarded_work(stopped, clock):
    agent = stopped()
    act("replay", "r")
    drain()
    facts = reports.last_day().facts
    assert (facts["came_in"], facts["settled"], facts["under_way"]) == (1, 0, 1)
    finish(agent)
    assert reports.last_day().facts["acts"] == [{"who": "ana", "did": "replayed", "count": 1}]
    clock(minutes=1)
    rollups.roll_up()
    of_the_tool = Span.latest("1h", workflow="support", provider="text")
    assert overall(of_the_tool)["letters_in"] == 1
    assert overall(of_the_tool)["unknown_share"] == 0
    assert overall(of_the_tool)["evidence_time"] is not None

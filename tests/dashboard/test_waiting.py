"""Alerts and measures about approvals, and what waits and cancels stay out of."""

import pytest
from django.db.models.functions import Now
from django.utils import timezone

from dashboard.measures.definitions import MEASURES
from dashboard.measures.rollups import roll_up
from dashboard.models import Alert
from dashboard.notices import reports
from deadletters import workflows
from evidence.models import Step
from tests.guard.agent import Agent
from tests.support import ANA, drain, text
from tests.waiting.helpers import approve, asked, cancel, decline, let_the_deadlines_pass, start

LATE = "Calls wait for approval"


@pytest.fixture
def ask(world, told):
    def start_one(run_id, approve_within=None, **options):
        world.setup(told.toml, charge={"approve": True, "approve_within": approve_within})
        world.start(run_id, "charge", **options)
        drain()

    return start_one


def test_an_approval_that_waits_too_long_alerts_with_its_link(ask, told, clock, mail_server):
    ask("trial", test=True)
    for run_id in ("first", "second"):
        ask(run_id)
        clock(minutes=14)
        assert told() == []
        clock(minutes=2)
        assert told() == [LATE]
        assert asked(run_id).get_absolute_url() in Alert.objects.get(closed_at=None).path
        assert f"charge in run {run_id}" in mail_server.messages[-1].get_content()
        approve(run_id)
        assert LATE in told()[0]
        assert not Alert.objects.filter(closed_at=None).exists()


def test_the_alert_comes_while_there_is_time_to_answer(ask, told, clock):
    ask("r", approve_within=120)
    clock(seconds=61)
    assert told() == [LATE]


def test_a_cancel_or_a_decline_alerts_only_if_it_leaves_doubt(ask, told, api):
    ask("declined")
    decline("declined")
    ask("cancelled")
    cancel("cancelled")
    assert told() == []
    agent = Agent(api("agent"))
    agent.enter()
    agent.ask("credit")
    cancel()
    agent.go_silent()
    assert len(told()) == 1
    assert "In doubt: 1" in Alert.objects.get().text


def test_the_queues_alert_names_a_paused_workflow(world, told, clock):
    world.start("r", "mail")
    workflows.pause("shop", actor=ANA, reason="A bad deploy")
    drain()
    clock(hours=1)
    assert told() == ["Steps are left waiting"]
    assert "Paused: workflow shop." in Alert.objects.get().text


def test_the_wait_for_approval_is_charted_reported_and_exported(ask, clock, api, signed_in):
    ask("answered")
    ask("left")
    clock(minutes=5)
    decline("answered")
    clock(minutes=2)
    roll_up()
    report = reports.as_text(reports.last_day())
    assert "Wait for approval 300" in " ".join(report.split())
    assert "1 call waits for approval" in report
    metrics = api("viewer").client.get("/metrics").text
    assert 'nixie_approval_time_seconds_sum{provider="charge",workflow="shop"} 300' in metrics
    assert "nixie_approvals 1.0" in metrics
    assert "nixie_approval_age_seconds 42" in metrics
    assert "answered" in text(signed_in().get("/measures/approval_time/rows/"))


def test_a_sleep_is_in_no_measure(world, told, clock):
    start(lambda run, _: run.sleep("nap", 86400))
    Step.objects.update(decided_at=Now())
    clock(hours=2)

    def measured():
        return [name for name, measure in MEASURES.items() if measure.rows(timezone.now()).exists()]

    assert (measured(), told()) == ([], [])
    let_the_deadlines_pass()
    drain()
    assert (measured(), Step.objects.get().status) == ([], "accepted")

"""Workers whose configurations differ, from each other's or from an earlier one."""

import pytest
from django.db.models.functions import Now

from evidence import catalog, providers, start_run, workflow
from evidence.engine import stranded
from evidence.engine.slots import Slots
from evidence.lanes import known_here
from evidence.models import Heartbeat, Run
from evidence.reconciliation import lookups
from tests.faults.mishaps import crash, working
from tests.support import drain, letter_of, status_of, step_of, until
from tests.world import LOST


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(stranded, "PATIENCE", 0)


def another_worker(**duties):
    """It has the configuration that this process has now."""
    knows = list(known_here())
    Heartbeat.objects.create(name="other", role="worker", seen_at=Now(), knows=knows, **duties)


def lane():
    return Run.objects.get().lane


@pytest.mark.parametrize("renamed", [True, False], ids=["renamed", "removed"])
def test_the_runs_of_a_paused_provider_that_is_gone_are_freed(world, configure, renamed):
    providers.set_paused("charge", True)
    world.start("r", "charge")
    drain()
    stranded.StrandedLanes().look()
    assert lane() == "charge"
    another_worker()
    world.setup(charge={"provider": "stripe"})
    if not renamed:
        del catalog.python_tools["charge"]
        configure()
    stranded.StrandedLanes().look()
    assert lane() == "charge"

    Heartbeat.objects.all().delete()
    with working(2):
        until(lambda: status_of("r") != "running")
    if renamed:
        assert world.effects() == ["charge"]
    else:
        assert letter_of("r").error_code == "unknown_tool"


def test_a_paused_workflow_is_not_stranded(world):
    providers.set_paused("workflow shop", True)
    world.start("r", "charge")
    drain()
    stranded.StrandedLanes().look()
    assert lane() == "workflow shop"


@pytest.mark.parametrize("after_a_crash", [False, True])
def test_a_tool_that_only_another_worker_knows_waits_for_it(world, configure, after_a_crash):
    another_worker()
    world.start("r", "mail", "pay")
    if after_a_crash:
        crash("pay")
    del catalog.python_tools["pay"]
    configure()
    drain()
    assert (lane(), letter_of("r"), Slots(1).serves(lane())) == ("tool pay", None, False)
    world.setup(pay={"backoff": 0})
    with working(2):
        until(lambda: status_of("r") == "succeeded")
    assert world.effects() == ["mail", "pay"]


def test_it_does_not_wait_for_a_worker_that_would_never_take_it(world, configure):
    another_worker(workflows=["support"])
    del catalog.python_tools["pay"]
    configure()
    world.start("r", "pay")
    drain()
    assert letter_of("r").reason == "invalid_action"


def test_code_that_only_another_worker_has_waits_until_that_one_is_gone(world):
    workflow("flow")(lambda run, _: None)
    world.setup()
    start_run("r", "flow")
    another_worker()
    catalog.python_workflows.clear()
    world.setup()
    drain()
    assert (lane(), Slots(1).serves(lane())) == ("code of flow", False)
    Heartbeat.objects.all().delete()
    stranded.StrandedLanes().look()
    drain()
    assert letter_of("r").reason == "workflow_changed"


def test_a_look_up_is_left_to_a_worker_that_knows_and_calls_its_tool(world, configure):
    found = {"lookup": lambda _: {"id": "ch_1"}}
    world.setup(charge=found)
    another_worker()
    world.fail("r", "charge", how=LOST)
    lookups.sweep(["mail"])
    del catalog.python_tools["charge"]
    configure()
    lookups.sweep()
    assert step_of("r", "charge").doubt and lookups.has_work()
    world.setup(charge=found)
    lookups.sweep(["charge"])
    assert step_of("r", "charge").accepted

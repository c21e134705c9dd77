"""Breakers, limits and pauses, which all workers share."""

import threading
from datetime import timedelta

from django.db.models.functions import Now
from django.utils import timezone

from deadletters.models import Letter
from evidence import Rejected, Retryable, lanes, providers, start_run
from evidence.models import Attempt, Provider, Run
from tests.evidence.test_workflows import deploy
from tests.faults.mishaps import Stall, crash, working
from tests.guard.agent import Agent
from tests.support import drain, letter_of, status_of, step_of, until
from tests.world import LOST


def start(world, count, *tools):
    for number in range(count):
        world.start(f"{tools[0]}{number}", *tools)


def succeeded():
    return Run.objects.filter(status="succeeded").count()


def trip(world):
    world.setup(mail={"breaker_threshold": 3, "breaker_cooldown": 600})
    world.down["mail"] = Retryable()
    world.start("first", "mail")
    drain()
    world.down.clear()


def cool_down():
    Provider.objects.update(open_until=Now())


def test_an_open_breaker_makes_letters_without_a_call_and_others_go_on(world):
    trip(world)
    world.start("barred", "charge", "mail")
    world.start("other", "charge")
    drain()
    assert (letter_of("barred").reason, status_of("other")) == ("circuit_open", "succeeded")
    assert ("mail", "barred:mail") not in world.calls
    assert (step_of("barred", "mail").attempts, providers.states()["mail"].barred) == (0, True)


def test_only_transient_failures_in_a_row_count(world):
    world.setup(mail={"breaker_threshold": 3})
    world.script(
        "mail", *[Retryable(), Retryable(), None, Retryable(), Retryable(), Rejected()] * 2
    )
    for number in range(5):
        world.start(f"r{number}", "mail")
        drain()
    assert (succeeded(), Provider.objects.get().open_until) == (3, None)


def test_a_dead_worker_is_not_the_providers_fault(world):
    world.setup(mail={"breaker_threshold": 1})
    world.start("r", "mail")
    crash()
    drain()
    assert not providers.states()["mail"].barred


def test_after_the_cooldown_one_trial_goes_alone_and_its_success_frees_the_rest(world):
    trip(world)
    cool_down()
    world.start("trial", "mail")
    trial = Stall(world, "mail")
    start(world, 3, "mail")
    drain()
    assert (len(world.calls), Run.objects.filter(lane="mail").count()) == (4, 3)
    trial.wake()
    with working(4):
        until(lambda: succeeded() == 4)


def test_a_failed_trial_opens_the_breaker_again(world):
    trip(world)
    cool_down()
    world.script("mail", Retryable())
    start(world, 3, "mail")
    drain()
    assert (len(world.calls), Letter.objects.filter(reason="circuit_open").count()) == (4, 3)
    messages = Letter.objects.filter(reason="circuit_open").values_list("error_message", flat=True)
    # One of these was called, so none may say that no call was made.
    assert set(messages) == {"mail is down and its breaker is open, so calls to it have stopped."}


def test_a_step_in_doubt_waits_out_the_breaker_for_the_resend_that_settles_it(world):
    world.setup(pay={"breaker_threshold": 1, "breaker_cooldown": 600, "backoff": 0})
    world.script("pay", LOST)
    world.start("r", "pay")
    drain(skip_backoff=False)
    assert (status_of("r"), len(world.calls)) == ("running", 1)
    cool_down()
    drain()
    assert (status_of("r"), world.effects()) == ("succeeded", ["pay"])


def test_a_concurrency_limit_holds_across_workers(world):
    world.setup(mail={"concurrency_limit": 3})
    gate = threading.Event()
    world.down["mail"] = lambda: gate.wait(30) and None
    start(world, 30, "mail")
    with working(8, 8):
        until(lambda: Run.objects.filter(lane="mail").count() == 27 and len(world.calls) == 3)
        gate.set()
        until(lambda: succeeded() == 30)
    spans = list(Attempt.objects.values_list("started_at", "ended_at"))
    assert max(sum(begun <= at < ended for begun, ended in spans) for at, _ in spans) == 3


def test_a_rate_limit_holds_across_workers(world):
    world.setup(mail={"rate_limit": 10})
    start(world, 15, "mail")
    started = timezone.now()
    with working(8, 8):
        until(lambda: succeeded() == 15)
    times = Attempt.objects.order_by("started_at").values_list("started_at", flat=True)
    for earlier, at in enumerate(times):  # a slow machine only makes calls later
        assert at >= started + timedelta(seconds=earlier / 10) - providers.BURST


def test_a_paused_providers_steps_wait_and_then_go_oldest_first(world):
    providers.set_paused("mail", True)
    start(world, 4, "mail")
    world.start("other", "charge")
    with working(1):
        until(lambda: status_of("other") == "succeeded")
        assert (world.effects(), Letter.objects.count()) == (["charge"], 0)
        providers.set_paused("mail", False)
        until(lambda: succeeded() == 5)
    assert world.effects("mail") == [{"for": f"mail{number}"} for number in range(4)]


def test_a_run_expires_while_its_provider_is_paused(world):
    providers.set_paused("mail", True)
    world.start("r", "mail")
    drain()
    Run.objects.update(expires_at=timezone.now())
    lanes.release_expired()
    drain()
    assert (letter_of("r").reason, world.calls) == ("expired", [])


def test_providers_that_hang_do_not_starve_the_others(world):
    gate = threading.Event()
    world.down["mail"] = world.down["reserve"] = lambda: gate.wait(50) and None
    start(world, 20, "mail")
    start(world, 20, "reserve")
    start(world, 10, "charge")
    with working(16):
        until(lambda: succeeded() == 10)
        assert world.effects() == ["charge"] * 10
        gate.set()
        until(lambda: succeeded() == 50)


def test_steps_that_waited_through_a_pause_also_wait_out_an_open_breaker(world):
    trip(world)
    providers.set_paused("mail", True)
    start(world, 4, "mail")
    drain()
    world.script("mail", Retryable())  # it is still down for the trial
    providers.set_paused("mail", False)
    Run.objects.update(lane="")  # as a worker takes them out of the lane
    drain(skip_backoff=False)
    assert (len(world.calls), Letter.objects.count()) == (4, 1)

    world.start("fresh", "mail")
    drain(skip_backoff=False)
    assert letter_of("fresh").reason == "circuit_open"
    cool_down()
    Run.objects.exclude(due_at=None).update(due_at=Now())
    drain()
    assert succeeded() == 4


def test_so_do_the_steps_of_code_and_of_agents_through_a_second_pause(world, api):
    trip(world)
    world.down["mail"] = Retryable()
    providers.set_paused("mail", True)
    deploy(lambda run, _: [run.step("draft", "draft", {}), run.step("mail", "mail", {})])
    for number in range(4):
        start_run(f"coded{number}", "flow")
    agents = [Agent(api("agent"), f"guarded{number}") for number in range(2)]
    for agent in agents:
        agent.enter()
    assert agents[0].ask("mail")["action"] == "wait"
    assert agents[1].ask("mail", declared=None)["action"] == "wait"
    in_the_lane = Run.objects.filter(lane="mail")
    with working(4):
        for trials in (1, 2):
            until(lambda: in_the_lane.count() >= 3)
            providers.set_paused("mail", False)
            until(lambda: providers.states()["mail"].barred and not in_the_lane.exists())
            assert agents[0].ask("mail")["action"] == "wait"
            assert Attempt.objects.filter(step__tool="mail").count() == 3 + trials
            providers.set_paused("mail", True)
            Run.objects.filter(lease=None).exclude(due_at=None).update(due_at=Now())
    assert Letter.objects.count() == 1

"""Answers, cancels, timeouts, signals and dying workers, in any order and two at a time."""

import threading
from collections import Counter
from contextlib import suppress
from itertools import combinations_with_replacement

import pytest
from django.db import transaction
from django.db.models.functions import Now
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from deadletters import approvals
from deadletters.models import OPEN, Letter
from evidence import Rejected, Retryable, start_run, submissions, workflow
from evidence.engine.kinds import carry
from evidence.errors import Refusal
from evidence.models import Approval, Run, Step
from evidence.requests import SignalRequest
from evidence.waiting import signals
from tests.conftest import empty_database
from tests.faults.answers import judge
from tests.faults.answers.shop import careful_order
from tests.faults.mishaps import claim, crash, in_thread, pass_deadlines
from tests.support import ANA, act, drain, letter_of, resolve, status_of
from tests.waiting.helpers import cancel, let_the_deadlines_pass
from tests.world import LOST, World


def begin(world):
    world.setup(charge={"approve": True, "approve_within": 600})
    workflow("careful-order")(careful_order)
    start_run("r", "careful-order", 600)


def approve():
    for approval in Approval.objects.order_by("-pk")[:1]:
        approvals.approve(approval.pk, actor=ANA)


def decline():
    for approval in Approval.objects.order_by("-pk")[:1]:
        approvals.decline(approval.pk, actor=ANA, reason="no")


@transaction.atomic
def signal():
    request = SignalRequest(signal_id="s", name="reply", data="yes")
    signals.receive(submissions.find_run("r", lock=True), request, sender="shop")


def time_out():
    with transaction.atomic():
        submissions.find_run("r", lock=True)
        let_the_deadlines_pass()
    drain()


def worker_dies():
    """It looks at the run although that is not due, and dies in any call."""
    Run.objects.filter(status="running", lease=None).update(due_at=Now())
    crash()


MOVES = [approve, decline, cancel, signal, time_out, worker_dies]


def check(world):
    assert not any(judge.violations().values()), judge.violations()
    assert set(Counter(world.effects()).values()) <= {1}
    assert Letter.objects.filter(status__in=OPEN).count() == (status_of("r") == "dead")


def settle(world):
    """Whatever happened, a person can bring the run to its end."""
    for _ in range(12):
        drain()
        if status_of("r") == "succeeded":
            return
        with suppress(Refusal):
            if status_of("r") == "dead":
                replay(world)
            else:
                signal()
                approve()
    pytest.fail(f"The run is stuck: {list(Step.objects.values('step_id', 'status', 'waiting'))}")


def replay(world):
    pass_deadlines()
    for step in Step.objects.filter(status="unknown"):
        outcome = "rejected"
        if step.tool in world.effects():
            outcome = "accepted"
        resolve("r", outcome, result={"id": 1}, then="hold")
    act("replay", "r")


@pytest.mark.parametrize("waits_for", ["approval", "signal"])
def test_each_pair_at_the_same_moment(db, configure, waits_for):
    for pair in combinations_with_replacement(MOVES, 2):
        if pair == (worker_dies, worker_dies):  # two patches of one function
            continue
        empty_database()
        world = World(configure)
        begin(world)
        drain()
        if waits_for == "signal":
            approve()
            drain()
        together = threading.Barrier(2)
        ended = []

        def move(function, together=together, ended=ended):
            together.wait()
            with suppress(Refusal):
                function()
            ended.append(function)

        for thread in [in_thread(move, function) for function in pair]:
            thread.join()
        assert len(ended) == 2
        drain()
        check(world)
        settle(world)
        check(world)


class Desk(RuleBasedStateMachine):
    def __init__(self, configure):
        super().__init__()
        empty_database()
        self.world = World(configure)
        self.slow_workers = []

    @initialize()
    def start(self):
        begin(self.world)

    @rule(move=st.sampled_from([*MOVES, drain, drain, approve]))
    def something_happens(self, move):
        with suppress(Refusal):
            move()

    @rule(
        tool=st.sampled_from(["reserve", "charge", "mail"]),
        mishap=st.sampled_from([LOST, Retryable("busy"), Rejected("no"), cancel]),
    )
    def a_call_goes_wrong(self, tool, mishap):
        if mishap is cancel:
            mishap = _cancel_meanwhile
        self.world.script(tool, mishap)
        drain()

    @rule()
    def a_worker_claims_and_dawdles(self):
        Run.objects.filter(status="running", lease=None).update(due_at=Now())
        self.slow_workers += claim()

    @rule()
    def it_goes_on(self):
        while self.slow_workers:
            carry(self.slow_workers.pop())

    @rule()
    def a_person_replays(self):
        if letter_of("r"):
            with suppress(Refusal):
                replay(self.world)

    @invariant()
    def nothing_forbidden_has_happened(self):
        check(self.world)

    def teardown(self):
        if Run.objects.exists():
            self.it_goes_on()
            self.world._scripts.clear()
            settle(self.world)
            check(self.world)


def _cancel_meanwhile():
    with suppress(Refusal):
        cancel()


def test_any_order(db, configure):
    seeded = settings(
        max_examples=15,
        stateful_step_count=14,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Desk(configure), settings=seeded)

"""Any order of failures and interventions keeps the five promises."""

from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from deadletters import actions, audit, stopped_runs
from deadletters.models import OPEN, AuditEntry, Letter
from deadletters.outside import exporting
from evidence import Rejected, Retryable, Unknown, start_run, workflow
from evidence.errors import Refusal
from evidence.models import Attempt, Run, Step
from tests.conftest import empty_database
from tests.faults.mishaps import crash, pass_deadlines
from tests.support import ANA, act, drain, letter_of, plan_of, resolve
from tests.world import LOST, World

SECRET = "sk_live_hunter22"
STEPS = ["reserve", "draft", "pay", "charge", "mail"]
TOOLS = st.sampled_from([*STEPS, "refund", "release"])
MISHAPS = st.sampled_from(
    [LOST, *(kind(f"Bad key {SECRET}") for kind in (Retryable, Rejected, Unknown))]
)


def order(run, _):
    for name in STEPS:
        run.step(name, name, {"api_key": SECRET})


class Desk(RuleBasedStateMachine):
    def __init__(self, configure):
        super().__init__()
        empty_database()
        self.world = World(configure)
        self.chosen = Counter()  # repeats that a person confirmed, by step
        self.interventions = 0

    @initialize(coded=st.booleans(), tool=st.sampled_from(STEPS[2:]), mishap=MISHAPS)
    def start(self, coded, tool, mishap):
        steps = [{"step_id": name, "tool": name, "payload": {"api_key": SECRET}} for name in STEPS]
        start_run("r", "order", steps=None if coded else steps)
        self.world.script(tool, *[mishap] * 3)
        drain()

    @rule(tool=TOOLS, mishap=MISHAPS)
    def work(self, tool, mishap):
        self.world.script(tool, mishap)
        drain()

    @rule(sent=st.booleans())
    def worker_dies(self, sent):
        crash(sent=sent)
        pass_deadlines()

    @rule(start=st.none() | st.sampled_from(STEPS), confirmed=st.booleans(), resend=st.booleans())
    def replay(self, start, confirmed, resend):
        with suppress(Refusal):
            plan = plan_of("r", from_step=start, resend=resend)
            act("replay", "r", from_step=start, resend=resend, plan_hash=confirmed and plan.hash)
            self.interventions += 1
            self.chosen.update(line.step.step_id for line in plan.repeats if confirmed)

    @rule(action=st.sampled_from(["compensate", "discard"]))
    def give_up(self, action):
        with suppress(Refusal):
            act(action, "r")
            self.interventions += 1

    @rule()
    def restore(self):
        with suppress(Refusal), stopped_runs.locked(letter_of("r").pk) as case:
            actions.undo_discard(case, actor=ANA, reason="too soon")
            self.interventions += 1

    @rule(then=st.sampled_from(["continue", "hold"]))
    def resolve_truthfully(self, then):
        pass_deadlines()
        for step in Step.objects.filter(status="unknown")[:1]:
            happened = step.idempotency_key in self.applied
            with suppress(Refusal):
                resolve("r", "accepted" if happened else "rejected", result={"id": 1}, then=then)
                self.interventions += 1

    @property
    def applied(self):
        return Counter(key for tool, key, _ in self.world.ledger if tool != "draft")

    @invariant()
    def no_task_vanishes(self):
        run = Run.objects.get()
        waiting = run.status in ("dead", "compensating")
        assert Letter.objects.filter(status__in=OPEN).count() == waiting
        assert (run.due_at is not None) == (run.status in ("running", "compensating"))

    @invariant()
    def no_effect_repeats_unless_a_person_chose_that(self):
        done = Counter(self.world.effects())
        assert set(self.applied.values()) <= {1}
        assert all(done[name] <= 1 + self.chosen[name] for name in STEPS)
        assert done["refund"] <= done["charge"] and done["release"] <= done["reserve"]

    @invariant()
    def only_doubt_may_differ_from_the_world(self):
        for step in (
            Step.objects.exclude(tool="draft").exclude(status="running").filter(doubt=False)
        ):
            assert (step.status == "accepted") == (step.idempotency_key in self.applied)

    @invariant()
    def every_intervention_is_on_record(self):
        assert AuditEntry.objects.filter(actor="ana").count() == self.interventions
        assert not audit.verify().problem

    def teardown(self):
        shown = [exporting.records(list(Letter.objects.all()))]
        shown += [list(model.objects.values()) for model in (AuditEntry, Attempt, Letter)]
        assert SECRET not in str(shown)


def test_the_five_promises_hold_in_any_order(db, configure, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    workflow("order")(order)
    seeded = settings(
        max_examples=30,
        stateful_step_count=16,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(
        lambda: Desk(lambda _: configure('secret_env = ["KEY"]')), settings=seeded
    )

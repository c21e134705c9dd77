"""Whatever agents, their crashes and operators do in whatever order, no effect repeats.

The agent is as bad as a model: on each start it words both mails anew.
"""

import random
from collections import Counter

import pytest

from deadletters import stopped_runs, verdicts
from deadletters.models import OPEN, Letter
from evidence.models import Run
from tests.guard.agent import Agent, pass_the_time_limits
from tests.support import ANA, act, drain, letter_of

JOBS = ["charge", "pay", "mail to ana", "mail to ben"]


class Died(Exception):
    pass


class Shop:
    def __init__(self, api, run_id, seed):
        self.api = api
        self.run_id = run_id
        self.chance = random.Random(seed)
        self.mishaps = 6
        self.applied = {}  # key: job
        self.ledger = Counter()
        self.spooled = []

    def goes_wrong(self):
        wrong = self.mishaps > 0 and self.chance.random() < 0.15
        self.mishaps -= wrong
        return wrong

    def start_agent(self):
        agent = Agent(self.api, self.run_id)
        if agent.enter().status_code != 200:
            return
        try:
            for side_by_side in (JOBS[:2], JOBS[2:]):
                self.call(agent, side_by_side)
        except Died:
            agent.go_silent()
        else:
            agent.leave()

    def call(self, agent, jobs):
        told = {}
        for job in jobs:
            step_id = job
            if job.startswith("mail"):
                step_id = f"mail-{self.chance.getrandbits(40)}"
            told[job, step_id] = agent.ask(step_id, {"job": job, "words": step_id})
            if self.goes_wrong():  # the answer is lost
                told[job, step_id] = agent.ask(step_id, {"job": job, "words": step_id}, again=True)
        for (job, step_id), instruction in told.items():
            if instruction["action"] == "call":
                self.make(agent, job, step_id, instruction["key"])
        if any(instruction["action"] == "stop" for instruction in told.values()):
            raise Died

    def make(self, agent, job, step_id, key):
        if self.goes_wrong():
            raise Died
        if job != "pay" or key not in self.applied:
            self.ledger[job] += 1
        self.applied[key] = job
        if self.goes_wrong():
            self.spooled.append((agent, step_id))
            raise Died
        agent.report(step_id, self.chance.choices(["accepted", "unknown"], [9, 1])[0])

    def send_a_late_receipt(self):
        if self.spooled and self.chance.random() < 0.5:
            agent, step_id = self.spooled.pop()
            agent.report(step_id)

    def operate(self):
        """As a careful person would, with the provider's console open."""
        pass_the_time_limits()
        letter = letter_of(self.run_id)
        if letter is None or not letter.pending:
            return
        with stopped_runs.locked(letter.pk) as stopped:
            if verdict := self.verdict_on(stopped):
                verdicts.give(stopped, actor=ANA, reason="checked", **verdict)
                return
        act("replay", self.run_id)

    def verdict_on(self, stopped):
        if stopped.doubts:
            step = self.chance.choice(stopped.doubts)
            happened = step.idempotency_key in self.applied
            return {"step_id": step.step_id, "outcome": "accepted" if happened else "rejected"}
        if stopped.divergence:
            for step in stopped.standing:
                if step.payload["job"] == stopped.divergence.payload["job"]:
                    return {"step_id": step.step_id, "outcome": "same"}
            return {"outcome": "new"}
        return None


@pytest.mark.parametrize("seed", range(12))
def test_each_effect_happens_once_and_the_run_ends(api, seed):
    shop = Shop(api("agent"), "r", seed)
    for _ in range(40):
        for turn in (shop.start_agent, shop.send_a_late_receipt, shop.operate, drain):
            turn()
            run = Run.objects.get()
            assert max(shop.ledger.values(), default=0) <= 1
            assert Letter.objects.filter(status__in=OPEN).count() == (run.status == "dead")
        if run.status == "succeeded":
            break
    assert (run.status, shop.ledger) == ("succeeded", Counter(JOBS))

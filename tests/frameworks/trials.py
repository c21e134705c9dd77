"""Runs many cases side by side, on one Nixie, one stand-in model and one ledger."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from django.utils import timezone

from deadletters import approvals, stopped_runs, verdicts
from evidence.models import Approval, Run, Step
from tests.frameworks.ledger import AFTER_THE_EFFECT, AFTER_THE_RECEIPT, BEFORE_THE_CALL
from tests.support import ANA, act, letter_of, resolve, status_of, until

BEFORE_THE_CHARGE = ("charge", BEFORE_THE_CALL)
AFTER_THE_CHARGE = ("charge", AFTER_THE_EFFECT)
AFTER_ITS_RECEIPT = ("charge", AFTER_THE_RECEIPT)
AT_THE_SECOND_TURN = ("model", 1)
AT_THE_THIRD_TURN = ("model", 2)
AT_ONCE = 12


def by_name(*cases):
    return {case.__name__: case for case in cases}


class Trials:
    """`run({name: case})` calls each case with a `Case` of its own."""

    def __init__(self, forks, model, ledger, subtests):
        self.forks = forks
        self.model = model
        self.ledger = ledger
        self._subtests = subtests
        self._cases = {}
        ledger.on_moment = self._reach
        model.on_question = lambda customer, turn: self._reach(customer, "model", turn)

    def run(self, cases):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            futures = {name: pool.submit(self._run, name, case) for name, case in cases.items()}
        for name, future in futures.items():
            with self._subtests.test(name):
                future.result()

    def _run(self, name, case):
        self._cases[name] = Case(self, name)
        try:
            case(self._cases[name])
        finally:
            connection.close()

    def _reach(self, customer, *moment):
        case = self._cases.get(customer)
        return bool(case and case.reach(moment))


class Case:
    """One customer's run, with an operator who looks things up in the ledger."""

    def __init__(self, trials, customer):
        self.customer = customer
        self.forks = trials.forks
        self.model = trials.model
        self.ledger = trials.ledger
        self.agent = None
        self.verdicts = []
        self._traps = {}
        self._starting = threading.Lock()

    def plan(self, *turns):
        """Have the model ask for these calls. Each is a tool and its other arguments."""
        own = {"customer": self.customer}
        plan = [[(tool, own | arguments) for tool, arguments in turn] for turn in turns]
        self.model.plans[self.customer] = plan

    def at(self, moment, action):
        """Do this once, at that moment. If it returns true, the ledger hangs up."""
        self._traps[moment] = action

    def reach(self, moment):
        action = self._traps.pop(moment, None)
        return action and action()

    def kill(self):
        with self._starting:
            self.agent.kill()
        return True

    def run(self, target, **arguments):
        """Run an agent's process to its end, and return its outcome."""
        with self._starting:
            self.agent = self.forks.start(target, customer=self.customer, **arguments)
        return self.agent.wait()

    @property
    def status(self):
        return status_of(self.customer)

    @property
    def letter(self):
        return letter_of(self.customer)

    @property
    def applied(self):
        """How many charges and mails the ledger has."""
        return [self.ledger.count(self.customer, tool) for tool in ("charge", "mail")]

    def asked(self, turn):
        return self.model.asked[self.customer, turn]

    def steps(self, **filters):
        steps = Step.objects.filter(run__run_id=self.customer, superseded=False, **filters)
        return steps.order_by("position")

    def wait_until_let_go(self):
        runs = Run.objects.filter(run_id=self.customer)
        until(lambda: runs.filter(held_until=None).exists(), 60)

    def settle(self):
        """Once the agent is gone, give each verdict that is needed, and let the run go on."""
        self.wait_until_let_go()
        self.steps().update(live_until=timezone.now())  # as if the tools' timeouts had passed
        for step in self.steps(doubt=True):
            self.verdicts.append(step.tool)
            if self.ledger.count(self.customer, step.tool):
                verdict = {"outcome": "accepted", "result": {"id": f"{step.tool}_1"}}
            else:
                verdict = {"outcome": "rejected"}
            resolve(self.customer, step_id=step.step_id, then="hold", **verdict)
        if self.status == "dead":
            act("replay", self.customer)

    def approval(self):
        """The id of the one that is open, once there is one."""
        pending = Approval.objects.filter(step__run__run_id=self.customer, status="pending")
        until(pending.exists, 60)
        return pending.get().pk

    def approve(self):
        approvals.approve(self.approval(), actor=ANA)

    def decline(self):
        approvals.decline(self.approval(), actor=ANA, reason="too much")

    def say_the_same(self):
        """The verdict on a call that diverged."""
        with stopped_runs.locked(self.letter.pk) as stopped:
            verdicts.give(stopped, actor=ANA, reason="compared", outcome="same")

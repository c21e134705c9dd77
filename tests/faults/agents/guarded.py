"""The set-up with Nixie's guard, in which Nixie and the network fail as well."""

import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
from django.db import connection

from dashboard.runtime.cluster import Cluster
from deadletters import audit
from deadletters.models import Letter
from evidence.models import Event, EventKind, Run, Step
from tests.client.guard.wire import Wire
from tests.faults.agents import desk
from tests.faults.agents.outages import Outages
from tests.faults.agents.set_ups import SetUp
from tests.faults.agents.world import TOOLS
from tests.faults.judge import engine_failures
from tests.stack import Stack

LEASE = 3  # seconds, as are the next two
TOOL_TIMEOUT = 3
PATIENCE = 60  # in which, at the end, no run has finished
CONFIG = f"[engine]\nagent_lease = {LEASE}"
TICKETS_BETWEEN_OUTAGES = 50


@dataclass
class Nixie:
    """One that is running with CONFIG."""

    stack: Stack
    agent_token: str
    operator: httpx.Client
    cluster: Cluster | None  # if it may be crashed


class Guarded(SetUp):
    """A process with `serve` takes runs up again. It dies too, if a ticket's moment comes there."""

    title = "Either, with Nixie's guard"
    module = "guarded"

    def __init__(self, world, folder, nixie):
        super().__init__(world, folder)
        self._nixie = nixie
        self._over = threading.Event()

    def run(self, lanes):
        nixie = self._nixie
        with Wire(nixie.stack.port) as wire, ThreadPoolExecutor() as pool:
            outages = Outages(nixie.cluster, nixie.stack, wire, lease=LEASE, seed=self.world.seed)
            env = {
                "NIXIE_URL": wire.url,
                "NIXIE_TOKEN": nixie.agent_token,
                "NIXIE_SPOOL": str(self.folder / "spool"),
                "TOOL_TIMEOUT": str(TOOL_TIMEOUT),
            }
            with self.forking(**env):
                striking = pool.submit(self._strike, outages)
                beside = [
                    pool.submit(self._keep_serving),
                    pool.submit(desk.work, nixie.operator, self.world, self._over),
                ]
                try:
                    self.work(lanes)
                    striking.result()
                    self._wait_until_settled()
                finally:
                    self._over.set()
                for job in beside:
                    job.result()
        self.facts |= outages.done
        self.facts["letters"] = dict(Counter(Letter.objects.values_list("reason", flat=True)))

    def is_delivered_again(self, place):
        """That process then races the serving one for the run."""
        return place % 7 == 0

    def unfinished(self):
        succeeded = Run.objects.filter(status="succeeded").values_list("run_id", flat=True)
        return self.world.tickets.keys() - set(succeeded)

    def needed_a_person(self):
        """A letter that a late receipt has settled needed nobody."""
        verdicts = Event.objects.filter(kind=EventKind.VERDICT).values_list("step__run")
        replays = Letter.objects.filter(status="replayed").values_list("run")
        return len({*verdicts, *replays})

    def violations(self):
        accepted = Step.objects.filter(tool__in=TOOLS, status="accepted")
        recorded = Counter(accepted.values_list("run__run_id", "tool"))
        applied = self.world.ledger
        return super().violations() | {
            "tickets with a repeated effect": [_story(name) for name in self.repeated()],
            "tickets that were not finished": [_story(name) for name in self.lost()],
            "steps that the ledger contradicts": [*(recorded - applied), *(applied - recorded)],
            "faults in the audit log": list(filter(None, [audit.verify().problem])),
            "failures of the engine": engine_failures(self._nixie.stack.log()),
        }

    def _keep_serving(self):
        self.facts["kills that hit the serving process"] = 0
        server = self.start("serve")
        while not self._over.wait(0.1):
            if not server.is_alive():
                assert server.wait() is None, self.forks.log()[-5000:]
                self.facts["kills that hit the serving process"] += 1
                server = self.start("serve")

    def _strike(self, outages):
        """Each outage begins just as an agent's call has been applied."""
        every = max(min(TICKETS_BETWEEN_OUTAGES, len(self.world.tickets) // 5), 1)
        for place in range(every // 2, len(self.world.tickets), every):
            while self.begun < place:
                if self._over.wait(0.05):
                    return
            self.world.mid_call.clear()
            self.world.mid_call.wait(1)
            outages.strike()

    def _wait_until_settled(self):
        connection.close()  # the database may have been restarted
        fewest = math.inf
        while left := len(self.unfinished()):
            if left < fewest:
                fewest = left
                give_up = time.monotonic() + PATIENCE
            if time.monotonic() > give_up:
                return
            time.sleep(0.5)


def _story(ticket):
    """What Nixie knows of it, for whoever has to find the fault."""
    run = Run.objects.filter(run_id=ticket).values("status", "held_until", "wanted_since", "lapses")
    letters = Letter.objects.filter(run__run_id=ticket).values_list("error_code", "status")
    steps = Step.objects.filter(run__run_id=ticket)
    attempts = steps.values_list("step_id", "status", "evidence__outcome", "evidence__code")
    return f"\n{ticket}: {list(run)}, letters {list(letters)}, attempts {list(attempts)}"

"""How agents are started and brought back after a kill, and the two that have no guard."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection

from tests.faults.agents.world import TOOLS
from tests.frameworks.forks import Forks

PROCESSES = "tests.faults.agents.processes"
SECONDS_FOR_A_PROCESS = 120


class SetUp:
    """Lanes work side by side. In each, a process is started whenever the last one has died."""

    module = ""

    def __init__(self, world, folder):
        self.world = world
        self.folder = folder
        self.facts = {}
        self.errors = []  # that ended a process
        self.begun = 0  # tickets
        folder.mkdir()

    def run(self, lanes):
        with self.forking():
            self.work(lanes)

    def repeated(self):
        return {ticket for (ticket, _), copies in self.world.ledger.items() if copies > 1}

    def lost(self):
        """The tickets that did not end, or ended without their charge or their mail."""
        ledger = self.world.ledger
        lacking = {name for name in self.world.tickets for tool in TOOLS if not ledger[name, tool]}
        return lacking | self.unfinished()

    def unfinished(self):
        return self.world.tickets.keys() - self.world.ended

    def needed_a_person(self):
        return 0

    def violations(self):
        """Whatever breaks a promise of Nixie's, or makes the trial unsound."""
        return {f"errors in the agents ({self.module})": self.errors}

    def is_delivered_again(self, place):
        """Whether the next process is given the ticket too, and finishes it first."""
        return True

    @contextmanager
    def forking(self, **env):
        env |= {
            "WORLD_URL": self.world.url,
            "SSL_CERT_FILE": "",  # nothing uses TLS, and each fork would load the certificates
            "SSL_CERT_DIR": str(self.folder),
        }
        with Forks([f"{PROCESSES}.{self.module}"], self.folder, env) as self.forks:
            self.forks.start("os:getpid").wait()  # until the parent has warmed up
            yield

    def start(self, function, **arguments):
        with self.world.lock:  # so that the world knows the process before it hears from it
            process = self.forks.start(f"{PROCESSES}.{self.module}:{function}", **arguments)
            self.world.processes[process.pid] = process
        return process

    def work(self, lanes):
        waiting = iter(enumerate(list(self.world.tickets)))
        with ThreadPoolExecutor(lanes) as pool:
            for lane in [pool.submit(self._lane, number, waiting) for number in range(lanes)]:
                lane.result()

    def _lane(self, lane, waiting):
        interrupted = []
        for place, ticket in waiting:
            self.begun = max(self.begun, place + 1)
            has_ended = self._process(lane, [*interrupted, ticket])
            if not has_ended and ticket not in self.world.reached:  # it died in the other ticket
                self._process(lane, [ticket])
            interrupted = [ticket] if self.is_delivered_again(place) else []
        if interrupted:
            self._process(lane, interrupted)

    def _process(self, lane, tickets):
        """Returns whether it came to its end."""
        outcome = self.start("work", lane=lane, tickets=tickets).wait(SECONDS_FOR_A_PROCESS)
        if outcome is None:
            return False
        if "error" in outcome:
            self.errors.append(f"{outcome['error'][0]}: {outcome['message']}")
        return "error" not in outcome


class Checkpointed(SetUp):
    title = "LangGraph with its checkpointer"
    module = "on_langgraph"


class OnDbos(SetUp):
    title = "Pydantic AI on DBOS"
    module = "on_dbos"

    def run(self, lanes):
        with connection.cursor() as cursor:
            cursor.execute("CREATE DATABASE dbos")
        host = connection.settings_dict["HOST"]
        with self.forking(DBOS_URL=f"postgresql://nixie@/dbos?host={host}"):
            self.work(2 * lanes)  # a recovery spends most of its time between two polls

"""What befalls Nixie, and the network between it and the agents, while they are being killed."""

import random
import time
from collections import Counter
from itertools import cycle

from tests.faults.chaos import crash_database


class Outages:
    def __init__(self, cluster, stack, wire, *, lease, seed):
        self.done = Counter()
        self._cluster = cluster
        self._stack = stack
        self._wire = wire
        self._lease = lease
        self._dice = random.Random(seed)
        strikes = [self._cut_network, self._kill_web, self._cut_network, self._kill_worker]
        if cluster:
            strikes.append(self._crash_database)
        self._strikes = cycle(strikes)

    def strike(self):
        """Returns once all is up again."""
        next(self._strikes)()

    def _cut_network(self):
        """Half of the time for longer than a lease."""
        self._wire.cut()
        time.sleep(self._dice.uniform(0, 2 * self._lease))
        self._wire.mend()
        self.done["network cuts"] += 1

    def _kill_web(self):
        self._stack.kill(self._stack.web)
        self._stack.add("web")
        self.done["web server SIGKILLs"] += 1

    def _kill_worker(self):
        self._stack.kill(self._stack.worker)
        self._stack.add("worker")
        self.done["worker SIGKILLs"] += 1

    def _crash_database(self):
        crash_database(self._cluster, seconds=self._dice.uniform(0, 1))
        self.done["immediate PostgreSQL restarts"] += 1

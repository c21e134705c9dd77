"""Keeps the parts and the private database running, and stops them in order.

`nixie up` needs all of Nixie to check the set-up and to migrate, and none of it after that. So it
starts again with a plan, which this module carries out without loading Django.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple, NoReturn
from urllib.parse import urlsplit

from dashboard.runtime import files, home, parts
from dashboard.runtime.cluster import Cluster
from evidence.errors import ConfigError

PLAN = "NIXIE_SUPERVISOR_PLAN"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
TICK = 0.25  # seconds, as are the next three
PING_EVERY = 1.0
LONGEST_PAUSE = 15  # between restarts of a part that keeps dying
STEADY_AFTER = 10  # a part that ran for so long is restarted at once


class Plan(NamedTuple):
    """What `nixie up` has settled before the parts start."""

    commands: list[list[str]]  # the arguments of each part
    stopped_last: list[str]  # the names of the parts that serve the others
    frozen_after: float  # seconds
    url: str  # of the web server, on this machine
    greeting: str  # printed once all is running


def hand_over(plan: Plan) -> NoReturn:
    """Start this process again, as the supervisor."""
    if PLAN in os.environ:  # it has started again, and nothing took the plan
        raise ConfigError("Only the nixie command can run this")
    parts.start_again({**os.environ, PLAN: json.dumps(plan)})


def plan_handed_over() -> Plan | None:
    """The other side of `hand_over`."""
    if written := os.environ.pop(PLAN, None):
        return Plan(*json.loads(written))
    return None


def carry_out(plan: Plan) -> None:
    """Keep everything running until a signal comes."""
    members = [
        Part(*command, patience=plan.frozen_after, serves_others=command[0] in plan.stopped_last)
        for command in plan.commands
    ]
    with alone_in_the_home(), ExitStack() as stack:
        cluster = None
        if home.database_is_private():
            cluster = Cluster(home.path())
            stack.enter_context(cluster.in_use())
        Supervisor(members, cluster).run(
            is_ready=lambda: _answers(plan.url), announce=lambda: print(plan.greeting, flush=True)
        )


@contextmanager
def alone_in_the_home() -> Iterator[None]:
    """Raise a ConfigError if another `nixie up` has this home, and keep others out meanwhile."""
    with ExitStack() as stack:
        lock = files.locked(home.path() / "up.lock", fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            stack.enter_context(lock)
        except BlockingIOError:
            raise ConfigError(f"Nixie is already running in {home.path()}") from None
        yield


def _answers(url: str) -> bool:
    try:
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=5)) as server:
            server.request("GET", "/healthz/engine", headers={"Host": "localhost"})
            return server.getresponse().status == HTTPStatus.OK
    except (OSError, HTTPException):
        return False


def say(line: str) -> None:
    """Print a line for the person at the terminal."""
    with suppress(OSError):  # the terminal may be gone
        print(line, file=sys.stderr, flush=True)


class Part:
    """One `nixie` command that should always be running."""

    def __init__(self, *arguments: str, patience: float, serves_others: bool = False) -> None:
        self.arguments = arguments
        self.patience = patience  # for so many seconds it may be frozen
        self.serves_others = serves_others  # if so, it is stopped after them
        self.process: subprocess.Popen[bytes] | None = None
        self._pause = 0.0
        self._start_at = 0.0
        self._ping_at = 0.0
        self._pings = 0  # sent to this process

    def keep_running(self) -> None:
        """Start it if it is not running, with longer pauses while it keeps dying."""
        self.end_if_frozen()
        now = time.monotonic()
        if self.process and (status := self.process.poll()) is not None:
            parts.kill(self.process)
            self.process = None
            if now - self._start_at > STEADY_AFTER:
                self._pause = 0
            else:
                self._pause = min(2 * self._pause + TICK, LONGEST_PAUSE)
            self._start_at = now + self._pause
            say(f"nixie {self.arguments[0]} ended with status {status}; starting it again.")
        if not self.process and now >= self._start_at:
            self.process = parts.spawn([sys.executable, sys.argv[0], *self.arguments], os.environ)
            self._pings = 0

    def end_if_frozen(self) -> None:
        """Pings are counted, not timed, so that a machine's sleep does not pass for a freeze."""
        if not self.process or self.process.poll() is not None or time.monotonic() < self._ping_at:
            return
        self._ping_at = time.monotonic() + PING_EVERY
        unread = parts.ping(self.process)
        has_started = unread < self._pings  # on a busy machine that can take long
        self._pings += 1
        if has_started and unread * PING_EVERY >= self.patience:
            name = self.arguments[0]
            say(f"nixie {name} has been frozen for {self.patience:g} seconds; ending it.")
            parts.kill(self.process)


class Supervisor:
    """Watches the parts. One signal stops them gently, and a second one at once."""

    def __init__(self, members: list[Part], cluster: Cluster | None) -> None:
        self._members = members
        self._cluster = cluster
        self._signals = 0

    def run(self, is_ready: Callable[[], bool], announce: Callable[[], None]) -> None:
        """Call `announce` once `is_ready`. Returns after a signal, when every part has ended."""
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._count_signal)
        announced = False
        try:
            while not self._signals:
                self._keep_running()
                if not announced and is_ready():
                    announce()
                    announced = True
                time.sleep(1 if announced else TICK)
            say("Stopping once the calls in flight have ended. Ctrl-C again stops at once.")
        finally:
            self._stop([part for part in self._members if not part.serves_others])
            self._stop([part for part in self._members if part.serves_others])

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _keep_running(self) -> None:
        try:
            if self._cluster:
                self._cluster.ensure_running()
        except ConfigError as error:
            say(f"{error}; trying again.")
        for part in self._members:
            part.keep_running()

    def _stop(self, members: list[Part]) -> None:
        processes = [part.process for part in members if part.process]
        for process in processes:
            process.terminate()
        while self._signals < 2 and any(process.poll() is None for process in processes):
            for part in members:
                part.end_if_frozen()
            time.sleep(0.05)
        for process in processes:
            parts.kill(process)

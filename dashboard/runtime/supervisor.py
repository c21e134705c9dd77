"""Keeps the parts and the private database running, and stops them in order."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from dashboard.runtime import parts
from dashboard.runtime.cluster import Cluster
from evidence.config import config
from evidence.errors import ConfigError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
TICK = 0.25  # seconds, as are the next three
PING_EVERY = 1.0
LONGEST_PAUSE = 15  # between restarts of a part that keeps dying
STEADY_AFTER = 10  # a part that ran for so long is restarted at once


def say(line: str) -> None:
    """Print a line for the person at the terminal."""
    with suppress(OSError):  # the terminal may be gone
        print(line, file=sys.stderr, flush=True)


class Part:
    """One `nixie` command that should always be running."""

    def __init__(self, *arguments: str, serves_others: bool = False) -> None:
        self.arguments = arguments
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
        patience = config().engine.frozen_after
        unread = parts.ping(self.process)
        has_started = unread < self._pings  # on a busy machine that can take long
        self._pings += 1
        if has_started and unread * PING_EVERY >= patience:
            say(f"nixie {self.arguments[0]} has been frozen for {patience:g} seconds; ending it.")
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

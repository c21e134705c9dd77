"""This process as Nixie knows it: its name, its heartbeat, and the threads that async code uses."""

import asyncio
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from nixie_client.masking import mask
from nixie_client.outbox import Outbox
from nixie_client.transport import Transport

if TYPE_CHECKING:
    from nixie_client.runs import GuardedRun

logger = logging.getLogger("nixie_client")

T = TypeVar("T")

BEATS_PER_LEASE = 3
MOST_THREADS = 1000  # one starts only while all the others are busy


class Agent:
    """What the guards of one client share within one process."""

    def __init__(self, transport: Transport, *, spool: Path, secrets: Sequence[str]) -> None:
        self.transport = transport
        self.outbox = Outbox(transport, spool)
        self.identity = {"id": str(uuid.uuid4()), "name": f"{socket.gethostname()}:{os.getpid()}"}
        self._secrets = [transport.token, *secrets]
        self._threads = ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="nixie")
        self._lock = threading.Lock()
        self._runs: dict[str, GuardedRun] = {}  # by hold
        self._is_beating = False

    def mask(self, value: Any) -> Any:
        """A copy of a JSON value without this process's secrets."""
        return mask(value, self._secrets)

    async def off_loop(
        self, function: Callable[[], T], if_cancelled: Callable[[], object] | None = None
    ) -> T:
        """Call a blocking function in a thread. It runs to its end even if the task is cancelled.

        In that case `if_cancelled` follows it, in a thread too.
        """
        future = self._threads.submit(function)
        waited = asyncio.wrap_future(future)
        try:
            return await asyncio.shield(waited)
        except asyncio.CancelledError:
            waited.add_done_callback(lambda done: done.cancelled() or done.exception())
            if if_cancelled:
                future.add_done_callback(lambda _: self._threads.submit(if_cancelled))
            raise

    def keep_alive(self, run: "GuardedRun") -> None:
        """Renew the run's lease until it is let go."""
        with self._lock:
            self._runs[run.hold] = run
            if self._is_beating:
                return
            self._is_beating = True
        threading.Thread(target=self._beat, name="nixie-heartbeat", daemon=True).start()

    def let_go(self, run: "GuardedRun") -> None:
        """Renew the run's lease no more."""
        with self._lock:
            self._runs.pop(run.hold, None)

    def _beat(self) -> None:
        last_beat = time.monotonic()
        while interval := self._interval():
            time.sleep(max(last_beat + interval - time.monotonic(), 0))
            last_beat = time.monotonic()
            try:
                self._send_heartbeat(timeout=max(interval, 1))
            except Exception as error:
                logger.debug("A heartbeat did not reach Nixie: %s", error)

    def _interval(self) -> float | None:
        """The time between beats. None ends the thread, as nothing is held."""
        with self._lock:
            if not self._runs:
                self._is_beating = False
                return None
            return min(run.lease for run in self._runs.values()) / BEATS_PER_LEASE

    def _send_heartbeat(self, timeout: float) -> None:
        with self._lock:
            runs = {hold: run for hold, run in self._runs.items() if run.needs_lease}
        if not runs:
            return
        overdue = [ticket for run in runs.values() for ticket in run.overdue_tickets()]
        body = {"agent": self.identity, "holds": list(runs), "overdue": overdue}
        answer = self.transport.request(
            "POST", "/agents/heartbeat", body=body, tries=1, timeout=timeout
        )
        for hold in answer["lost"]:
            runs[hold].stop("This process no longer holds it.", code="hold_lost")

"""The requests that wait in a web process, and the one connection that listens for them all."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg
from django.db import connection

from evidence.signals import AGENT_WORK, RUN_NEWS

logger = logging.getLogger(__name__)

LOOK_FOR_JOBS = 1.0  # seconds; an offer that runs out sends no notice
RECONNECT = 1.0


class Waiter:
    """One request."""

    def __init__(self) -> None:
        self.woken = asyncio.Event()

    def wake(self) -> None:
        """Have it look again."""
        self.woken.set()


class Waiters:
    """News of a run wakes all who wait on it. A job wakes one agent, the longest waiting."""

    def __init__(self, workflows_with_jobs: Callable[[], Awaitable[set[str] | None]]) -> None:
        self._workflows_with_jobs = workflows_with_jobs
        self._on_runs: dict[str, set[Waiter]] = defaultdict(set)
        self._for_jobs: dict[Waiter, list[str]] = {}  # with the workflows that each serves
        self._maybe_jobs = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    @contextmanager
    def on_run(self, run_id: str) -> Iterator[Waiter]:
        """A waiter that keeps any news of this run, from now on."""
        waiter = Waiter()
        self._on_runs[run_id].add(waiter)
        try:
            yield waiter
        finally:
            self._on_runs[run_id].discard(waiter)
            if not self._on_runs[run_id]:
                del self._on_runs[run_id]

    async def wait(self, waiter: Waiter, workflows: list[str], seconds: float) -> bool:
        """Until news of its run or a job of these workflows. False if the time ran out first."""
        if not self._tasks:
            self._tasks = [asyncio.create_task(job()) for job in (self._listen, self._hand_out)]
        if workflows:
            self._for_jobs[waiter] = workflows
        woken = await _wait_for(waiter.woken, seconds)
        self._for_jobs.pop(waiter, None)
        return woken

    def job_taken(self) -> None:
        """There may be more, for the next agent."""
        self._maybe_jobs.set()

    async def _hand_out(self) -> None:
        while True:
            await _wait_for(self._maybe_jobs, LOOK_FOR_JOBS)
            if not self._for_jobs:
                continue
            for workflow in await self._workflows_with_jobs() or ():
                self._wake_one(workflow)

    def _wake_one(self, workflow: str) -> None:
        for waiter, workflows in self._for_jobs.items():
            if workflow in workflows:
                waiter.wake()
                return

    async def _listen(self) -> None:
        settings = connection.get_connection_params()
        settings["cursor_factory"] = psycopg.AsyncCursor
        while True:
            try:
                listener = await psycopg.AsyncConnection.connect(autocommit=True, **settings)
                async with listener:
                    await listener.execute(f"LISTEN {RUN_NEWS}; LISTEN {AGENT_WORK}")
                    for run_id in filter(None, self._on_runs):  # news may have been missed
                        self._wake_all(run_id)
                    async for notice in listener.notifies():
                        self._pass_on(notice)
            except psycopg.Error as error:
                logger.warning("Waiting agents hear of news late: %s", error)
            await asyncio.sleep(RECONNECT)

    def _pass_on(self, notice: psycopg.Notify) -> None:
        if notice.channel == AGENT_WORK:
            self._maybe_jobs.set()
        else:
            self._wake_all(notice.payload)

    def _wake_all(self, run_id: str) -> None:
        for waiter in self._on_runs.get(run_id, ()):
            waiter.wake()


async def _wait_for(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set

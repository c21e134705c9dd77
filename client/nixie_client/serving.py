"""Gets an agent's jobs from Nixie: by waiting for them, or for one run when the app is woken."""

import asyncio
import concurrent.futures
import contextlib
import logging
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any

import httpx

from nixie_client.agent import Agent
from nixie_client.errors import NixieError
from nixie_client.jobs import Job, Jobs, Workflows
from nixie_client.spool import SHORTEST_PAUSE
from nixie_client.transport import LONGEST_WAIT, is_transient

logger = logging.getLogger("nixie_client")

LONGEST_PAUSE = 5  # seconds between two tries while Nixie is away
STOP_CHECK = 0.1  # seconds
MOST_AT_ONCE = 500
NEXT_UNDO_WAIT = 2  # seconds that Nixie may take to come to a run's next undo
MOST_LOOKUPS = 100  # in one request


def resume(
    agent: Agent,
    run_id: str,
    workflows: Workflows,
    loop: asyncio.AbstractEventLoop | None = None,
    *,
    block_for: float,
) -> int:
    """Do the jobs that wait for one run, in this thread. Returns how many there were."""
    jobs = Jobs(agent, workflows, partial(_wait_for, loop), block_for=block_for)
    body = jobs.request(limit=MOST_LOOKUPS) | {"run_id": run_id}
    agent.outbox.send(run_id)
    seen: list[Job] = []
    done = 0
    wait = 0
    while True:
        answer = agent.transport.request("POST", "/agents/work", body=body, query={"wait": wait})
        new = [job for job in answer["jobs"] if job not in seen]
        if not new:
            return done
        wait = 0
        for job in new:
            seen.append(job)
            if jobs.do(job):
                done += 1
            if job["kind"] == "undo":
                wait = NEXT_UNDO_WAIT


def serve(
    agent: Agent,
    workflows: Workflows,
    *,
    concurrency: int,
    block_for: float,
    stop: threading.Event | None,
) -> None:
    """`aserve` on a loop in another thread, so that a signal cancels no call in flight."""
    stop = stop or threading.Event()
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def run_loop() -> None:
        try:
            asyncio.run(
                aserve(
                    agent,
                    workflows,
                    concurrency=concurrency,
                    block_for=block_for,
                    is_stopped=stop.is_set,
                )
            )
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    with _on_sigterm(stop.set):
        threading.Thread(target=run_loop, name="nixie-serve", daemon=True).start()
        try:
            outcome.result()
        except KeyboardInterrupt:
            stop.set()
            outcome.result()


async def aserve(
    agent: Agent,
    workflows: Workflows,
    *,
    concurrency: int,
    block_for: float,
    is_stopped: Callable[[], bool],
) -> None:
    """Do jobs until it is stopped or cancelled, and then let those end that have begun."""
    if not 1 <= concurrency <= MOST_AT_ONCE:
        raise ValueError(f"concurrency is between 1 and {MOST_AT_ONCE}, not {concurrency!r}.")
    jobs = Jobs(
        agent, workflows, partial(_wait_for, asyncio.get_running_loop()), block_for=block_for
    )
    server = _Server(agent, jobs, concurrency)
    taking = asyncio.create_task(server.take_jobs())
    try:
        while not is_stopped() and not taking.done():
            await asyncio.wait([taking], timeout=STOP_CHECK)
        if taking.done():
            taking.result()
    finally:
        taking.cancel()  # this hangs up, so Nixie knows at once that nobody serves
        jobs.stop_blocking()
        await asyncio.wait([taking, *server.running])


class _Server:
    """Asks for as many jobs as it has room for, and does each in a thread."""

    def __init__(self, agent: Agent, jobs: Jobs, concurrency: int) -> None:
        self.running: set[asyncio.Task[None]] = set()
        self._agent = agent
        self._jobs = jobs
        self._concurrency = concurrency
        self._was_answered = False

    async def take_jobs(self) -> None:
        """Ends only with a refusal that will not pass."""
        http = await self._agent.off_loop(self._agent.transport.connect_async)
        async with http:
            while True:
                while len(self.running) >= self._concurrency:
                    await asyncio.wait(self.running, return_when=asyncio.FIRST_COMPLETED)
                asked_at = time.monotonic()
                jobs = await self._ask(http)
                for job in jobs:
                    task = asyncio.create_task(self._agent.off_loop(partial(self._do, job)))
                    self.running.add(task)
                    task.add_done_callback(self.running.discard)
                if not jobs:
                    await asyncio.sleep(asked_at + SHORTEST_PAUSE - time.monotonic())

    async def _ask(self, http: httpx.AsyncClient) -> list[Job]:
        pause = SHORTEST_PAUSE
        while True:
            await self._agent.off_loop(self._agent.outbox.send_in_background)
            body = self._jobs.request(limit=self._concurrency - len(self.running))
            try:
                answer = await self._agent.transport.wait(http, "/agents/work", body, LONGEST_WAIT)
            except NixieError as error:
                if not self._may_pass(error):
                    raise
                if pause == SHORTEST_PAUSE:
                    logger.warning("Nixie is away, and will be asked again: %s", error)
            else:
                self._was_answered = True
                return answer["jobs"]
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    def _may_pass(self, error: NixieError) -> bool:
        if error.status is None or is_transient(error.status):
            return True
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return False
        return self._was_answered  # the address is right, so this is a proxy's answer

    def _do(self, job: Job) -> None:
        try:
            self._jobs.do(job)
        except BaseException as error:  # a workflow's sys.exit() must not end the other runs
            logger.warning("The %s of run %s was not done: %r", job["kind"], job["run_id"], error)


def _wait_for(loop: asyncio.AbstractEventLoop | None, awaitable: Awaitable[Any]) -> Any:
    """Run it on the app's loop, or else on a new one. Either way it stays inside the guard."""
    exits: list[BaseException] = []

    async def awaited() -> Any:
        try:
            return await awaitable
        except SystemExit as error:  # it would end the loop
            exits.append(error)

    if loop is None:
        value = asyncio.run(awaited())
    else:
        try:
            value = asyncio.run_coroutine_threadsafe(awaited(), loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None
    if exits:
        raise exits[0]
    return value


@contextlib.contextmanager
def _on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Unless the app has a handler of its own."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

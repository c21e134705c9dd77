"""The runs that one session holds, and how their calls are named."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from nixie_client import Client, Stopped, Waiting, adapting
from nixie_client.guards import Guard
from nixie_client.ids import Occurrences, digest, valid_id
from nixie_client.mcp_proxy.knowledge import NotApplied, Unfinished
from nixie_client.mcp_proxy.pipes import Message
from nixie_client.runs import GuardedRun

logger = logging.getLogger("nixie_client")

MCP = adapting.Framework(pauses=(Unfinished,))


class HeldRun:
    """A run, from its first call until the session ends.

    A run that stops or waits is let go, and held again at its next call: by then an operator may
    have replayed or approved it. The caller has not started over, so its calls' count goes on.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._run: GuardedRun | None = None
        self._lock = threading.Lock()
        self._occurrences = Occurrences()
        self._answered: list[str] = []
        self._put_off: set[str] = set()  # calls that wait, which the caller may come back to

    @contextmanager
    def call(
        self, tool: str, arguments: Message, own_id: str | None, reply: Future[Message]
    ) -> Iterator[None]:
        """The effect inside is this call. A caller that learns no outcome may ask again."""
        likeness = digest([tool, arguments])
        occurrence = self._occurrences.take(likeness)
        name = f"{tool}/{own_id or digest([likeness, occurrence])}"
        given_back = threading.Lock()

        def give_back() -> None:
            if given_back.acquire(blocking=False):
                self._occurrences.give_back(likeness, occurrence)

        def give_back_if_cancelled(reply: Future[Message]) -> None:
            if reply.exception():  # the caller may ask again while this call still waits
                give_back()

        reply.add_done_callback(give_back_if_cancelled)
        self._put_off.discard(name)
        try:
            with adapting.inside(self._held()), adapting.tool_call(name, MCP):
                yield
        except NotApplied:
            raise
        except Waiting:
            self._put_off.add(name)
            give_back()
            raise
        except Exception:
            give_back()
            raise
        else:
            self._answered.append(valid_id(name))
        finally:
            self._let_go_if_halted()

    def describe(self, metadata: Message) -> None:
        """Have this metadata sent when the run is next held."""
        self._guard.metadata = metadata

    def end(self) -> None:
        """The work is done. Raises Stopped if the run has stopped."""
        self._held()
        with self._lock:
            self._leave()

    def close(self, *, is_done: bool, is_cut_off: bool) -> None:
        """The session is over. A run that is neither done nor cut off stays open."""
        with self._lock:
            if self._run is None:
                return
            if is_cut_off:
                self._leave(asyncio.CancelledError())
                return
            if not is_done or self._put_off or self._run.patience.waits():
                self._run.pause()
            self._leave()

    def _held(self) -> GuardedRun:
        self._let_go_if_halted()
        with self._lock:
            if self._run is None:
                self._run = self._guard.hold()
                self._run.meet(self._answered)
            return self._run

    def _let_go_if_halted(self) -> None:
        with self._lock, suppress(Stopped):
            if self._run and not self._run.may_call:
                self._leave()

    def _leave(self, error: BaseException | None = None) -> None:
        self._run = None
        with suppress(Waiting):
            self._guard.leave(error)


class Runs:
    """Those of one session, by id."""

    def __init__(
        self,
        client: Client,
        workflow: str,
        subject: str | None,
        *,
        metadata: dict[str, str],
        keep_open: bool,
        block_for: float,
    ) -> None:
        self._client = client
        self._workflow = workflow
        self._subject = subject
        self._metadata = metadata
        self._keep_open = keep_open
        self._block_for = block_for
        self._lock = threading.Lock()
        self._held: dict[str, HeldRun] = {}

    def get(self, run_id: str) -> HeldRun:
        """The run with this id. Nixie hears of it only at its first call."""
        with self._lock:
            if run_id not in self._held:
                guard = self._client.guard(
                    run_id,
                    self._workflow,
                    subject=self._subject,
                    metadata=self._metadata,
                    block_for=self._block_for,
                )
                self._held[run_id] = HeldRun(guard)
            return self._held[run_id]

    def for_call(self, run_id: str, metadata: Message) -> HeldRun:
        """The same, for a call whose own metadata adds to the session's."""
        run = self.get(run_id)
        run.describe(self._metadata | metadata)
        return run

    def end(self, run_id: str) -> None:
        """The caller says that this run is done."""
        self.get(run_id).end()
        with self._lock:
            self._held.pop(run_id, None)

    def close(self, *, is_cut_off: bool) -> None:
        """Give up every run."""
        with self._lock:
            held = list(self._held.values())
        for run in held:
            try:
                run.close(is_done=not self._keep_open, is_cut_off=is_cut_off)
            except Stopped as stopped:
                logger.warning("%s", stopped)

"""Holds a run for the length of a `with` block, and tells Nixie how the block ended."""

import asyncio
import logging
import os
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from http import HTTPStatus
from typing import Any

from nixie_client import waiting
from nixie_client.agent import Agent
from nixie_client.calls import describe
from nixie_client.context import entered, find_scope
from nixie_client.effects import sensitive_effects
from nixie_client.errors import NixieError, Stopped, Unstorable, Waiting
from nixie_client.ids import require_run_id
from nixie_client.runs import GuardedRun
from nixie_client.tracing import current_trace
from nixie_client.transport import run_path
from nixie_client.values import as_payload, as_result

logger = logging.getLogger("nixie_client")

HELD_PAUSE = 0.25  # seconds between two requests for a run that another process holds
HELD_MARGIN = 1  # seconds that are waited beyond the other's lease

surroundings: list[Callable[[], AbstractContextManager[None]]] = []  # adapters add to every guard


class Guard:
    """A context manager, sync and async. `hold` and `leave` are its halves, without the context."""

    def __init__(
        self,
        agent: Callable[[], Agent],
        run_id: str,
        workflow: str,
        fields: dict[str, Any],
        *,
        block_for: float,
    ) -> None:
        self.metadata: dict[str, Any] = {}  # is sent with each hold
        self._trace = current_trace()
        self._block_for = block_for
        self._agent = agent
        self._run_id = run_id
        self._fields = {"workflow": workflow}
        for name, value in fields.items():
            if value is None:
                continue
            try:
                self._fields[name] = as_payload(value)
            except Unstorable as error:
                raise Unstorable(f"The run's {name} cannot be stored: {error}.") from None
        self._run: GuardedRun | None = None
        self._outer: GuardedRun | None = None
        self._context = ExitStack()
        self._is_cancelled = False

    def __enter__(self) -> GuardedRun:
        return self._outer_run() or self._enter(self.hold())

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._context.close()
        self.leave(error)

    async def __aenter__(self) -> GuardedRun:
        return self._outer_run() or self._enter(await self.ahold())

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        self._context.close()
        await self.aleave(error)

    def hold(self) -> GuardedRun:
        """Take the run. If another process has it, wait one lease for that to lapse."""
        if self._run is not None:
            raise NixieError("This guard is in use. Call `guard` again for each `with` block.")
        self._trace = current_trace() or self._trace
        agent = self._agent()
        hold = str(uuid.uuid4())
        answer = self._ask_until_free(agent, hold)
        run = GuardedRun(agent, self._run_id, hold, answer, block_for=self._block_for)
        if run.status != "succeeded":
            agent.keep_alive(run)
        self._run = run
        agent.outbox.send_in_background()
        return run

    async def ahold(self) -> GuardedRun:
        """`hold`, without blocking the loop."""
        self._is_cancelled = False
        self._trace = current_trace() or self._trace  # the thread will not know it
        try:
            return await self._agent().off_loop(
                self.hold, if_cancelled=lambda: self.leave(asyncio.CancelledError())
            )
        except asyncio.CancelledError:
            self._is_cancelled = True
            raise

    def leave(self, error: BaseException | None = None) -> None:
        """Let the calls in flight end, and give the run up. May raise Stopped or Waiting."""
        if outer := self._outer:
            self._outer = None
            outer.inner_error = error  # it ends the run even if the caller swallows it
            _raise_if_unfinished(outer, outer.stopped, error)
            return
        run = self._run
        self._run = None
        if run is None or run.pid != os.getpid():
            return
        try:
            for call in run.drain():
                call.give_up_turn()
            stopped = run.stopped  # once the run is left, a heartbeat may find its hold gone
            if run.status != "succeeded":
                refusal = _tell(run, _ending(run, error or run.inner_error))
                stopped = stopped or refusal
        finally:
            run.agent.let_go(run)
        _raise_if_unfinished(run, stopped, error)

    async def aleave(self, error: BaseException | None = None) -> None:
        """`leave`, without blocking the loop."""
        await self._agent().off_loop(lambda: self.leave(error))

    def _outer_run(self) -> GuardedRun | None:
        """The run, if this code is inside its guard already, as it is when `serve` calls it."""
        scope = find_scope()
        if scope is None or scope.run.is_left or self._fields.get("offered"):
            return None
        if scope.run.is_named(self._run_id, self._agent().transport):
            self._outer = scope.run
        return self._outer

    def _enter(self, run: GuardedRun) -> GuardedRun:
        self._context.enter_context(entered(run.scope))
        for surround in surroundings:
            self._context.enter_context(surround())
        return run

    def _ask_until_free(self, agent: Agent, hold: str) -> dict[str, Any]:
        require_run_id(self._run_id)
        body = self._fields | {"hold": hold, "agent": agent.identity}
        if metadata := self._trace | self.metadata:
            body["metadata"] = metadata
        if sensitive := sensitive_effects():
            body["sensitive"] = sensitive
        give_up_at = None
        while True:
            try:
                agent.outbox.send(self._run_id)
                return agent.transport.request("POST", f"{run_path(self._run_id)}/hold", body=body)
            except NixieError as error:
                if error.code != "held" or self._fields.get("offered") or self._is_cancelled:
                    raise self._explained(error) from None
                if give_up_at is None:
                    give_up_at = time.monotonic() + error.facts["lease"] + HELD_MARGIN
                if time.monotonic() > give_up_at:
                    raise self._explained(error) from None
            time.sleep(HELD_PAUSE)

    def _explained(self, error: NixieError) -> NixieError:
        detail = error.facts.get("detail", str(error))
        if error.code == "run_stopped":
            return Stopped(detail, error.status, error.code)
        if error.code == "held":
            message = f"Another process holds run {self._run_id}, and is alive. {detail}"
            return NixieError(message, error.status, error.code)
        if error.status == HTTPStatus.NOT_FOUND and error.code is None:
            message = f"No guard answers for run {self._run_id!r}. Check the address. {error}"
            return NixieError(message, error.status)
        return error


def _raise_if_unfinished(
    run: GuardedRun, stopped: Stopped | None, error: BaseException | None
) -> None:
    """This takes the place of an ordinary exception, but not of a cancellation or an exit."""
    if error is not None and not _is_replaceable(error):
        return
    if stopped:
        if not isinstance(error, Stopped):
            raise Stopped(str(stopped), code=stopped.code) from error
    elif run.left_for and not isinstance(error, Waiting):
        raise waiting.leaving(run.run_id, run.left_for) from error


def _is_replaceable(error: BaseException) -> bool:
    """A group of tasks raises what its tasks did as a group."""
    if isinstance(error, Exception | Waiting):
        return True
    members = getattr(error, "exceptions", ())
    return bool(members) and all(map(_is_replaceable, members))


def _ending(run: GuardedRun, error: BaseException | None) -> dict[str, Any]:
    if run.stopped:
        return {"outcome": "interrupted"}
    if run.left_for:
        return {"outcome": "waiting", "waits": list(run.left_for)}
    if isinstance(error, run.pauses) or (error is None and run.stays_open):
        return {"outcome": "paused"}
    if error is None:
        return {"outcome": "succeeded"} | _result(run)
    if not isinstance(error, Exception):  # the process or the task is being ended
        return {"outcome": "interrupted"}
    facts = describe(error, run.scope)
    if step_id := run.step_refused_by(error):
        facts["step_id"] = step_id
    return {"outcome": "failed", "error": facts}


def _result(run: GuardedRun) -> dict[str, Any]:
    """One that cannot be stored is dropped, and the run still succeeds."""
    if run.result is None:
        return {}
    try:
        return {"result": as_payload(as_result(run.result))}
    except Exception as error:  # also from the result's own serializers
        logger.warning("The result of run %s is not stored: %s", run.run_id, error)
        return {}


def _tell(run: GuardedRun, ending: dict[str, Any]) -> Stopped | None:
    """Send the ending, or spool it. Returns the stop, if that is Nixie's answer."""
    try:
        answer = run.agent.outbox.deliver(run.run_id, "leave", ending | {"hold": run.hold})
    except (NixieError, OSError) as error:
        return Stopped(f"Nixie could not be told how run {run.run_id} ended: {error}")
    if answer and answer["action"] == "stop":
        return Stopped(run.explain_stop(answer.get("message") or ""), code=answer.get("code"))
    return None

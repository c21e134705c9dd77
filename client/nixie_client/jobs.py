"""Does one job that Nixie has for an agent: resume a run, make an undo, or look a call up."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from nixie_client.agent import Agent
from nixie_client.context import Call, is_async
from nixie_client.effects import Effect, declared_effects
from nixie_client.errors import NixieError, Refused, Stopped, Waiting
from nixie_client.guards import Guard
from nixie_client.refusals import message_of
from nixie_client.runs import GuardedRun
from nixie_client.signatures import Signature
from nixie_client.transport import run_path
from nixie_client.waiting import BRIEFLY

logger = logging.getLogger("nixie_client")

Workflows = Mapping[str, Callable[..., Any]]
Job = dict[str, Any]

LOOKUP_TIMEOUT = 60  # seconds
TAKEN_BY_ANOTHER = ("held", "not_offered", "run_stopped")


class Jobs:
    """Its methods block. `wait_for` runs an awaitable to its end, on whichever loop it has."""

    def __init__(
        self,
        agent: Agent,
        workflows: Workflows,
        wait_for: Callable[[Awaitable[Any]], Any],
        *,
        block_for: float,
    ) -> None:
        if not isinstance(workflows, Mapping) or not workflows:
            raise TypeError('Give each workflow\'s function by its name: {"support": support}.')
        for name, function in workflows.items():
            is_lazy = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
            if not callable(function) or is_lazy:
                raise TypeError(f"The workflow {name!r} needs a function that runs to its end.")
        self._agent = agent
        self._workflows = dict(workflows)
        self._wait_for = wait_for
        self._block_for = block_for
        self._runs: set[GuardedRun] = set()

    def stop_blocking(self) -> None:
        """Have each run left as soon as it only waits."""
        self._block_for = min(self._block_for, BRIEFLY)
        for run in self._runs.copy():
            run.patience.block_for = self._block_for

    def request(self, *, limit: int) -> dict[str, Any]:
        """The body that asks Nixie for such jobs."""
        return {"agent": self._agent.identity, "workflows": list(self._workflows), "limit": limit}

    def do(self, job: Job) -> bool:
        """Returns whether the job was still to be had. What the app's code raises is a letter."""
        if job["kind"] == "lookup":
            self._look_up(job)
            return True
        work = {"resume": self._resume, "undo": self._undo}.get(job["kind"])
        if work is None:  # from a newer Nixie
            return False
        guard = Guard(
            lambda: self._agent,
            job["run_id"],
            job["workflow"],
            {"offered": True},
            block_for=self._block_for,
        )
        run = None
        try:
            with guard as run:
                self._runs.add(run)
                run.patience.block_for = self._block_for  # it may have changed meanwhile
                self._result_of(work(run, job))
        except Waiting as left:
            logger.info("%s", left)
        except Exception as error:
            if run is None:  # the guard was not entered
                if isinstance(error, NixieError) and error.code in TAKEN_BY_ANOTHER:
                    return False
                raise
            _log(run, error)
        finally:
            self._runs.discard(run)
        return True

    def _result_of(self, value: Any) -> Any:
        if inspect.isawaitable(value):
            return self._wait_for(value)
        return value

    def _resume(self, run: GuardedRun, job: Job) -> None:
        if run.status != "running":
            raise Refused(f"The run is {run.status}, so its workflow was not called.")
        function = self._workflows[job["workflow"]]
        result = self._result_of(function(*Signature(function).read_input(run.input)))
        if result is not None:
            run.result = result

    def _undo(self, run: GuardedRun, job: Job) -> Any:
        asked = job["step"]
        if asked is None:  # it has been made since
            return None
        undo = declared_effects.get(asked["tool"])
        if undo is None:
            raise Refused(f"This process has no @effect({asked['tool']!r}) to make the undo with.")
        arguments = undo.signature.undo_arguments(asked["payload"])
        step = undo.step(replace(run.scope, step_id=asked["step_id"]), asked["payload"])
        if is_async(undo.function):
            return undo.aperform(step, arguments)
        return undo.perform(step, arguments)

    def _look_up(self, job: Job) -> None:
        asked = job["step"]
        call = Call(
            key=asked["key"],
            attempt=asked["attempt"],
            run_id=job["run_id"],
            step_id=asked["step_id"],
            reference=asked["reference"],
            deadline=time.monotonic() + LOOKUP_TIMEOUT,
        )
        try:
            finding = self._finding(declared_effects.get(asked["tool"]), asked["payload"], call)
        except Exception as error:
            logger.exception("The look-up of %s failed.", call.key)
            message = f"The look-up raised {type(error).__name__}: {message_of(error)}"
            finding = {"found": False, "message": self._agent.mask(message)}
        path = f"{run_path(call.run_id)}/lookups"
        self._agent.transport.request("POST", path, body=finding | {"key": call.key})

    def _finding(self, effect: Effect | None, payload: Any, call: Call) -> dict[str, Any]:
        if effect is None or effect.lookup is None:
            return {"found": False, "message": "The serving process has no look-up for this tool."}
        wanted = len(inspect.signature(effect.lookup).parameters)  # it need not take the call
        value = self._result_of(effect.lookup(*(payload, call)[:wanted]))
        if value is None or value is False:
            return {"found": False}
        receipt, _value = effect.accepted(value)
        return {"found": True, "result": receipt.get("result")}


def _log(run: GuardedRun, error: Exception) -> None:
    if isinstance(error, Stopped):
        logger.warning("%s", error)
    elif not isinstance(error, run.pauses):
        logger.error("Run %s raised an exception.", run.run_id, exc_info=error)

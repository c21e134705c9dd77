"""A worker's progress through one run, from its claim until it lets go of the lease."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from django.utils import timezone

from evidence import (
    calls,
    heartbeats,
    lanes,
    leases,
    live_calls,
    logs,
    policy,
    providers,
    recovery,
    refusals,
)
from evidence.catalog import catalog
from evidence.config import config
from evidence.database import brief_transaction, persistently
from evidence.engine import step_values
from evidence.engine.group_commit import GroupCommit
from evidence.engine.next_attempt import NextAttempt
from evidence.engine.slots import Slots
from evidence.letters import Failure, expiry
from evidence.models import IN_PROGRESS, Run, RunKind, Step, StepStatus, StopReason
from evidence.receipts import Outcome, Receipt, Rejected
from evidence.reconciliation import events, late_results, repeats
from evidence.tools.base import Call, Tool
from evidence.transitions import attempts, runs
from evidence.waiting import approvals, parking, timers

logger = logging.getLogger(__name__)


class Halt(BaseException):
    """This worker is done with the run. `except Exception` in a workflow cannot catch it."""


class Executor:
    """Takes the steps of one claimed run. Its methods raise Halt when the lease is given up."""

    def __init__(
        self,
        run: Run,
        run_steps: list[Step],
        *,
        slots: Slots,
        group_commit: GroupCommit,
        draining: threading.Event,
    ) -> None:
        self.run = run
        self.steps = run_steps
        self.busy_until = 0.0  # past this, the worker takes it to hang and leaves it behind
        self.left_behind = False  # it takes no further step
        self.in_code = False  # of its workflow, and not of the engine
        self.on_trial = False  # it is given back once a step is accepted: see `suspects`
        self._slots = slots
        self._group_commit = group_commit
        self._draining = draining
        self.note_progress()

    def note_progress(self, *, next_call: float = 0) -> None:
        """Give the run time anew: for a call of so many seconds, and for the code after it."""
        self.busy_until = time.monotonic() + next_call + config().engine.code_timeout

    def recover(self) -> None:
        """Deal with whatever the last holder of the lease left behind."""
        running = [step for step in self.steps if step.status == StepStatus.RUNNING]
        if in_flight := [step for step in running if not step.guarded]:
            self._end_lost_attempts(in_flight)
        for step in self.steps:
            if step.status == StepStatus.UNKNOWN:  # evidence came while another step was under way
                self.stop(events.back_in_doubt(step))
        if self.run.crashes >= policy.most_deaths():
            lost = "Its worker died or hung again while it held this run, outside any call."
            self.stop(Failure(StopReason.CRASHED, policy.WORKER_LOST, lost, self.next_step()))

    def perform(self, step: Step, *, raise_refusal: bool = False) -> None:
        """Return once the step is accepted. With `raise_refusal`, a refusal raises Refused."""
        logs.about.set({"run_id": self.run.name, "step_id": step.step_id})
        if step.refused:
            self._meet_refusal(step, raise_refusal)
        self._require_time_for(step)
        self._require_known_tool(step)
        step_values.load(step, "payload")
        tool, payload = self._validated(step, raise_refusal)
        if not self._slots.may_call(step.tool):
            self._queue(step, lanes.of_tool(tool))
        self._require_no_repeat(step, tool)
        if approvals.concern(step, tool, payload):
            step.payload = payload
            self._pass_gate(step, partial(approvals.check, step, tool))
        with self._slots.take(tool.provider) as granted:
            if not granted:
                self._queue(step, lanes.of_provider(tool))
            step.payload = payload
            call = self._begin(step, tool)
            keep_late = partial(self._note_late_return, step, call.attempt)
            receipt = calls.call_tool(tool, payload, call, keep_late)
        self._record(step, receipt, raise_refusal)

    def wait(self, step: Step) -> None:
        """Return once a sleep, or a wait for a signal, is over."""
        self._require_time_for(step)
        self._pass_gate(step, partial(timers.check, step))

    def result_of(self, step: Step) -> Any:
        """The result of an accepted step, which is then the caller's alone."""
        step_values.load(step, "result")
        result = step.result
        step_values.forget(step)
        return result

    def next_step(self) -> Step | None:
        """The first stored step that is still to be taken."""
        for step in self.steps:
            if not step.superseded and not step.finished:
                return step
        return None

    def leave_to_another_worker(self, lane: str, step: Step | None = None) -> None:
        """This worker lacks a tool or a workflow. If a live one has it, the run queues for it."""
        if persistently(partial(heartbeats.some_worker_knows, lane, workflow=self.run.workflow)):
            self._queue(step, lane)

    def finish(self) -> None:
        """Every step is accepted: end the run, or leave it idle for its agent."""
        idle_seconds = config().engine.abandon_after
        if not self._write(partial(runs.finish, self.run, idle_seconds=idle_seconds)):
            self.commit(self._let_go_if_stopping)

    def stop(self, failure: Failure) -> NoReturn:
        """Turn the run into a letter."""
        self.commit(partial(runs.stop, self.run, failure), step=failure.step)
        raise Halt

    def commit(self, change: Callable[[], object], *, step: Step | None = None) -> None:
        """Make a change in one transaction, if the lease still holds. A new `step` is stored."""
        snapshots = [(row, vars(row).copy()) for row in (self.run, step) if row]

        @brief_transaction()
        def write() -> None:
            for row, snapshot in snapshots:  # a try that was rolled back leaves no trace here
                vars(row).update(snapshot)
            if not leases.lock(self.run):
                raise Halt
            if step and not step.pk:
                _store_new(step)
            change()

        persistently(write)

    def _let_go_if_stopping(self) -> bool:
        """A stop may have come from elsewhere since the claim, and wait for this worker."""
        stopping = runs.finish_stopping(self.run)
        if stopping and self.run.status in IN_PROGRESS:  # other calls are still in flight
            leases.idle(self.run, seconds=config().engine.lease)
        return stopping

    def _pass_gate(self, step: Step, is_open: Callable[[], bool]) -> None:
        """Return if the gate is open, and else put the run down."""
        passed = False

        def check() -> None:
            nonlocal passed
            passed = False  # of a try that was rolled back
            if self._let_go_if_stopping():
                return
            passed = is_open()
            if step.waiting:
                parking.park(step)

        self.commit(check, step=step)
        if not passed:
            raise Halt

    def _meet_refusal(self, step: Step, raise_refusal: bool) -> NoReturn:
        if raise_refusal:
            raise refusals.as_exception(step)
        self.stop(refusals.as_failure(step))

    def _end_lost_attempts(self, in_flight: list[Step]) -> NoReturn:
        """All in one transaction: the run stops if any of them needs that, and else tries again."""
        why = "The worker stopped answering before it recorded the outcome."
        lost = Receipt(Outcome.UNKNOWN, policy.WORKER_LOST, why)
        failures = []
        pause = 0.0
        for step in in_flight:
            self._require_known_tool(step)
            attempt = persistently(partial(step.evidence.get, number=step.attempts))
            live_calls.note(step, until=attempt.deadline)
            then = policy.apply(step, lost, catalog().tool_of(step), self.run.crashes)
            if then.stop:
                failures.append(Failure(then.stop, lost.code, lost.message, step))
            pause = max(pause, then.retry_in or 0)

        def record_and_let_go() -> None:
            for step in in_flight:
                attempts.record_receipt(self.run, step, lost)
            if failures:
                runs.stop(self.run, failures[0])
            else:
                leases.release(self.run, seconds=pause)

        self.commit(record_and_let_go)
        raise Halt

    def _require_time_for(self, step: Step) -> None:
        if self.left_behind:
            raise Halt
        if self.run.expired and not step.undoes_id:
            self.stop(expiry(step))
        is_cleared = self.on_trial and not self.run.crashes
        if self._draining.is_set() or is_cleared:
            # A new step is not stored: the code that is being deployed may ask for another.
            self.commit(partial(leases.release, self.run))
            raise Halt

    def _require_known_tool(self, step: Step) -> None:
        if step.tool not in catalog().tools:
            self.leave_to_another_worker(lanes.of_tool_named(step.tool), step)

    def _validated(self, step: Step, raise_refusal: bool) -> tuple[Tool, Any]:
        """The step's tool, and its payload as that tool wants it."""
        calls_its_source = self.run.kind == RunKind.REPORTED
        try:
            return catalog().action(step.scope, step.tool, step.payload, reported=calls_its_source)
        except Rejected as error:
            failure = Failure(StopReason.INVALID_ACTION, error.receipt.code, str(error), step)
        if not raise_refusal or step.doubt or step.partly_done:
            self.stop(failure)
        self.commit(partial(refusals.keep, failure), step=step)
        raise refusals.as_exception(step)

    def _require_no_repeat(self, step: Step, tool: Tool) -> None:
        if not step.doubt and not self.run.restored_at:
            return
        if failure := persistently(partial(recovery.risk_of_repeat, self.run, step, tool)):
            self.stop(failure)

    def _queue(self, step: Step | None, lane: str) -> NoReturn:
        self.commit(partial(leases.release, self.run, lane=lane), step=step)
        raise Halt

    def _write(self, write: Callable[..., int | None]) -> int | None:
        """One of the hot statements: in the worker's group commit or, failing that, alone."""
        return write(writer=self._group_commit.write) or persistently(write)

    def _begin(self, step: Step, tool: Tool) -> Call:
        """Commit the attempt, just before the call; or wait or stop, if the provider bars it."""
        self.note_progress(next_call=tool.timeout)
        step.provider = tool.provider
        step.effect = tool.effect
        attempt = NextAttempt(self.run, step, tool)
        if not providers.is_limited(tool):
            self._write(attempt.begin)
        if attempt.call is None:
            self.commit(partial(self._begin_if_admitted, attempt), step=step)
        if attempt.call is None:
            raise Halt
        vars(step).update(vars(attempt.running))
        return attempt.call

    def _begin_if_admitted(self, attempt: NextAttempt) -> None:
        attempt.call = None  # of a try that was rolled back
        if not attempt.is_stored() and self._let_go_if_stopping():
            return
        bar = None
        if not attempt.is_stored():  # if it is, only a commit's answer was lost
            bar = providers.admit(attempt.tool, attempt.step)
        if bar is None:
            attempt.begin(admitted=True)
        elif isinstance(bar, Failure):
            runs.stop(self.run, bar)
        elif bar.seconds:
            leases.release(self.run, seconds=bar.seconds)
        else:
            leases.release(self.run, lane=bar.lane)

    def _record(self, step: Step, receipt: Receipt, raise_refusal: bool) -> None:
        """Record the receipt, and return only if the run goes on."""
        self.note_progress()
        logger.info(
            "Attempt %s of %s: %s %s", step.attempts, step.tool, receipt.outcome, receipt.code
        )
        if receipt.outcome == Outcome.ACCEPTED:
            self.run.crashes = 0
            self.run.waiting_since = timezone.now()
        then = policy.apply(step, receipt, catalog().tool_of(step), self.run.crashes)
        record = partial(attempts.record_receipt, self.run, step, receipt)
        # A refusal over credentials or quota is an incident, whatever the code expects.
        is_expected = raise_refusal and not receipt.config and then.is_refusal_of(step)
        try:
            if is_expected:
                self.commit(partial(self._store_refusal, step, receipt))
            elif not then.goes_on:
                self.commit(partial(self._record_and_let_go, step, receipt, then))
            elif step.undoes_id or receipt.is_repeat:  # these write more, in one transaction
                self.commit(partial(self._store_receipt, step, receipt))
            elif not self._write(record):
                raise Halt
        except Halt:  # the lease is lost, but the receipt is still evidence
            self._keep_late_result(step, step.attempts, receipt)
            raise
        if is_expected:
            raise refusals.as_exception(step)
        if not then.goes_on:
            raise Halt

    def _store_receipt(self, step: Step, receipt: Receipt) -> None:
        attempts.record_receipt(self.run, step, receipt)
        repeats.record(step, receipt)

    def _store_refusal(self, step: Step, receipt: Receipt) -> None:
        self._store_receipt(step, receipt)
        refusals.keep(Failure(StopReason.REJECTED, receipt.code, receipt.message, step))

    def _record_and_let_go(self, step: Step, receipt: Receipt, then: policy.Next) -> None:
        live_calls.note_left_behind(step)
        self._store_receipt(step, receipt)
        tool = catalog().tool_of(step)
        if tool and attempts.shows_outage(receipt):
            providers.count_failure(tool)
        if then.stop:
            runs.stop(self.run, Failure(then.stop, receipt.code, receipt.message, step))
        else:
            leases.release(self.run, seconds=then.retry_in or 0)

    def _note_late_return(self, step: Step, attempt: int, receipt: Receipt) -> None:
        self._keep_late_result(step, attempt, receipt)
        persistently(partial(live_calls.note_returned, step, attempt))

    def _keep_late_result(self, step: Step, attempt: int, receipt: Receipt) -> None:
        logger.info("A result for %s came late: %s", step.idempotency_key, receipt.outcome)
        persistently(partial(late_results.record, step, attempt, receipt))


def _store_new(step: Step) -> None:
    """An earlier try may have stored it already, with the commit's answer lost."""
    stored = Step.objects.filter(idempotency_key=step.idempotency_key)
    step.pk = stored.values_list("pk", flat=True).first()
    step.save()

"""A worker's progress through one run, from its claim until it lets go of the lease."""

import logging
import threading
import time
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import NoReturn

from django.utils import timezone

from evidence import logs, proof, providers, recovery, signals
from evidence.catalog import catalog
from evidence.config import config
from evidence.engine import calls, policy, statements
from evidence.engine.database import brief_transaction, persistently
from evidence.engine.group import Group
from evidence.models import Run, RunStatus, Step, StepStatus, StopReason
from evidence.receipts import Outcome, Receipt, Rejected
from evidence.runs import Failure, end_run, hand_back, stop_run
from evidence.tools.base import Call, Tool

logger = logging.getLogger(__name__)


class Halt(BaseException):
    """This worker is done with the run. `except Exception` in a workflow cannot catch it."""


class Flight:
    def __init__(
        self,
        run: Run,
        steps: list[Step],
        share: providers.Share,
        group: Group,
        draining: threading.Event,
    ) -> None:
        self.run = run
        self.steps = steps
        self.share = share
        self.group = group
        self.draining = draining
        self.busy_until = 0.0  # past this the worker leaves the flight behind
        self.left_behind = False  # its lease is no longer renewed
        self.allow(0)

    def allow(self, seconds: float) -> None:
        self.busy_until = time.monotonic() + seconds + config().engine.code_timeout

    def recover(self) -> None:
        """Deal with whatever the last holder of the lease left behind."""
        for step in self.steps:
            if step.status == StepStatus.RUNNING:
                attempt = persistently(partial(step.evidence.get, number=step.attempts))
                step.live_until = attempt.deadline
                lost = "The worker stopped answering before it recorded the outcome."
                self._settle(step, Receipt(Outcome.UNKNOWN, policy.WORKER_LOST, lost))
        for step in self.steps:
            if step.status == StepStatus.UNKNOWN:  # evidence came while another step was under way
                self.stop(proof.back_in_doubt(step))
        if self.run.crashes >= policy.MAX_CRASHES:
            lost = "A worker died or hung twice while it held this run, outside any call."
            self.stop(Failure(StopReason.CRASHED, policy.WORKER_LOST, lost, self.unfinished()))

    def unfinished(self) -> Step | None:
        steps = (step for step in self.steps if not step.superseded)
        return next((step for step in steps if step.status != StepStatus.ACCEPTED), None)

    def perform(self, step: Step) -> None:
        """Return once the step is accepted; any other end raises Halt."""
        logs.about.set({"run_id": self.run.name, "step_id": step.step_id})
        if self.left_behind:
            raise Halt
        if self.run.expired and not step.undoes_id:
            self.stop(self._expiry(step))
        if self.draining.is_set():
            # A new step is not stored: the code that is being deployed may ask for another.
            self.commit(partial(self._release, 0))
            raise Halt
        try:
            scope = None if step.undoes_id else self.run.workflow
            tool, payload = catalog().action(scope, step.tool, step.payload, bool(self.run.task_id))
        except Rejected as error:
            self.stop(Failure(StopReason.INVALID_ACTION, error.receipt.code, str(error), step))
        if not self.share.calls(step.tool):
            self.commit(partial(self._release, 0, providers.tool_lane(tool)), step)
            raise Halt
        if self.run.restored_at and persistently(
            partial(recovery.may_have_run, self.run, step.step_id, tool)
        ):
            step.doubt, step.first_called_at = True, step.first_called_at or self.run.created_at
            if not policy.may_send(step, tool):
                self.stop(Failure(StopReason.UNKNOWN_OUTCOME, "restored", recovery.WHY, step))
        if not policy.may_send(step, tool):
            closed = "An earlier attempt may have been applied, and a resend is no longer safe."
            self.stop(Failure(StopReason.UNKNOWN_OUTCOME, "key_window_closed", closed, step))
        with self.share.slot(tool.provider) as granted:
            if not granted:
                self.commit(partial(self._release, 0, tool.provider), step)
                raise Halt
            step.payload = payload
            call = self._begin(step, tool)
            receipt = calls.call_tool(tool, payload, call, partial(self._late, step, call.attempt))
        self._settle(step, receipt)

    def finish(self) -> None:
        """Every step is accepted: end the run, or leave it idle for its agent."""
        if self.run.status == RunStatus.COMPENSATING:
            self.commit(self._compensated)
        elif self.run.task_id:
            self.commit(partial(hand_back, self.run))
        elif self.run.open and (self.run.waiting_since is None or self.run.expired):
            self.commit(self._abandoned)
        else:
            self._write(self._idle)

    def stop(self, failure: Failure) -> NoReturn:
        self.commit(partial(stop_run, self.run, failure), failure.step)
        raise Halt

    def commit(self, change: Callable[[], object], step: Step | None = None) -> None:
        """Make a change in one transaction, if the lease still holds. A new `step` is stored."""
        before = [(row, vars(row).copy()) for row in (self.run, step) if row]

        @brief_transaction()
        def write() -> None:
            for row, state in before:  # a try that was rolled back leaves no trace here either
                vars(row).update(state)
            held = Run.objects.filter(pk=self.run.pk, lease=self.run.lease)
            if not held.select_for_update(no_key=True).values_list("pk"):
                raise Halt
            if step and not step.pk:
                step.pk = _stored_as(step)
                step.save()
            change()

        persistently(write)

    def _write(self, write: Callable[..., int | None]) -> int | None:
        """One of the hot statements: in the worker's group commit or, failing that, alone."""
        return write(group=self.group) or persistently(write)

    def _begin(self, step: Step, tool: Tool) -> Call:
        """Commit the attempt, just before the call, or wait or stop if the provider bars it."""
        self.allow(tool.timeout)
        step.provider, step.effect = tool.provider, tool.effect
        started = copy(step)
        started.status, started.attempts = StepStatus.RUNNING, step.attempts + 1
        started.tries = step.tries + 1
        started.first_called_at = step.first_called_at or timezone.now()
        call: Call | None = None

        def begin(admitted: bool = False, group: Group | None = None) -> int | None:
            nonlocal call
            # The call's clock starts first, so it runs out before the stored deadline does.
            context, seconds = calls.context(started, tool), tool.timeout + calls.GRACE
            started.pk = step.pk
            started.pk = statements.begin(
                self.run, started, seconds=seconds, admitted=admitted, group=group
            )
            call = context if started.pk else None
            return started.pk

        def ask_provider() -> None:
            nonlocal call
            # Where only a commit's answer was lost, the attempt already has its place.
            begun = step.evidence.filter(number=started.attempts).exists()
            barred, call = None if begun else providers.admit(tool, step), None
            if barred is None:
                begin(admitted=True)
            elif isinstance(barred, Failure):
                stop_run(self.run, barred)
            else:
                self._release(barred, lane="" if barred else tool.provider)

        if not providers.is_limited(tool):
            self._write(begin)
        if call is None:
            self.commit(ask_provider, step)
        if call is None:
            raise Halt
        vars(step).update(vars(started))
        return call

    def _settle(self, step: Step, receipt: Receipt) -> None:
        """Record the receipt, and return only if the run goes on."""
        self.allow(0)
        tool = catalog().tools.get(step.tool)
        logger.info(
            "Attempt %s of %s: %s %s", step.attempts, step.tool, receipt.outcome, receipt.code
        )
        ours = receipt.code != policy.WORKER_LOST
        if receipt.outcome == Outcome.ACCEPTED:
            self.run.crashes, self.run.waiting_since = 0, timezone.now()
        then = policy.apply(step, receipt, tool, self.run.crashes)
        down = receipt.outcome in (Outcome.RETRYABLE, Outcome.UNKNOWN) and not receipt.bad_output
        record = partial(statements.record, self.run, step, receipt, answered=not down)

        def record_and_let_go() -> None:
            record()
            if tool and down and ours:
                providers.count_failure(tool)
            if isinstance(then, StopReason):
                stop_run(self.run, Failure(then, receipt.code, receipt.message, step))
            else:
                self._release(then or 0)

        try:
            if then is not None:
                self.commit(record_and_let_go)
            elif self._write(record):
                return
            else:
                raise Halt
        except Halt:  # the lease is lost, but the receipt is still evidence
            if ours:
                self._late(step, step.attempts, receipt)
        raise Halt

    def _late(self, step: Step, attempt: int, receipt: Receipt) -> None:
        logger.info("A result for %s came late: %s", step.idempotency_key, receipt.outcome)
        persistently(partial(proof.late_result, step, attempt, receipt))

    def _release(self, seconds: float, lane: str = "") -> None:
        self.run.waiting_since = self.run.waiting_since or timezone.now()
        latest = self.run.expires_at if self.run.status == RunStatus.RUNNING else None
        # In a provider's lane, the run that has waited longest goes first.
        latest = self.run.waiting_since if lane else latest
        statements.release(self.run, seconds=seconds, latest=latest, lane=lane)
        if lane:
            providers.ensure_row(lane)

    def _idle(self, group: Group | None = None) -> int | None:
        self.run.crashes, seconds, latest = 0, config().engine.abandon_after, self.run.expires_at
        return statements.release(self.run, seconds=seconds, latest=latest, done=True, group=group)

    def _abandoned(self) -> None:
        if not Run.objects.filter(pk=self.run.pk, revision=self.run.revision).exists():
            self._idle()
        elif self.run.expired:
            stop_run(self.run, self._expiry(None))
        else:
            idle = f"No step and no close came for {config().engine.abandon_after:g} seconds."
            stop_run(self.run, Failure(StopReason.ABANDONED, "idle", idle))

    def _compensated(self) -> None:
        end_run(self.run, status=RunStatus.COMPENSATED)
        signals.run_compensated.send(Run, run=self.run)

    def _expiry(self, step: Step | None) -> Failure:
        return Failure(
            StopReason.EXPIRED, "expired", "The run's deadline passed before it ended.", step
        )


def _stored_as(step: Step) -> int | None:
    """A new step's id, where an earlier try stored it and the commit's answer was lost."""
    stored = Step.objects.filter(idempotency_key=step.idempotency_key)
    return stored.values_list("pk", flat=True).first()

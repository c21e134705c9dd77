"""What becomes of a run, and of its calls in flight, when its agent is no longer heard."""

from datetime import timedelta

from django.utils import timezone

from evidence import calls, live_calls, policy, submissions
from evidence.catalog import catalog
from evidence.config import config
from evidence.guard import holds
from evidence.letters import NOT_RESENT, Failure
from evidence.models import Attempt, Run, RunStatus, StopReason
from evidence.receipts import Outcome, Receipt
from evidence.transitions import attempts, runs, steps

LOST = Receipt(
    Outcome.UNKNOWN, policy.AGENT_LOST, "The agent went silent before it recorded the outcome."
)


def end_hold(run: Run) -> None:
    """The hold of a locked run has lapsed. Without doubt, the run may go on once by itself."""
    run.lapses += 1
    failures = end_open_attempts(run)
    holds.release(run)
    if not failures and run.lapses >= policy.MAX_CRASHES and not run.stopping:
        if run.waits:  # it has nothing to do, and the end of the wait will want an agent
            stop_in_doubt(run)
            return
        twice = "Its agent went silent twice, and no step was completed in between."
        failures.append(Failure(StopReason.CRASHED, policy.AGENT_LOST, twice))
    if failures:
        runs.stop(run, failures[0])
    elif run.stopping:
        runs.finish_stopping(run)
    elif run.status == RunStatus.COMPENSATING:
        submissions.revise(run)  # a worker sees which undo is next
    else:
        runs.want_agent(run)


def end_open_attempts(run: Run) -> list[Failure]:
    """End the agent's calls in flight as unknown. Returns why the run cannot go on, doubt first."""
    failures = []
    for attempt in _open_attempts(run):
        step = attempt.step
        live_calls.note(step, until=attempt.deadline)
        then = policy.apply(step, LOST, catalog().tool_of(step), run.lapses)
        attempts.record_receipt(run, step, LOST)
        if then.stop:
            failures.append(Failure(then.stop, LOST.code, LOST.message, step))
    return sorted(failures, key=_is_certain)


def end_overdue(run: Run) -> None:
    """An effect that passes its time limit is in doubt, although its agent is alive."""
    now = timezone.now()
    for attempt in _open_attempts(run):
        step = attempt.step
        if attempt.deadline > now or step.effect == "none":
            continue
        receipt = calls.timed_out(catalog().guarded_tool(step.tool, step.declared))
        live_calls.note(step, until=now + timedelta(seconds=config().engine.hold))
        steps.put_in_doubt(step)
        attempts.record_receipt(run, step, receipt)
        runs.stop(run, Failure(StopReason.UNKNOWN_OUTCOME, receipt.code, receipt.message, step))


def stop_in_doubt(run: Run) -> bool:
    """Stop a run in which a step still waits for its resend. Returns whether one does."""
    step = run.steps.current().filter(doubt=True, declared__isnull=False).first()
    if step is not None:
        why = "An earlier call may have been applied, and its agent has not sent it again."
        runs.stop(run, Failure(StopReason.UNKNOWN_OUTCOME, NOT_RESENT, why, step))
    return step is not None


def _open_attempts(run: Run) -> list[Attempt]:
    by_its_agent = Attempt.objects.filter(step__run=run, ended_at=None, ticket__isnull=False)
    return list(by_its_agent.select_related("step").order_by("step__position"))


def _is_certain(failure: Failure) -> bool:
    return not (failure.step and failure.step.doubt)

"""Every change of a run's status.

Each change ends the run's lease, and its agent's hold. All but `finish` need a transaction in
which the run's row is locked.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.db.models.functions import Now
from django.utils import timezone

from evidence import letters
from evidence.letters import Failure
from evidence.masking import secrets_in
from evidence.models import Run, RunStatus, Step, StepStatus, StopReason
from evidence.signals import announce_agent_work, announce_news, announce_work
from evidence.transitions import steps
from evidence.transitions.statements import Statement, Writer, row_for, write_alone
from evidence.transitions.table import Table, Transition
from evidence.values import dumps

RUNNING = RunStatus.RUNNING
SUCCEEDED = RunStatus.SUCCEEDED
DEAD = RunStatus.DEAD
DISCARDED = RunStatus.DISCARDED
COMPENSATING = RunStatus.COMPENSATING
COMPENSATED = RunStatus.COMPENSATED
HANDED_BACK = RunStatus.HANDED_BACK

TABLE = Table(initial=RUNNING)
FINISH = TABLE.allow(RUNNING, to=SUCCEEDED)
SUCCEED_ELSEWHERE = TABLE.allow(RUNNING, HANDED_BACK, DEAD, to=SUCCEEDED)
STOP = TABLE.allow(RUNNING, COMPENSATING, HANDED_BACK, to=DEAD)
RESUME = TABLE.allow(DEAD, to=RUNNING)
HAND_BACK = TABLE.allow(RUNNING, COMPENSATING, to=HANDED_BACK)
START_COMPENSATION = TABLE.allow(DEAD, to=COMPENSATING)
FINISH_COMPENSATION = TABLE.allow(COMPENSATING, HANDED_BACK, to=COMPENSATED)
DISCARD = TABLE.allow(DEAD, to=DISCARDED)
UNDO_DISCARD = TABLE.allow(DISCARDED, to=DEAD)

_FINISH = Statement(
    columns={
        "revision": "int",
        "idle_seconds": "float",
        "expires_at": "timestamptz",
        "result": "text",
    },
    where="run.stopping IS NULL",
    body=f"""
        state AS (
            SELECT *,
                revision <> latest_revision AS revised,
                revision = latest_revision AND NOT open AS ended
            FROM leased
        )
        UPDATE evidence_run run SET
            lease = NULL, lane = '', crashes = 0,
            result = coalesce(state.result::json, run.result),
            status = CASE WHEN ended THEN '{FINISH.target}' ELSE status END,
            ended_at = CASE WHEN ended THEN now() END,
            waiting_since = CASE WHEN revised THEN now() END,
            due_at = CASE
                WHEN revised THEN now()
                WHEN NOT ended THEN
                    least(now() + make_interval(secs => idle_seconds), state.expires_at)
            END
        FROM state WHERE run.id = state.run_id
        RETURNING ticket, run.id
    """,
)


def finish(run: Run, *, idle_seconds: float, writer: Writer = write_alone) -> int | None:
    """Its holder has nothing left to do: the run succeeds or, if it is open, idles.

    One that its agent has revised since the claim is due again instead. Returns None if the lease
    is lost, or the run is stopping.
    """
    fields: dict[str, Any] = {
        "revision": run.revision,
        "idle_seconds": idle_seconds,
        "expires_at": run.expires_at,
    }
    if run.coded and run.result is not None:
        fields["result"] = dumps(run.result)
    return writer(_FINISH, row_for(run, fields))


def finish_closed(run: Run) -> None:
    """Its agent has closed a run whose steps are all accepted."""
    _end([run], FINISH)


def succeed_elsewhere(run: Run) -> None:
    """A task that was handed back has succeeded, says its source or a person."""
    _end([run], SUCCEED_ELSEWHERE)


def stop(run: Run, failure: Failure) -> None:
    """Stop a run that cannot go on. Its letter is written in this same transaction.

    While other calls are in flight the run is only `stopping`: no further call begins, and
    `finish_stopping` writes the letter, for the first failure, once they have ended.
    """
    if failure.step and not failure.step.accepted:
        _stop_step(failure.step, failure.reason)
    _begin_stopping(run, _stopping_for(run) or _fit_to_store(run, failure))


def cancel(run: Run, failure: Failure) -> None:
    """As `stop`, but a person's word outweighs any other reason for which the run is stopping."""
    _begin_stopping(run, _fit_to_store(run, failure))


def finish_stopping(run: Run) -> bool:
    """Stop a run that is stopping, if its last call has ended. Returns whether it was stopping."""
    failure = _stopping_for(run)
    if failure and not run.steps.filter(status=StepStatus.RUNNING).exists():
        _write_letter(run, failure)
    return failure is not None


def resume(*runs: Run, **changes: Any) -> None:
    """Let dead runs go on, with these changes to their fields. An open one wants its agent."""
    _make_due(runs, RESUME, **changes)
    if for_agents := [run for run in runs if run.open]:
        want_agent(*for_agents)


def want_agent(*runs: Run) -> None:
    """Offer these runs to the agents that serve their workflows, unless one holds them.

    A run that is on offer already keeps its place. Its status, lease and hold stay as they are.
    """
    unclaimed = Run.objects.filter(held_until=None, wanted_since=None)
    unclaimed.filter(pk__in=[run.pk for run in runs]).update(wanted_since=Now())
    announce_agent_work()


def hand_back(run: Run, *, report_due_at: datetime | None = None) -> None:
    """The run's source has it again, and may owe a report."""
    _end([run], HAND_BACK, report_due_at=report_due_at)


def start_compensation(*runs: Run) -> None:
    """Have these runs' undo steps carried out."""
    _make_due(runs, START_COMPENSATION, hold=None)


def finish_compensation(run: Run) -> None:
    """Every undo step is accepted. The letter is closed in this same transaction."""
    _end([run], FINISH_COMPENSATION)
    letters.writer().run_compensated(run)


def discard(*runs: Run) -> None:
    """A person has given these runs up."""
    _end(runs, DISCARD)


def undo_discard(run: Run) -> None:
    """A discarded run waits for a person again."""
    _end([run], UNDO_DISCARD)


def take_in(run: Run, status: RunStatus) -> None:
    """An unsaved run, which ran elsewhere, starts in the status that it had reached there."""
    assert run.pk is None
    run.status = status
    run.ended_at = timezone.now()


def _stopping_for(run: Run) -> Failure | None:
    """Read anew, as a worker's copy of the run is as old as its claim."""
    stored = Run.objects.values_list("stopping", flat=True).get(pk=run.pk)
    if stored is None:
        return None
    return Failure.from_json(stored)


def _begin_stopping(run: Run, failure: Failure) -> None:
    steps.drop_waits(run.steps.all())
    if run.steps.filter(status=StepStatus.RUNNING).exists():
        run.stopping = failure.as_json()
        run.save(update_fields=["stopping"])
        announce_news([run.run_id])
    else:
        _write_letter(run, failure)


def _write_letter(run: Run, failure: Failure) -> None:
    if failure.reason == StopReason.CANCELLED:
        for step in run.steps.current().filter(status=StepStatus.RETRYABLE):
            _stop_step(step, failure.reason)
    steps.expose_doubts(run)
    _end([run], STOP)
    letters.writer().run_stopped(run, failure)


def _stop_step(step: Step, reason: StopReason) -> None:
    """A step that was neither tried nor refused stays pending."""
    refused = reason in (StopReason.INVALID_ACTION, StopReason.CIRCUIT_OPEN)
    if step.doubt:
        steps.put_in_doubt(step)
    elif step.partly_done:
        steps.accept(step)
    elif step.tries or refused:
        steps.reject(step)
    step.save()
    steps.mark_undone(step)


def _fit_to_store(run: Run, failure: Failure) -> Failure:
    """Masked and bounded. Doubt outweighs whatever else went wrong."""
    step = failure.step
    if step and step.doubt:
        failure = replace(failure, reason=StopReason.UNKNOWN_OUTCOME)
    return failure.storable(secrets_in([run.input, step and step.payload]))


def _end(
    runs: Sequence[Run], transition: Transition, *, report_due_at: datetime | None = None
) -> None:
    _move(
        runs,
        transition,
        ended_at=timezone.now(),
        due_at=None,
        waiting_since=None,
        report_due_at=report_due_at,
    )


def _make_due(runs: Sequence[Run], transition: Transition, **changes: Any) -> None:
    _move(runs, transition, ended_at=None, due_at=Now(), waiting_since=timezone.now(), **changes)
    announce_work()


def _move(runs: Sequence[Run], transition: Transition, **changes: Any) -> None:
    changes |= {"lease": None, "lane": "", "crashes": 0, "stopping": None}
    changes |= {"held_until": None, "lapses": 0, "wanted_since": None, "offered_until": None}
    for run in runs:
        transition.apply(run)
        vars(run).update(changes)
    rows = Run.objects.filter(pk__in=[run.pk for run in runs])
    rows.update(status=transition.target, **changes)
    if transition is STOP:
        announce_news([run.run_id for run in runs])

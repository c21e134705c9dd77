"""Stores what a record says: as a new run with its letter, or on its task's open letter."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from django.utils import timezone

from deadletters import actions, causes, stopped_runs, transitions
from deadletters.kinds import StoppedRun
from deadletters.models import Cause, Letter, LetterStatus
from deadletters.outside.records import Record, Trace
from evidence import bulk, submissions
from evidence.access import Actor
from evidence.letters import Failure
from evidence.masking import mask_metadata, safe_text, secrets_in
from evidence.models import Run, RunStatus, Step
from evidence.steps import addresses_in, own_step
from evidence.transitions import runs, steps

COMPENSATION_LASTS = timedelta(hours=1)  # one that was under way elsewhere then returns to review

_RUN_STATUS = {
    LetterStatus.PENDING_REVIEW: RunStatus.DEAD,
    LetterStatus.DISCARDED: RunStatus.DISCARDED,
    LetterStatus.COMPENSATED: RunStatus.COMPENSATED,
}


@dataclass(frozen=True)
class NewLetter:
    """A record that gets a run and a letter of its own."""

    record: Record
    run_id: str
    previous: Letter | None  # of the same task


def add(new_letters: list[NewLetter]) -> list[Letter]:
    """Store them all, in a few statements."""
    new_runs = bulk.insert(_run(new.record, new.run_id) for new in new_letters)
    failures = [_failure(new.record) for new in new_letters]
    their_causes = causes.causes_of(list(zip(new_runs, failures, strict=True)))
    letters = []
    doubts = []
    for new, run, failure, cause in zip(new_letters, new_runs, failures, their_causes, strict=True):
        letters.append(_letter(new, run, failure, cause))
        doubts += _steps_in_doubt(run, new.record.execution_trace)
    bulk.insert(doubts)
    return bulk.insert(letters)


def join(record: Record, letter_id: int, *, actor: Actor) -> None:
    """A second report can only add to what may have happened. Its error becomes a note."""
    stopped = stopped_runs.get(letter_id)
    letter = stopped.letter
    submissions.add_metadata(stopped.run, record.metadata, record.original_payload)
    trace = record.execution_trace
    completed = _not_among(trace.completed_steps or [], stopped.completed_elsewhere)
    doubted = [step.step_id for step in stopped.steps if step.doubt]
    unknown = _not_among(trace.unknown_steps, stopped.completed_elsewhere + completed + doubted)
    loses_trace = letter.trace_known and not trace.is_known
    if trace.step_results and not stopped.run.emptied:
        stopped.run.result = trace.step_results | (stopped.run.result or {})
        stopped.run.save(update_fields=["result"])
    says_more = bool(completed or unknown or loses_trace)
    if says_more:
        _add_completed(stopped, completed, trace.last_checkpoint)
        _add_unknown(stopped, unknown)
        if loses_trace:
            letter.trace_known = False
        transitions.revise(stopped)
    failure = _failure(record)
    if says_more or failure.message != letter.error_message:
        note = f"Reported again: {failure.code} {failure.message}"
        letter.notes.create(author=actor.name, text=note)
        actions.record(letter, actor, "join", completed=completed, unknown=unknown)


def note_old_failure(record: Record, letter: Letter, *, actor: Actor) -> None:
    """A file tells of a failure that this letter has dealt with."""
    failure = _failure(record)
    note = (
        f"A file has a failure of {record.enqueued_at:%Y-%m-%d %H:%M:%S} UTC, from before this "
        f"letter was settled: {failure.code} {failure.message}"
    )
    letter.notes.create(author=actor.name, text=note)


def _run(record: Record, run_id: str) -> Run:
    run = bulk.new(
        Run,
        run_id=run_id,
        source=record.source,
        task_id=record.task_id,
        workflow=record.workflow,
        subject=record.subject,
        test=record.test,
        input=record.original_payload,
        result=record.execution_trace.step_results or None,
        addresses=addresses_in(record.original_payload),
        created_at=_not_after_now(record.enqueued_at),
    )
    run.metadata = mask_metadata(record.metadata, record.original_payload)
    runs.take_in(run, _RUN_STATUS.get(record.status, RunStatus.HANDED_BACK))
    if record.status == LetterStatus.COMPENSATING:
        run.report_due_at = timezone.now() + COMPENSATION_LASTS
    return run


def _not_after_now(moment: datetime | None) -> datetime:
    """A reporter's clock may be ahead of ours."""
    now = timezone.now()
    return min(moment or now, now)


def _failure(record: Record) -> Failure:
    reported = record.failure_reason
    secrets = secrets_in([record.original_payload, record.execution_trace.step_results])
    step = _stand_in(reported.tool, reported.provider)
    failure = Failure(
        reported.reason, reported.error_code, reported.error_message, step, reported.traceback
    )
    return failure.storable(secrets)


@lru_cache(maxsize=100)
def _stand_in(tool: str, provider: str) -> Step:
    """A step that only gives a failure its cause. It is neither changed nor stored."""
    return Step(tool=tool, provider=provider)


def _letter(new: NewLetter, run: Run, failure: Failure, cause: Cause) -> Letter:
    record = new.record
    trace = record.execution_trace
    letter = bulk.new(
        Letter,
        run=run,
        cause=cause,
        created_at=run.created_at,
        reason=failure.reason,
        stage=record.failure_reason.stage,
        error_code=failure.code,
        error_message=failure.message,
        traceback=failure.trace,
        retry_count=record.failure_reason.retry_count,
        payload_problem=safe_text(record.payload_problem, 500),
        completed_steps=trace.completed_steps or [],
        trace_known=trace.is_known,
        last_checkpoint=trace.last_checkpoint,
        effect_trace=_effect_trace(record),
        doubt=bool(trace.unknown_steps),
        compensation_error=safe_text(record.failure_reason.compensation_error, 2200),
    )
    if new.previous:
        letter.previous = new.previous
        letter.rule_replays = new.previous.rule_replays
        letter.rule_trials = new.previous.rule_trials
    letter.effects = len(letter.standing_among(letter.completed_steps))
    settled_at = _not_after_now(record.settled_at or letter.created_at)
    transitions.take_in(letter, record.status, settled_at=settled_at)
    return letter


def _effect_trace(record: Record) -> dict[str, Any] | None:
    trace = record.execution_trace
    undone = trace.undone_steps
    if undone is None and record.status == LetterStatus.COMPENSATED:
        undone = _not_among(trace.completed_steps or [], trace.read_steps)
    kinds = {
        "read_steps": trace.read_steps,
        "undone_steps": undone,
        "earlier_effects": trace.earlier_effects,
        "details": [
            effect.model_dump(mode="json", by_alias=True, exclude_defaults=True)
            for effect in record.effects
        ],
    }
    return {kind: names for kind, names in kinds.items() if names} or None


def _steps_in_doubt(run: Run, trace: Trace) -> list[Step]:
    doubts = []
    for position, name in enumerate(dict.fromkeys(trace.unknown_steps)):
        key = f"{run.run_id}:{name}"
        step = Step(run=run, position=position, step_id=name, idempotency_key=key, effect="once")
        step.created_at = run.created_at  # it was called no later
        steps.doubted_elsewhere(step)
        doubts.append(step)
    return doubts


def _not_among(names: list[str], others: list[str]) -> list[str]:
    """Each of `names` once, in order, without the `others`."""
    known = set(others)
    return [name for name in dict.fromkeys(names) if name not in known]


def _add_completed(stopped: StoppedRun, names: list[str], checkpoint: str) -> None:
    for step in stopped.steps:
        if step.doubt and step.step_id in names:
            steps.accept(step)
            step.save()
    stopped.letter.completed_steps = stopped.letter.completed_steps + names
    if names and checkpoint:
        stopped.letter.last_checkpoint = checkpoint


def _add_unknown(stopped: StoppedRun, names: list[str]) -> None:
    for name in names:
        steps.retire(stopped.run.steps.filter(step_id=name))
        step = own_step(stopped.run, name)
        steps.doubted_elsewhere(step)
        step.save()
        stopped.steps.append(step)

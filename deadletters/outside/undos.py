"""How an undo ends that a source only queues: by its report, as being queued proves nothing."""

from django.db import transaction

from deadletters import actions, stopped_runs, transitions
from deadletters.kinds.reported import UNDO
from deadletters.models import LetterStatus
from deadletters.outside.records import Record
from evidence.access import Actor
from evidence.letters import Failure
from evidence.masking import safe_text, secrets_in
from evidence.models import EventKind, Run, Step, StepStatus, StopReason
from evidence.receipts import Outcome
from evidence.reconciliation import deliveries
from evidence.steps import own_step
from evidence.tools.sources.base import UNDO_REQUEST
from evidence.transitions import attempts, runs, steps


def request_with(key: str) -> Step | None:
    """The call that queued the undo task with this key."""
    return deliveries.referred_to(key, step_id=UNDO_REQUEST)


@transaction.atomic
def succeeded(request: Step, key: str, *, actor: Actor) -> Run:
    """The undo task ran to its end. It may say so twice."""
    run, request = _locked(request)
    if request.events.filter(external_id=key).exists():
        return run
    request.events.create(
        kind=EventKind.REPORT,
        source=request.provider,
        outcome=Outcome.ACCEPTED,
        message="The undo task succeeded.",
        external_id=key,
        needs_review=request.superseded,  # a person said that it had not run, and went on
    )
    if request.superseded or run.steps.filter(step_id=UNDO, status=StepStatus.ACCEPTED).exists():
        return run
    undo = _outcome_row(run, request)
    steps.accept(undo)
    undo.save()
    stopped = stopped_runs.with_steps(run.letters.latest("pk"))
    why = f"{run.source} reports that the undo task succeeded."
    actions.record(stopped.letter, actor, "evidence", reason=why)
    if stopped.letter.pending and not stopped.doubts:
        actions.start_compensation([stopped])
    if stopped.letter.status == LetterStatus.COMPENSATING:
        runs.finish_compensation(run)
    else:
        transitions.revise(stopped)
    return run


@transaction.atomic
def failed(request: Step, record: Record) -> None:
    """Nothing was undone only if the undo task's own steps show that. Else it is doubt."""
    run, request = _locked(request)
    trace = record.execution_trace
    if trace.completed_steps:  # the next undo task skips them
        request.result = {
            "completedSteps": trace.completed_steps,
            "stepResults": trace.step_results,
        }
        request.save(update_fields=["result"])
    letter = run.letters.latest("pk")
    if request.superseded or letter.status != LetterStatus.COMPENSATING:
        note = safe_text(_what_happened(record), 2000, secrets_in(record.original_payload))
        letter.notes.get_or_create(author=run.source, text=note)
        return
    undo = _outcome_row(run, request)
    did_nothing = trace.is_known and not trace.completed_steps and not trace.unknown_steps
    if did_nothing:
        steps.reject(undo)
    else:
        undo.doubt = True
    reported = record.failure_reason
    failure = Failure(
        StopReason.REJECTED, reported.error_code, _what_happened(record), undo, reported.traceback
    )
    runs.stop(run, failure)


def _locked(request: Step) -> tuple[Run, Step]:
    run = Run.objects.select_for_update(no_key=True).get(pk=request.run_id)
    return run, run.steps.get(pk=request.pk)


def _outcome_row(run: Run, request: Step) -> Step:
    """A report may overtake the call's receipt, and proves the call."""
    if not request.accepted:
        attempts.end_overtaken(run, "The source's report came first.")
        if request.status == StepStatus.REJECTED:
            steps.put_in_doubt(request)
        steps.accept(request)
        request.save()
    if in_doubt := run.steps.current().filter(step_id=UNDO, doubt=True).first():
        return in_doubt
    steps.retire(run.steps.filter(step_id=UNDO))
    return own_step(run, UNDO, first_called_at=request.first_called_at)


def _what_happened(record: Record) -> str:
    reported = record.failure_reason
    trace = record.execution_trace
    words = [f"The undo task ended with {reported.error_code}: {reported.error_message[:1000]}"]
    if trace.completed_steps:
        words.append(f"It has completed {', '.join(trace.completed_steps)}, and will skip that.")
    if trace.unknown_steps:
        words.append(f"It may or may not have done {', '.join(trace.unknown_steps)}.")
    return "\n".join(words)

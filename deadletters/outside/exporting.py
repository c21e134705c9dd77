"""Writes letters as interchange records, which an import turns into the same letters."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from deadletters import effects
from deadletters.effects import Effect, details
from deadletters.kinds import KINDS
from deadletters.models import Letter, LetterStatus
from deadletters.outside.records import MAX_STEP_LIST_BYTES
from evidence.masking import mask, mask_metadata, mask_text
from evidence.models import Run, Step, StopReason
from evidence.values import dumps, storable_text

TOO_LARGE = f"Its steps are larger than {MAX_STEP_LIST_BYTES // 2**20} MiB, and were left out."

_LEFT_BEHIND = (LetterStatus.REPLAYED, LetterStatus.RESOLVED)  # by runs that went on


def records(letters: list[Letter]) -> list[dict[str, Any]]:
    """These letters as records, with secrets masked."""
    steps = defaultdict(list)
    rows = Step.objects.filter(run__in=[letter.run_id for letter in letters])
    for step in rows.defer("payload", "result", "rationale", "intent"):
        steps[step.run_id].append(step)
    step_lists = _step_lists([letter.run for letter in letters])
    # Of a task without rows or details, the names in its trace are all that is known.
    detailed = [letter for letter in letters if steps[letter.run_id] or letter.effect_trace]
    accounts = effects.of_runs([letter.run for letter in detailed])
    written = []
    for letter in letters:
        payload = step_lists.get(letter.run_id, letter.run.input)
        record = _record(letter, steps[letter.run_id], payload)
        written.append(record | _those_given(effects=_details(letter, accounts[letter.run_id])))
    return written


def _step_lists(runs: list[Run]) -> dict[int, Any]:
    """What stands for the input, in the runs that start from their steps: those as first asked."""
    lists: dict[int, Any] = {
        run.pk: {"steps": []} for run in runs if not KINDS[run.kind].starts_from_input
    }
    as_first_asked = Step.objects.filter(run__in=list(lists), generation=1, undoes=None)
    for step in as_first_asked.values("run", "step_id", "tool", "payload"):
        lists[step.pop("run")]["steps"].append(step)  # type: ignore[misc]
    return lists


def _record(letter: Letter, steps: list[Step], payload: Any) -> dict[str, Any]:
    run = letter.run
    payload = mask(payload)
    problem = letter.payload_problem
    if len(dumps(payload)) > MAX_STEP_LIST_BYTES:
        payload = None
        problem = TOO_LARGE
    record = {
        "taskId": run.name,
        "workflow": run.workflow,
        "subject": storable_text(mask_text(run.subject), 256),
        "originalPayload": payload,
        "failureReason": _failure_reason(letter),
        "executionTrace": _trace(letter, steps),
        "enqueuedAt": letter.created_at.isoformat(),
        "status": letter.status,
    }
    return record | _those_given(
        settledAt=letter.settled_at and letter.settled_at.isoformat(),
        source=run.source,
        metadata=mask_metadata(run.metadata),
        payloadProblem=problem,
        test=run.test,
    )


def _failure_reason(letter: Letter) -> dict[str, Any]:
    failure: dict[str, Any] = {
        "stage": letter.stage,
        "errorCode": letter.error_code,
        "errorMessage": letter.error_message,
        "retryCount": letter.retry_count,
    }
    if letter.reason != StopReason.REPORTED:
        failure["reason"] = letter.reason
    if letter.cause.provider != letter.run.source:
        failure["provider"] = letter.cause.provider
    return failure | _those_given(
        tool=letter.cause.tool,
        traceback=letter.traceback,
        compensationError=letter.compensation_error,
    )


def _trace(letter: Letter, steps: list[Step]) -> dict[str, Any]:
    trace: dict[str, Any] = {}
    if letter.trace_known or letter.completed_steps:
        trace["completedSteps"] = letter.completed_steps
    if letter.completed_steps and not letter.trace_known:
        trace["incomplete"] = True
    trace["lastCheckpoint"] = letter.last_checkpoint or None
    trace["unknownSteps"] = []
    if letter.doubt:
        trace["unknownSteps"] = [step.step_id for step in steps if step.doubt]
    names = letter.effect_trace or {}
    if KINDS[letter.run.kind].steps_have_rows:
        names = _effect_trace(letter, steps)
    else:
        trace |= _those_given(stepResults=mask(letter.run.result))
    trace |= _those_given(
        readSteps=names.get("read_steps"),
        undoneSteps=names.get("undone_steps"),
        earlierEffects=names.get("earlier_effects"),
    )
    if letter.status == LetterStatus.COMPENSATED and letter.effects:
        trace.setdefault("undoneSteps", [])
    elif letter.status == LetterStatus.COMPENSATED:  # where silence says that all were undone
        trace.pop("undoneSteps", None)
    return trace


def _effect_trace(letter: Letter, steps: list[Step]) -> dict[str, list[str]]:
    """Where the effects that stood in the letter's time differ from its completed steps."""
    accepted = [
        step
        for step in steps
        if step.accepted and not step.undoes_id and _in_its_time(step.closed_at, letter)
    ]
    by_generation = sorted(accepted, key=lambda step: step.generation)
    latest = {step.step_id: step for step in by_generation}
    completed = [latest[name] for name in letter.completed_steps if name in latest]
    undone = {step.pk for step in accepted if _in_its_time(step.undone_at, letter)}
    accounted_for = undone | {step.pk for step in completed}
    return {
        "read_steps": [step.step_id for step in completed if not step.had_effect],
        "undone_steps": [step.step_id for step in completed if step.pk in undone],
        "earlier_effects": [
            step.step_id for step in accepted if step.had_effect and step.pk not in accounted_for
        ],
    }


def _details(letter: Letter, account: list[Effect]) -> list[dict[str, Any]]:
    """Of each completed step, as it stood in the letter's time."""
    latest = {}
    for effect in account:
        if effect.happened and (effect.step is None or _in_its_time(effect.at, letter)):
            latest[effect.name] = effect
    completed = [details.of(latest[name]) for name in letter.completed_steps if name in latest]
    return list(filter(None, completed))


def _in_its_time(moment: datetime | None, letter: Letter) -> bool:
    """Whether something has happened, and before the run left this letter behind."""
    if moment is None:
        return False
    if letter.settled_at and letter.status in _LEFT_BEHIND:
        return moment <= letter.settled_at
    return True


def _those_given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}

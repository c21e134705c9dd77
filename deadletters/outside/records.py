"""The interchange record: how a letter is read from elsewhere, and written for elsewhere."""

from collections import defaultdict
from datetime import datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from deadletters.kinds import KINDS
from deadletters.models import Letter, LetterStatus, Stage
from evidence.errors import Invalid, message_of
from evidence.masking import mask, mask_text
from evidence.models import Run, Step
from evidence.requests import Moment, Payload
from evidence.values import MAX_STEPS, storable_text


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return storable_text(value)
    return value


def _recent(moment: datetime) -> datetime:
    if moment.year < 2000:  # 20261030 would be read as seconds since 1970
        raise ValueError("is before 2000; write it like 2026-10-30T16:30:00Z")
    return moment


_STORABLE = BeforeValidator(_storable)
Text = Annotated[str, _STORABLE]
Label = Annotated[str, Field(max_length=128), _STORABLE]
StepName = Annotated[str, Field(min_length=1, max_length=100), _STORABLE]
StepNames = Annotated[list[StepName], Field(max_length=MAX_STEPS)]


class Part(BaseModel):
    """An object in a record. Its fields are known in camelCase and in snake_case."""

    model_config = ConfigDict(
        extra="forbid", alias_generator=to_camel, populate_by_name=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("must be a JSON object")
        return {storable_text(name): value for name, value in given.items() if value is not None}


class FailureReason(Part):
    """What went wrong."""

    stage: Stage = Stage.UNKNOWN
    error_code: Text = ""
    error_message: Text = ""
    retry_count: int = Field(0, ge=0, lt=2**31)
    traceback: Text = ""


class Trace(Part):
    """How far the task got."""

    completed_steps: StepNames | None = None  # None is "not known", which is not "none"
    last_checkpoint: Label = ""
    unknown_steps: StepNames = Field(default_factory=list)


class Record(Part):
    """One failure of one task."""

    task_id: Annotated[str, Field(min_length=1, max_length=256), _STORABLE]
    original_payload: Payload = None
    payload_problem: Text = ""
    failure_reason: FailureReason = Field(default_factory=FailureReason)
    execution_trace: Trace = Field(default_factory=Trace)
    enqueued_at: Annotated[Moment, AfterValidator(_recent)] | None = None
    status: LetterStatus = LetterStatus.PENDING_REVIEW
    source: Label = ""
    workflow: Label = ""
    subject: Annotated[str, Field(max_length=256), _STORABLE] = ""
    test: bool = False


def read(value: Any, *path: str) -> Record:
    """A record from parsed JSON, or Invalid. `path` is where it stands in a larger document."""
    try:
        return Record.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in (*path, *first["loc"]))
        raise Invalid(storable_text(place, 200) or "record", message_of(first)) from None


def write(letters: list[Letter]) -> list[dict[str, Any]]:
    """These letters as records, with secrets masked."""
    need_steps = [
        letter.run_id
        for letter in letters
        if letter.doubt or not KINDS[letter.run.kind].starts_from_input
    ]
    steps = defaultdict(list)
    for step in Step.objects.filter(run__in=need_steps).defer("result"):
        steps[step.run_id].append(step)
    return [_record(letter, steps[letter.run_id]) for letter in letters]


def _record(letter: Letter, steps: list[Step]) -> dict[str, Any]:
    run = letter.run
    record = {
        "taskId": run.name,
        "workflow": run.workflow,
        "subject": mask_text(run.subject),
        "originalPayload": mask(_original_payload(run, steps)),
        "failureReason": _failure_reason(letter),
        "executionTrace": _trace(letter, steps),
        "enqueuedAt": letter.created_at.isoformat(),
        "status": letter.status,
    }
    optional = {"source": run.source, "payloadProblem": letter.payload_problem, "test": run.test}
    return record | {name: value for name, value in optional.items() if value}


def _original_payload(run: Run, steps: list[Step]) -> Any:
    if KINDS[run.kind].starts_from_input:
        return run.input
    as_first_asked = [
        {"step_id": step.step_id, "tool": step.tool, "payload": step.payload}
        for step in steps
        if step.generation == 1 and not step.undoes_id
    ]
    return {"steps": as_first_asked}


def _failure_reason(letter: Letter) -> dict[str, Any]:
    failure = {
        "stage": letter.stage,
        "errorCode": letter.error_code,
        "errorMessage": letter.error_message,
        "retryCount": letter.retry_count,
    }
    if letter.traceback:
        failure["traceback"] = letter.traceback
    return failure


def _trace(letter: Letter, steps: list[Step]) -> dict[str, Any]:
    trace = {}
    if letter.trace_known:
        trace["completedSteps"] = letter.completed_steps
    trace["lastCheckpoint"] = letter.last_checkpoint or None
    trace["unknownSteps"] = []
    if letter.doubt:
        trace["unknownSteps"] = [step.step_id for step in steps if step.doubt]
    return trace

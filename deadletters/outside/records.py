"""The interchange record: how a letter is read from elsewhere, and written for elsewhere."""

from collections import defaultdict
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

from deadletters.models import Letter, LetterStatus, Stage
from evidence.errors import Invalid
from evidence.masking import mask, mask_text
from evidence.models import Step
from evidence.requests import Moment, Payload
from evidence.values import MAX_STEPS, storable_text

_SHOWN = BeforeValidator(lambda text: storable_text(text) if isinstance(text, str) else text)
Text = Annotated[str, _SHOWN]
Label = Annotated[str, Field(max_length=128), _SHOWN]
Names = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=100), _SHOWN]], Field(max_length=MAX_STEPS)
]


def _recent(moment: Any) -> Any:
    if moment.year < 2000:  # 20261030 would be read as seconds since 1970
        raise ValueError("is before 2000; write it like 2026-10-30T16:30:00Z")
    return moment


class Part(BaseModel):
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
    stage: Stage = Stage.UNKNOWN
    error_code: Text = ""
    error_message: Text = ""
    retry_count: int = Field(0, ge=0, lt=2**31)
    traceback: Text = ""


class Trace(Part):
    completed_steps: Names | None = None  # None is "not known", which is not "none"
    last_checkpoint: Label = ""
    unknown_steps: Names = Field(default_factory=list)


class Record(Part):
    task_id: Annotated[str, Field(min_length=1, max_length=256), _SHOWN]
    original_payload: Payload = None
    payload_problem: Text = ""
    failure_reason: FailureReason = Field(default_factory=FailureReason)
    execution_trace: Trace = Field(default_factory=Trace)
    enqueued_at: Annotated[Moment, AfterValidator(_recent)] | None = None
    status: LetterStatus = LetterStatus.PENDING_REVIEW
    source: Label = ""
    workflow: Label = ""
    subject: Annotated[str, Field(max_length=256), _SHOWN] = ""
    test: bool = False


def read(value: Any, *path: str) -> Record:
    try:
        return Record.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = storable_text(".".join(map(str, (*path, *first["loc"]))), 200) or "record"
        raise Invalid(field, first["msg"].removeprefix("Value error, ")) from None


def write(letters: list[Letter]) -> list[dict[str, Any]]:
    """With secrets masked."""
    steps = defaultdict(list)
    wanted = [one.run_id for one in letters if one.doubt or not one.run.task_id]
    for step in Step.objects.filter(run__in=wanted).defer("result"):
        steps[step.run_id].append(step)
    return [_record(letter, steps[letter.run_id]) for letter in letters]


def _record(letter: Letter, steps: list[Step]) -> dict[str, Any]:
    run = letter.run
    asked = [
        {"step_id": step.step_id, "tool": step.tool, "payload": step.payload}
        for step in steps
        if step.generation == 1 and not step.undoes_id
    ]
    known = {"completedSteps": letter.completed_steps} if letter.trace_known else {}
    optional = {"source": run.source, "payloadProblem": letter.payload_problem, "test": run.test}
    return {
        "taskId": run.name,
        "workflow": run.workflow,
        "subject": mask_text(run.subject),
        "originalPayload": mask(run.input if run.coded or run.task_id else {"steps": asked}),
        "failureReason": {
            "stage": letter.stage,
            "errorCode": letter.error_code,
            "errorMessage": letter.error_message,
            "retryCount": letter.retry_count,
            **({"traceback": letter.traceback} if letter.traceback else {}),
        },
        "executionTrace": {
            **known,
            "lastCheckpoint": letter.last_checkpoint or None,
            "unknownSteps": [step.step_id for step in steps if letter.doubt and step.doubt],
        },
        "enqueuedAt": letter.created_at.isoformat(),
        "status": letter.status,
        **{name: value for name, value in optional.items() if value},
    }

"""The interchange record: how a letter is read from elsewhere. `exporting` writes it."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

from django.utils import timezone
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

from deadletters.effects import Witness
from deadletters.models import LetterStatus, Stage
from evidence.context.metadata import Metadata
from evidence.errors import Invalid, message_of
from evidence.models import StopReason
from evidence.requests import Moment
from evidence.steps import MAX_ADDRESSES
from evidence.values import MAX_PAYLOAD_BYTES, MAX_STEPS, dumps, storable_json, storable_text

MAX_STEP_LIST_BYTES = 48 * 2**20
MAX_MESSAGE_BYTES = 56 * 2**20  # the largest body of a queue message, with all of it escaped
CLOCKS_DIFFER_BY = timedelta(minutes=5)

Model = TypeVar("Model", bound=BaseModel)


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return storable_text(value)
    return value


def _recent(moment: datetime) -> datetime:
    if moment.year < 2000:  # 20261030 would be read as seconds since 1970
        raise ValueError("is before 2000; write it like 2026-10-30T16:30:00Z")
    return moment.astimezone(UTC)


def _payload(value: Any) -> Any:
    """A list of steps, as Nixie exports a run of its own, has the limits of each step apart."""
    if isinstance(value, dict) and "bodyFormat" in value:
        return storable_json(value, MAX_MESSAGE_BYTES)
    if not _is_step_list(value):
        return storable_json(value, MAX_PAYLOAD_BYTES)
    for step in value["steps"]:
        for part in step.values():
            storable_json(part, MAX_PAYLOAD_BYTES)
    if len(dumps(value)) > MAX_STEP_LIST_BYTES:
        raise ValueError(f"is larger than {MAX_STEP_LIST_BYTES // 2**20} MiB")
    return value


def _results(value: dict[str, Any]) -> dict[str, Any]:
    return storable_json(value, MAX_PAYLOAD_BYTES)


def _is_step_list(value: Any) -> bool:
    match value:
        case {"steps": list(steps), **rest} if not rest and len(steps) <= MAX_STEPS:
            return all(isinstance(step, dict) for step in steps)
    return False


_STORABLE = BeforeValidator(_storable)
Text = Annotated[str, _STORABLE]
Label = Annotated[str, Field(max_length=128), _STORABLE]
StepName = Annotated[str, Field(min_length=1, max_length=100), _STORABLE]
StepNames = Annotated[list[StepName], Field(max_length=MAX_STEPS)]
Line = Annotated[str, Field(max_length=2500), _STORABLE]
Addresses = Annotated[list[Line], Field(max_length=MAX_ADDRESSES)]
Time = Annotated[Moment, AfterValidator(_recent)]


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
        if None not in given.values() and "".join(given).isprintable():  # as most are
            return given
        return {storable_text(name): value for name, value in given.items() if value is not None}


class FailureReason(Part):
    """What went wrong."""

    stage: Stage = Stage.UNKNOWN
    error_code: Text = ""
    error_message: Text = ""
    retry_count: int = Field(0, ge=0, lt=2**31)
    traceback: Text = ""
    reason: StopReason = StopReason.REPORTED
    tool: Label = ""
    provider: Label = ""
    compensation_error: Text = ""


class Trace(Part):
    """How far the task got."""

    completed_steps: StepNames | None = None  # None is "not known", which is not "none"
    last_checkpoint: Label = ""
    unknown_steps: StepNames = Field(default_factory=list)
    read_steps: StepNames = Field(default_factory=list)  # completed, and without effect
    undone_steps: StepNames | None = None  # None in a compensated letter is "all"
    earlier_effects: StepNames = Field(default_factory=list)  # they stand, from before a repeat
    step_results: Annotated[dict[StepName, Any], AfterValidator(_results)] = Field(
        default_factory=dict
    )
    incomplete: bool = False  # it may have taken further steps than those that are named

    @property
    def is_known(self) -> bool:
        """Whether it names every step that the task took."""
        return self.completed_steps is not None and not self.incomplete


class EffectDetails(Part):
    """What the Nixie that exported a letter knew of one of its completed steps."""

    step: StepName
    tool: Label = ""
    at: Time | None = None
    provider_message_id: Line = ""
    addresses: Addresses = Field(default_factory=list)
    recipients: Addresses = Field(default_factory=list)
    delivered: Addresses = Field(default_factory=list)
    delayed: Addresses = Field(default_factory=list)
    not_delivered: dict[Line, Line] = Field(default_factory=dict, max_length=MAX_ADDRESSES)
    witness: Witness | None = None
    witness_name: Line = ""
    witnessed_at: Time | None = None


class Record(Part):
    """One failure of one task."""

    task_id: Annotated[str, Field(min_length=1, max_length=256), _STORABLE]
    original_payload: Annotated[Any, AfterValidator(_payload)] = None
    payload_problem: Text = ""
    failure_reason: FailureReason = Field(default_factory=FailureReason)
    execution_trace: Trace = Field(default_factory=Trace)
    effects: list[EffectDetails] = Field(default_factory=list, max_length=MAX_STEPS)
    enqueued_at: Time | None = None
    settled_at: Time | None = None
    status: LetterStatus = LetterStatus.PENDING_REVIEW
    source: Label = ""
    workflow: Label = ""
    subject: Annotated[str, Field(max_length=256), _STORABLE] = ""
    metadata: Metadata = Field(default_factory=dict)
    test: bool = False

    @property
    def identity(self) -> dict[str, Any]:
        """What a record without a time is known by. Stored ids depend on it, so it is fixed."""
        failure = {"stage", "error_code", "error_message", "retry_count", "traceback"}
        trace = {"completed_steps", "last_checkpoint", "unknown_steps"}
        return self.model_dump(exclude={"settled_at", "effects", "metadata"}) | {
            "failure_reason": self.failure_reason.model_dump(include=failure),
            "execution_trace": self.execution_trace.model_dump(include=trace),
        }


class MessageRecord(Record):
    """The failure of a queue message. Its `task_id` is the message's own id, if it has one."""

    fingerprint: str  # the same for each delivery of it; stored ids depend on it
    has_id: bool  # so an equal message is the same message
    replay_key: Text = ""  # of the replay that it says it is
    copy_number: int = 1  # among the messages with its fingerprint
    copy_of: str = ""  # the run id of an equal message, if nothing tells that they are two
    group: Text = ""  # its FIFO group
    drained: bool = False  # a queue delivered it, so it has no place in a file to be known by
    redelivered: bool = False


def refuse_the_future(record: Record) -> None:
    """In a file, a time that lies ahead is a slip, and no difference between two clocks."""
    latest = timezone.now() + CLOCKS_DIFFER_BY
    for name, moment in [("enqueuedAt", record.enqueued_at), ("settledAt", record.settled_at)]:
        if moment and moment > latest:
            raise Invalid(name, f"{moment:%Y-%m-%d %H:%M} UTC lies in the future")


def read(value: Any, *path: str) -> Record:
    """A record from parsed JSON, or Invalid. `path` is where it stands in a larger document."""
    return read_as(Record, value, *path)


def read_as(model: type[Model], value: Any, *path: str) -> Model:
    """Parsed JSON as this model, or Invalid."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in (*path, *first["loc"]))
        raise Invalid(storable_text(place, 200) or "record", message_of(first)) from None

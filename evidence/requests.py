"""The shapes in which runs and steps are asked for, over HTTP or from Python."""

from collections import Counter
from datetime import timedelta
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    model_validator,
)

from evidence import objects, step_ids
from evidence.context.metadata import Metadata
from evidence.tools.base import Name
from evidence.values import MAX_PAYLOAD_BYTES, MAX_STEPS, NotJson, storable_json, storable_text

MAX_RUNS_AT_ONCE = 1000


def _in_range(moment: AwareDatetime) -> AwareDatetime:
    if not 1970 <= moment.year < 9000:
        raise ValueError("the year is out of range")
    if abs(moment.utcoffset() or timedelta()) >= timedelta(hours=16):  # PostgreSQL's limit
        raise ValueError("its offset from UTC is that of no time zone")
    return moment


def _label(text: str) -> str:
    if storable_text(text) != text:
        raise ValueError("holds \\u0000")
    return text


def storable_payload(value: Any) -> Any:
    """`value` as JSON values within the limits, or a ValueError."""
    try:
        return storable_json(value, MAX_PAYLOAD_BYTES)
    except NotJson:
        return storable_json(objects.as_json(value), MAX_PAYLOAD_BYTES)


Moment = Annotated[AwareDatetime, AfterValidator(_in_range)]
Payload = Annotated[Any, AfterValidator(storable_payload)]
Label = Annotated[str, Field(max_length=128), AfterValidator(_label)]
Subject = Annotated[str, Field(max_length=256), AfterValidator(_label)]
Prose = Annotated[str, Field(max_length=20_000)]
GivenId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][!-~]*$", max_length=step_ids.LONGEST_GIVEN)]


class Request(BaseModel):
    """A body in which an unknown field is an error."""

    model_config = ConfigDict(extra="forbid")


class Decision(Request):
    """Which model chose a step, when and why."""

    prompt_version: Label | None = None
    model: Label | None = None
    decided_at: Moment | None = None
    rationale: Prose | None = None


class StepRequest(Request):
    """One call of a tool."""

    step_id: Annotated[GivenId, AfterValidator(step_ids.stored)]
    tool: str = Field(min_length=1, max_length=128)
    payload: Payload
    intent: Prose | None = None
    decision: Decision | None = None


class SignalRequest(Request):
    """News for a run. The same `signal_id` again counts once."""

    signal_id: Annotated[Subject, Field(min_length=1)]
    name: Annotated[Label, Field(min_length=1)]
    data: Payload = None


class RunRequest(Request):
    """A run: of a workflow's code with `input`, of the listed `steps`, or `open` for more."""

    run_id: Name
    workflow: Annotated[Label, Field(min_length=1)]
    input: Payload = None
    steps: list[StepRequest] | None = Field(None, max_length=MAX_STEPS)
    open: bool = False
    test: bool = False
    subject: Subject | None = None
    metadata: Metadata = {}
    expires_at: Moment | None = None

    @property
    def coded(self) -> bool:
        """Whether a workflow's code chooses the steps."""
        return self.steps is None and not self.open

    @model_validator(mode="after")
    def _one_source_of_steps(self) -> Self:
        if self.steps and self.input is not None:
            raise ValueError("give either input or steps, not both")
        if self.steps == [] and not self.open:
            raise ValueError("steps: give at least one step, or set open")
        seen = set()
        for step in self.steps or []:
            if step.step_id in seen:
                raise ValueError(f"steps: step_id {step.step_id!r} is used twice")
            seen.add(step.step_id)
        return self


class ManyRunsRequest(Request):
    """Runs that are started together, or not at all."""

    runs: list[RunRequest] = Field(min_length=1, max_length=MAX_RUNS_AT_ONCE)

    @model_validator(mode="after")
    def _each_run_once(self) -> Self:
        counts = Counter(run.run_id for run in self.runs)
        for run_id, count in counts.items():
            if count > 1:
                raise ValueError(f"runs: run_id {run_id!r} is used twice")
        return self

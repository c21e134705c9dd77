"""What a guarded agent sends, and what it is answered."""

from typing import Annotated, Any, Literal
from uuid import UUID

from ninja import Schema
from pydantic import AfterValidator, Field, model_validator

from evidence import step_ids
from evidence.context.metadata import Metadata
from evidence.context.urls import WebUrl
from evidence.receipts import Outcome
from evidence.requests import GivenId, Label, Moment, Payload, Request, StepRequest, Subject
from evidence.tools.base import JsonSchema, Name, Seconds, is_name
from evidence.values import MAX_STEPS, storable_text

MAX_SENSITIVE = 1000  # tools of one agent
MAX_HOLDS = 10_000
MAX_WORKFLOWS = 1000

Workflow = Annotated[Label, Field(min_length=1)]
CallId = Annotated[str, AfterValidator(storable_text), Field(max_length=256)]


class Agent(Request):
    """One process."""

    id: UUID
    name: Label


class HoldRequest(Request):
    """An agent takes a run, which it starts if that is new."""

    hold: UUID
    agent: Agent
    workflow: Workflow
    input: Payload = None
    subject: Subject | None = None
    metadata: Metadata = {}
    expires_at: Moment | None = None
    test: bool = False
    offered: bool = False
    sensitive: list[Name] = Field([], max_length=MAX_SENSITIVE)


class HeartbeatRequest(Request):
    """An agent is alive, and so are its calls that have passed their time limit."""

    agent: Agent
    holds: list[UUID] = Field(max_length=MAX_HOLDS)
    overdue: list[UUID] = Field([], max_length=MAX_HOLDS)


class Declaration(Request):
    """An agent's settings for a tool of its own. They mean what they do in nixie.toml."""

    effect: Literal["none", "idempotent", "once"] | None = None
    key_window: Seconds | None = None
    timeout: Seconds | None = None
    sensitive: bool | None = None
    approve: bool | None = None
    approve_if: JsonSchema | None = None
    approve_within: Seconds | None = None
    stores_refusals: bool | None = None
    compensate_with: Name | None = None
    runbook: WebUrl | None = None
    lookup: bool | None = None
    turn: bool | None = None


class CallRequest(StepRequest):
    """An agent is about to make a call, or asks a worker to."""

    step_id: Annotated[GivenId, AfterValidator(step_ids.shortened)]  # it may be an undo's
    hold: UUID
    ticket: UUID
    declared: Declaration | None = None
    call_id: CallId | None = None
    met: list[CallId] = Field([], max_length=MAX_STEPS)
    stays: bool = False  # it knows that the step waits, and would wait with it

    @property
    def settings(self) -> dict[str, Any] | None:
        """The declaration as a step stores it."""
        if self.declared is None:
            return None
        return self.declared.model_dump(exclude_none=True)

    @model_validator(mode="after")
    def _names_its_own_tool_well(self) -> "CallRequest":
        if self.declared and not is_name(self.tool):
            raise ValueError("tool: use only ASCII letters, digits, _, - and .")
        return self


class ReceiptRequest(Request):
    """What a call came to. Nothing in it is refused for its size: the call has been made."""

    ticket: UUID
    outcome: Outcome
    code: str = ""
    message: str = ""
    reply: str = ""
    result: Any = None
    result_problem: str | None = None
    provider_message_id: str | None = None
    detail: dict[str, Any] | None = None
    refusal: Any = None


class Error(Request):
    """The exception that ended an agent's code."""

    code: str
    message: str = ""
    trace: str = ""
    step_id: Label | None = None


class LeaveRequest(Request):
    """An agent lets go of a run."""

    hold: UUID
    outcome: Literal["succeeded", "failed", "paused", "waiting", "interrupted"]
    error: Error | None = None
    waits: list[CallId] = Field([], max_length=MAX_STEPS)  # the steps for which it is `waiting`
    result: Any = None  # what its code returned; dropped if it cannot be stored

    @model_validator(mode="after")
    def _says_why_it_failed(self) -> "LeaveRequest":
        if self.outcome == "failed" and self.error is None:
            raise ValueError("error: is needed with the outcome failed")
        return self


class WorkRequest(Request):
    """An agent can take up to `limit` jobs of these workflows, or those of one run."""

    agent: Agent
    workflows: list[Workflow] = Field(min_length=1, max_length=MAX_WORKFLOWS)
    limit: int = Field(1, ge=0, le=1000)
    run_id: Name | None = None


class LookupRequest(Request):
    """What the provider said about a step in doubt."""

    key: CallId
    found: bool
    result: Any = None
    provider_message_id: str | None = None
    message: str = ""


class HoldOut(Schema):
    """The run that is now held, or that has succeeded."""

    status: str
    workflow: str
    subject: str
    input: Any
    lease: float


class HeartbeatOut(Schema):
    """The holds that could not be renewed."""

    lost: list[UUID]


class Instruction(Schema):
    """What the agent does next. Which fields come with it depends on the `action`."""

    action: Literal["call", "reuse", "raise", "wait", "go_on", "stop"]
    step_id: str = ""
    key: str = ""
    attempt: int = 0
    reference: str = ""
    seconds: float = 0
    effect: Literal["none", "idempotent", "once"] | None = None
    edited: bool = False
    payload: Any = None
    result: Any = None
    result_unknown: bool = False
    provider_message_id: str | None = None
    code: str = ""
    message: str = ""
    refusal: Any = None
    waits_for: Literal["approval", "time", "signal"] | None = None
    ends_in: float | None = None  # seconds until that wait ends at the latest


class JobStep(Schema):
    """The step that an undo or a look-up is about."""

    step_id: str
    tool: str
    payload: Any
    key: str
    attempt: int
    reference: str


class Job(Schema):
    """Something that a serving agent is asked to do."""

    kind: Literal["resume", "undo", "lookup"]
    run_id: str
    workflow: str
    step: JobStep | None


class WorkOut(Schema):
    """None, if the wait ended first."""

    jobs: list[Job]

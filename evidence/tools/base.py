"""What every kind of tool declares, and what the engine asks of it."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, Protocol

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from referencing import Registry

from evidence.context.urls import WebUrl
from evidence.receipts import Receipt, Retryable
from evidence.tools import patterns
from evidence.tools.paths import value_at

YEAR = 365 * 86400
Seconds = Annotated[float, Field(gt=0, le=YEAR)]
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]*$"
Name = Annotated[str, Field(pattern=_NAME, max_length=128)]


def is_name(text: str) -> bool:
    """Whether it has only the characters that a Name may have."""
    return re.fullmatch(_NAME, text) is not None


def _well_formed(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: {error.message}") from None
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_well_formed)]


def _validator(schema: dict[str, Any]) -> Draft202012Validator:
    # An empty registry keeps a $ref from being fetched over the network.
    return Draft202012Validator(schema, registry=Registry())


def conform(value: Any, schema: dict[str, Any]) -> None:
    """Raise a ValueError that names where `value` breaks `schema`."""
    with patterns.time_limit():
        error = best_match(_validator(schema).iter_errors(value))
    if error:
        place = ".".join(map(str, error.absolute_path))
        raise ValueError(f"{place}: {error.message}" if place else error.message)


def id_in(result: Any, field: str = "id") -> str:
    """The provider's id for what it did, if the result has one at this path."""
    value = value_at(result, field)
    if isinstance(value, str | int):
        return str(value)
    return ""


@dataclass(frozen=True)
class Call:
    """The context of one attempt. Give `key` to a provider that drops repeats."""

    key: str
    attempt: int
    run_id: str
    step_id: str
    reference: str  # stands for the key where a provider takes only short, plain tags
    deadline: float  # on the clock of time.monotonic()
    so_far: Any = None  # the result of earlier attempts, if they were accepted in part

    @property
    def seconds_left(self) -> float:
        """The time until the deadline. Never zero, which a socket takes as “do not block”."""
        return max(self.deadline - time.monotonic(), 0.01)

    def check_deadline(self) -> None:
        """Call just before sending: after a freeze, a person may have settled this step."""
        if time.monotonic() >= self.deadline:
            raise Retryable("The time limit passed before anything was sent.", code="not_sent")


class Deployment(Protocol):
    """What a tool may know beyond its own settings. The catalog is one."""

    @property
    def tools(self) -> Mapping[str, "Tool"]:
        """Every tool, by name."""

    def secret_values(self) -> list[str]:
        """The values to mask."""


class Limits(BaseModel):
    """Settings of a provider, which all its tools share."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    breaker_threshold: int = Field(
        50,
        ge=0,
        description="The transient failures in a row that open the breaker. 0 turns it off.",
    )
    breaker_cooldown: Seconds = Field(
        30, description="How long an open breaker waits before it lets one call try."
    )
    rate_limit: float | None = Field(
        None, ge=1 / 86400, le=1e6, description="The most calls a second, across all workers."
    )
    concurrency_limit: int | None = Field(
        None, ge=1, description="The most calls in flight, across all workers."
    )


class Tool(Limits):
    """A kind of tool subclasses this; its fields are the keys of a `[tools.NAME]` table."""

    caller_has_result: ClassVar[bool] = False  # so it can go on though the result was not kept
    stage: ClassVar[str] = "tool_call"

    name: Name
    provider: Name = Field(
        description="The provider whose breaker and limits it shares with other tools."
    )
    description: str = Field("", description="What it does, for a model that is offered this tool.")
    runbook: WebUrl | None = Field(None, description="The address of what to do when it fails.")
    effect: Literal["none", "idempotent", "once"] = Field(
        "once",
        description="`none` for a read, `idempotent` if the provider drops repeats of a key, and "
        "else `once`.",
    )
    key_window: Seconds = Field(
        3600,
        description="How long the provider drops repeats of a key. Nixie resends within nine "
        "tenths of that.",
    )
    stores_refusals: bool = Field(
        False,
        description="Whether the provider keeps a refusal under its key, so that a replay needs a "
        "new key.",
    )
    compensate_with: Name | None = Field(
        None,
        description="The tool that undoes it, which is sent the step's `payload` and `result`.",
    )
    sensitive: bool = Field(
        False,
        description="Whether a replay of it needs a second operator under `approvals.sensitive`.",
    )
    allow_masks: bool = Field(
        False,
        description="Whether a payload may hold `[masked]`, which most tools would take for the "
        "value.",
    )
    approve: bool = Field(False, description="Whether each call waits for a person's yes.")
    approve_if: JsonSchema | None = Field(
        None, description="A call waits for a person's yes if its payload fits this JSON Schema."
    )
    approve_within: Seconds | None = Field(
        None, description="How long a call waits for that yes. After that, the answer is no."
    )
    timeout: Seconds = Field(
        60, description="How long one call may take. A call past it may have been applied."
    )
    max_attempts: int = Field(
        5, ge=1, le=1000, description="How often a step is tried before its run stops."
    )
    backoff: float = Field(
        1.0,
        ge=0,
        le=YEAR,
        description="Seconds before the first retry. The delay doubles with each further one.",
    )
    max_backoff: Seconds = Field(3600, description="The longest that this delay becomes.")
    input_schema: JsonSchema = Field(
        {"type": "object"},
        description="The JSON Schema that a payload must fit to be sent.",
    )
    output_schema: JsonSchema = Field(
        {}, description="The JSON Schema that a result must fit, if there is one."
    )

    def join(self, deployment: Deployment) -> None:
        """Called once all tools are known, for a kind that needs more than its own settings."""

    def normalise(self, payload: Any) -> Any:
        """The payload as it is stored and sent; normalising it again changes nothing.

        Raises ValueError where it breaks the schema, or Rejected with a code of its own.
        """
        conform(payload, self.input_schema)
        return payload

    def needs_approval(self, payload: Any) -> bool:
        """Whether a person must say yes before a call with this payload."""
        if self.approve or self.approve_if is None:
            return self.approve
        try:
            with patterns.time_limit():
                return _validator(self.approve_if).is_valid(payload)
        except Exception:  # such as a $ref that leads nowhere; where it cannot tell, it asks
            return True

    def check_result(self, result: Any) -> None:
        """Raise a ValueError where a result, the provider's or a person's, breaks the schema."""
        conform(result, self.output_schema)

    def call(self, payload: Any, call: Call) -> Receipt:
        """Make one call and never retry. An exception other than ToolError counts as unknown."""
        raise NotImplementedError

    @property
    def can_look_up(self) -> bool:
        """Whether `look_up` can ask the provider about a call in doubt."""
        return False

    def labelled(self, receipt: Receipt) -> Receipt:
        """The receipt of a call, with what this kind notes however the call has ended."""
        return receipt

    def look_up(self, payload: Any, call: Call) -> Receipt | None:
        """An accepted receipt if the provider holds `call.key`. None proves nothing."""
        raise NotImplementedError

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """What a person can search for in the provider's console, by label."""
        return {"Idempotency key": call.key}

    @property
    def keyed(self) -> bool:
        """Whether the provider drops repeats of an idempotency key."""
        return self.effect == "idempotent"

    def other_tools(self) -> dict[str, list[str]]:
        """The tools that its settings name, by setting."""
        if self.compensate_with:
            return {"compensate_with": [self.compensate_with]}
        return {}

    def secret_variables(self) -> list[str]:
        """The environment variables that this tool's `*_env` settings name."""
        return [value for name, value in self if name.endswith("_env") and isinstance(value, str)]

    def encoded_secrets(self) -> list[str]:
        """The forms in which it sends a secret that do not follow from the secret alone."""
        return []

    def secret_problem(self) -> str:
        """Where a variable is set, but to something that cannot work: the setting, and why."""
        return ""

    def resend_safe_until(self, first_called_at: datetime | None) -> datetime | None:
        """The end of the key window, less a tenth as a margin."""
        if not self.keyed or first_called_at is None:
            return None
        return first_called_at + timedelta(seconds=self.key_window * 0.9)

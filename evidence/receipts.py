"""What one call to a provider came to."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar

from django.db.models import TextChoices
from django.utils import timezone

PLAIN_NUMBER = re.compile(r"\d{1,12}(\.\d+)?", re.ASCII)

MAX_RETRY_AFTER = 86400  # seconds
# How many characters are stored of a receipt or a failure
LONGEST_CODE = 128
LONGEST_MESSAGE = 2000
LONGEST_TRACE = 8000  # or of a provider's reply
REPEAT = "already_applied"  # in a receipt's detail: the provider answered from its store of keys


class Outcome(TextChoices):
    """Whether a call was applied, and if not, whether it is worth making again."""

    ACCEPTED = "accepted"  # certainly applied
    RETRYABLE = "retryable"  # certainly not applied; the same call may work later
    REJECTED = "rejected"  # certainly not applied; the same call would end the same way
    UNKNOWN = "unknown"  # may have been applied


@dataclass(frozen=True)
class Receipt:
    """The engine masks and bounds the text, and checks `result` against the output schema."""

    outcome: Outcome
    code: str = ""
    message: str = ""
    reply: str = ""  # the provider's own words, or a traceback
    result: Any = None
    provider_message_id: str = ""
    detail: dict[str, Any] = field(default_factory=dict)  # small facts: model, token counts
    retry_after: float | None = None
    config: bool = False  # a refusal over credentials, billing or quota, not over the payload
    final: bool = False  # an unknown outcome that sending again cannot settle
    bad_output: bool = False  # the reply breaks the declared output schema
    unfinished: bool = False  # accepted in part; a further call, told the result, may do the rest

    @property
    def is_repeat(self) -> bool:
        """Whether it is accepted because an earlier call under the same key was applied."""
        return self.outcome == Outcome.ACCEPTED and bool(self.detail.get(REPEAT))


def seconds_to_wait(given: object) -> float | None:
    """A wait as a number, a timedelta or the text of a Retry-After header. Junk is no wait."""
    if isinstance(given, timedelta):
        given = given.total_seconds()
    text = str(given).strip()
    if PLAIN_NUMBER.fullmatch(text):
        return float(text)
    try:
        wait = parsedate_to_datetime(text) - timezone.now()
    except (ValueError, TypeError, OverflowError):
        return None
    return max(wait.total_seconds(), 0)


class ToolError(Exception):
    """Raised by a tool to say how its call ended."""

    outcome: ClassVar[Outcome]

    def __init__(
        self,
        message: str = "",
        *,
        code: str = "",
        retry_after: float | str | timedelta | None = None,
    ) -> None:
        super().__init__(message)
        self.receipt = Receipt(
            self.outcome,
            code=code or self.outcome.value,
            message=str(message),
            retry_after=seconds_to_wait(retry_after),
        )


class Retryable(ToolError):
    """Nothing was applied, and the same call may work later."""

    outcome = Outcome.RETRYABLE


class Rejected(ToolError):
    """Nothing was applied, and the same call would be refused again."""

    outcome = Outcome.REJECTED


class Unknown(ToolError):
    """The call may have been applied."""

    outcome = Outcome.UNKNOWN


class Refused(Exception):
    """Raised into a workflow by `run.step(..., raise_refusal=True)`: the step did not happen."""

    def __init__(self, message: str, *, code: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.code = code

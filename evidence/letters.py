"""The calls that `evidence` makes to the app above it, which keeps the letters.

`deadletters.letter_writer` answers them. Each is made inside the transaction of a change, with the
run's row locked, so a change is never stored without its letter.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from django.core.exceptions import ImproperlyConfigured

from evidence.masking import safe_text
from evidence.models import Approval, Event, Run, Step, StopReason
from evidence.receipts import LONGEST_CODE, LONGEST_MESSAGE, LONGEST_TRACE

# The codes of a run whose workflow has changed
STEPS_DIFFER = "steps_differ"
NO_SUCH_WORKFLOW = "missing"
# The code of a resumed run that needs a result which could not be stored
RESULT_NOT_KEPT = "result_not_kept"
# The codes of doubt for which no provider is to blame
NOT_RESENT = "not_resent"
RESTORED = "restored"
VERDICT_CONTRADICTED = "verdict_contradicted"
NOT_REPORTED = "no_report"
EXPIRED = "expired"


@dataclass(frozen=True)
class Failure:
    """Why a run cannot go on."""

    reason: StopReason
    code: str
    message: str
    step: Step | None = None
    trace: str = ""
    differs_at: str = ""  # the stored step that a workflow's code no longer asks for
    asked_now: dict[str, Any] = field(default_factory=dict)  # its payloads that differ, by step
    keepable: bool = False  # those steps are finished, and nothing else differs

    def storable(self, secrets: list[str]) -> Self:
        """With its text masked and bounded. `secrets` are those of the payloads it may quote."""
        return replace(
            self,
            code=safe_text(self.code, LONGEST_CODE),
            message=safe_text(self.message, LONGEST_MESSAGE, secrets),
            trace=safe_text(self.trace, LONGEST_TRACE, secrets),
        )

    def as_json(self) -> dict[str, Any]:
        """As a run that is stopping keeps it."""
        return vars(self) | {"step": self.step and self.step.pk}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `as_json`, with the step as it is now."""
        step = Step.objects.filter(pk=stored["step"]).first()
        reason = StopReason(stored["reason"])
        return cls(
            reason,
            stored["code"],
            stored["message"],
            step,
            stored["trace"],
            stored.get("differs_at", ""),
        )


def expiry(step: Step | None = None) -> Failure:
    """Why a run past its deadline stops."""
    passed = "The run's deadline passed before it ended."
    return Failure(StopReason.EXPIRED, EXPIRED, passed, step)


class LetterWriter(Protocol):
    """What keeps a run's letter in step with the run."""

    def run_stopped(self, run: Run, failure: Failure) -> None:
        """Open the letter of a run that has just become dead."""

    def run_compensated(self, run: Run) -> None:
        """Close the letter of a run whose effects have been undone."""

    def evidence_arrived(self, run: Run, event: Event, *, may_resume: bool) -> None:
        """Note evidence that settled a step, or that contradicts a person."""

    def approval_expired(self, run: Run, approval: Approval) -> None:
        """Put on record that nobody answered in time."""


_writer: LetterWriter | None = None


def register(letter_writer: LetterWriter) -> None:
    """Called once, when Django starts."""
    global _writer
    _writer = letter_writer


def writer() -> LetterWriter:
    """Without one this raises, which rolls the change back."""
    if _writer is None:
        raise ImproperlyConfigured("Nothing writes letters. Add deadletters to INSTALLED_APPS.")
    return _writer

"""What every kind of source has."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from evidence.receipts import Receipt
from evidence.tools.base import Call, Seconds, Tool

PREFIX = "source:"  # before a source's name among the tools; no tool's own name has a colon
REPLAY_MARK = "nixie-replay"  # the header or attribute of a queue message with its replay's key
UNDO_REQUEST = "(undo request)"  # the step that queues an undo, at a source that `reports_undo`


class Source(Tool):
    """Its payload is an envelope: `type`, `taskId`, `originalPayload` and `executionTrace`."""

    reports_undo: ClassVar[bool] = False  # it only queues an undo, and says later how that ended
    keeps_results: ClassVar[bool] = False  # a replay is given what the completed steps returned

    effect: Literal["idempotent", "once"] = Field(
        "once", description="`idempotent` if the system drops repeats of a key, and else `once`."
    )
    compensate_with: None = None
    approve: Literal[False] = False  # a hand-back is a person's or a rule's replay already
    approve_if: None = None
    report_within: Seconds | None = Field(
        None, description="The time in which the system promises to report how a replay ended."
    )
    safe_to_repeat: bool = Field(
        False,
        description="Whether a task that came with no trace of its steps is safe to run again.",
    )
    wakes: list[str] = Field(
        [], description="The guarded workflows whose agent it is told to wake."
    )

    @property
    def can_compensate(self) -> bool:
        """Whether it can be asked to undo a task's steps."""
        return False

    def normalise(self, payload: Any) -> Any:
        """The envelope unchanged, or a ValueError if this source cannot take what is in it."""
        if problem := self.problem(payload["originalPayload"]):
            raise ValueError(problem)
        return payload

    def problem(self, original: Any) -> str:
        """Why it cannot take this payload back, if it cannot."""
        return ""

    def edit_problem(self, original: Any, edited: Any) -> str:
        """Why a person may not change the one payload into the other, if they may not."""
        return ""

    def lasting_problem(self, original: Any, reported: str) -> str:
        """Why no edit can make this payload whole, given the problem that was `reported`."""
        return ""

    def undo_problem(self, original: Any) -> str:
        """Why it cannot be asked to undo the task with this payload, if it cannot."""
        return ""

    def wake(self, workflow: str, call: Call) -> Receipt:
        """Tell the system that the run `call.run_id` waits for its agent."""
        raise NotImplementedError

    def connection_problem(self) -> str:
        """Why it cannot be reached now, where that can be learned without sending it anything."""
        return ""

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """The key under which the source received the replay."""
        return {"Replay key": call.reference}

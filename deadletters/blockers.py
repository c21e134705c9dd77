"""Why an action is not allowed, or not without a second operator: a code and its facts.

To add one, add its code here and its words in `deadletters.wording`. Codes are stored and appear
in the API, so one that is released is never renamed.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self


class Code(StrEnum):
    """The comments name each one's facts."""

    # The letter
    WRONG_STATUS = "wrong_status"  # status
    LETTER_CHANGED = "letter_changed"
    PLAN_CHANGED = "plan_changed"
    CLAIMED = "claimed"  # claimant
    REPORTED_AGAIN = "reported_again"  # letter

    # A replay or a compensation
    DOUBT = "doubt"
    EXPIRED = "expired"
    EMPTIED = "emptied"
    ERASED = "erased"
    NO_SOURCE = "no_source"
    UNFIT_PAYLOAD = "unfit_payload"  # problem
    NOT_WHOLE = "not_whole"  # problem
    NOT_EDITABLE = "not_editable"
    PARTLY_UNDONE = "partly_undone"  # step
    UNDONE_AT_SOURCE = "undone_at_source"
    NOTHING_TO_UNDO = "nothing_to_undo"
    CANNOT_BE_UNDONE = "cannot_be_undone"
    SOURCE_CANNOT_UNDO = "source_cannot_undo"
    WOULD_REPEAT = "would_repeat"  # steps
    DIVERGED = "diverged"
    RESULT_LOST = "result_lost"  # step
    STILL_INVALID = "still_invalid"  # step, problem
    NO_WORKFLOW = "no_workflow"  # workflow
    EDIT_MISFIT = "edit_misfit"  # step
    NOTHING_KNOWN_TO_UNDO = "nothing_known_to_undo"
    UNTRACED = "untraced"
    OUT_OF_ORDER = "out_of_order"  # letter
    POSSIBLE_COPY = "possible_copy"

    # A verdict
    NO_DOUBT = "no_doubt"
    NOT_DIVERGED = "not_diverged"
    MAY_STILL_SEND = "may_still_send"  # until
    COMPENSATION_BEGUN = "compensation_begun"

    # A verdict from a provider's list
    NOT_LISTED = "not_listed"
    LISTED_AS = "listed_as"  # listed
    LISTED_TWICE = "listed_twice"
    OTHER_PROVIDER = "other_provider"
    NO_KEY = "no_key"
    MAY_HAVE_HAPPENED = "may_have_happened"
    NEEDS_RESULT = "needs_result"
    ID_OF_ANOTHER = "id_of_another"

    # A rule
    DECIDED_BY_A_PERSON = "decided_by_a_person"
    LEAVES_EFFECTS = "leaves_effects"
    CAP_REACHED = "cap_reached"

    # A second operator must approve
    APPROVE_REPEAT = "approve_repeat"
    APPROVE_SENSITIVE = "approve_sensitive"  # tools
    APPROVE_MAY_REACH = "approve_may_reach"  # tools
    APPROVE_SIZE = "approve_size"  # limit


@dataclass(frozen=True)
class Blocker:
    """One reason why an action cannot be taken now."""

    code: Code
    facts: dict[str, Any] = field(default_factory=dict, hash=False)

    def as_json(self) -> dict[str, Any]:
        """As it is stored, and as the API gives it."""
        return {"code": self.code.value, "facts": self.facts}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `as_json`."""
        return cls(Code(stored["code"]), stored["facts"])

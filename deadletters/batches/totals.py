"""The consequences of a batch, added up over its plans."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from deadletters import wording
from deadletters.actions import Planned
from deadletters.blockers import Blocker
from deadletters.models import BatchAction
from deadletters.plans import Treatment, approval_needed
from deadletters.spending.estimates import Estimate


@dataclass
class Totals:
    """What a preview shows, and what `Batch.totals` stores."""

    letters: int = 0  # that it will act on
    calls: dict[str, int] = field(default_factory=dict)  # by tool, of the steps that are known
    asking: int = 0  # of those, the ones that will wait for a person's yes
    reused: int = 0
    repeats: int = 0
    open_ended: int = 0  # runs whose code may ask for further steps
    left_standing: dict[str, int] = field(default_factory=dict)  # by tool
    left_in_doubt: int = 0
    happened: int = 0  # steps in doubt, by their verdicts
    did_not_happen: int = 0
    going_on: int = 0  # runs, after those verdicts
    new_deadlines: int = 0  # runs that get one
    held: Counter[Blocker] = field(default_factory=Counter)  # the letters that it leaves alone
    sensitive: list[str] = field(default_factory=list)
    may_reach: list[str] = field(default_factory=list)  # sensitive tools, in further steps
    model_spend: dict[str, Any] | None = None  # see `spending.estimates.Estimate`

    def as_json(self) -> dict[str, Any]:
        """As it is stored."""
        held = [blocker.as_json() | {"count": count} for blocker, count in self.held.items()]
        return vars(self) | {"held": held}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `as_json`."""
        held: Counter[Blocker] = Counter()
        for entry in stored["held"]:  # an erasure may have made two alike
            held[Blocker.from_json(entry)] += entry["count"]
        fields: dict[str, Any] = stored | {"held": held}
        return cls(**fields)

    @property
    def estimate(self) -> Estimate | None:
        """What its replays will spend on models, if they have a model step."""
        return Estimate.from_json(self.model_spend) if self.model_spend else None

    @property
    def held_in_words(self) -> dict[str, int]:
        """How many are held back, by words that follow "held back". Codes may share words."""
        counts: Counter[str] = Counter()
        for blocker, count in self.held.items():
            counts[wording.held_back(blocker)] += count
        return dict(counts)

    @property
    def needs_approval(self) -> Blocker | None:
        """Why a second operator must agree, if one must."""
        return approval_needed(
            repeats=self.repeats,
            sensitive=self.sensitive,
            may_reach=self.may_reach,
            letters=self.letters,
        )

    def add(self, planned: Planned, held_by: Blocker | None) -> None:
        """Count one letter: its plan or, if it is held back, why."""
        if held_by:
            self.held[held_by] += 1
            return
        stopped, plan = planned
        self.letters += 1
        self.repeats += len(plan.repeats)
        self.asking += len(plan.will_ask)
        self.sensitive = sorted({*self.sensitive, *plan.sensitive})
        self.may_reach = sorted({*self.may_reach, *plan.may_reach})
        for line in plan.lines:
            if line.tool and not line.step.is_wait:
                _count(self.calls, line.tool)
            match line.treatment:
                case Treatment.REUSED | Treatment.KEPT if line.step.had_effect:
                    self.reused += 1
                case Treatment.STANDS:
                    _count(self.left_standing, line.step.tool)
                case Treatment.HAPPENED:
                    self.happened += 1
                case Treatment.DID_NOT_HAPPEN:
                    self.did_not_happen += 1
        if plan.goes_on:
            self.going_on += 1
        if (plan.action == BatchAction.REPLAY or plan.goes_on) and stopped.open_ended:
            self.open_ended += 1
        if plan.options.expires_at:
            self.new_deadlines += 1
        if plan.action == BatchAction.DISCARD:
            for step in stopped.standing:
                _count(self.left_standing, step.tool or step.step_id)
            if stopped.doubts:
                self.left_in_doubt += 1


def without_problems(stored: dict[str, Any], mark: str) -> dict[str, Any]:
    """Stored totals, with a mark in place of each blocker's words on a payload."""
    return stored | {"held": [without_problem(entry, mark) for entry in stored.get("held", [])]}


def without_problem(blocker: dict[str, Any], mark: str) -> dict[str, Any]:
    """A stored blocker, with a mark in place of what it says of a payload, which it may quote."""
    if "problem" not in blocker["facts"]:
        return blocker
    return blocker | {"facts": blocker["facts"] | {"problem": mark}}


def _count(counts: dict[str, int], name: str) -> None:
    counts[name] = counts.get(name, 0) + 1

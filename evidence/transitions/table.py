"""The allowed transitions of one kind of row, as data."""

from dataclasses import dataclass, field
from typing import Any


class IllegalTransition(Exception):
    """A bug in Nixie: the code asked for a move that the table does not have."""


@dataclass(frozen=True)
class Transition:
    """A move from any of the `sources` to the `target`."""

    sources: tuple[str, ...]
    target: str

    def apply(self, row: Any) -> None:
        """Set the row's status, in memory. A row that has it already keeps it."""
        if row.status != self.target and row.status not in self.sources:
            raise IllegalTransition(f"{row!r} cannot go from {row.status} to {self.target}.")
        row.status = self.target


@dataclass
class Table:
    """The status that a new row has, and every move from there."""

    initial: str
    transitions: list[Transition] = field(default_factory=list)

    def allow(self, *sources: str, to: str) -> Transition:
        """Add a transition to the table, and return it."""
        transition = Transition(sources, to)
        self.transitions.append(transition)
        return transition

    def edges(self) -> set[tuple[str, str]]:
        """Each pair of statuses between which a row may move."""
        return {
            (source, transition.target)
            for transition in self.transitions
            for source in transition.sources
        }

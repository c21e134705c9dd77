"""What pausing a provider and pausing a workflow share: one switch, and its record."""

from dataclasses import dataclass

from deadletters import audit, wording
from evidence import providers
from evidence.access import Actor
from evidence.errors import Conflict


@dataclass(frozen=True)
class Switch:
    """The pause of one provider or workflow. Work it inside a transaction."""

    noun: str  # "provider" or "workflow", as the audit log has it
    name: str
    row_name: str  # of the Provider row that holds the pause

    def pause(self, actor: Actor, reason: str) -> None:
        """Pause it on record, or say who has done so already."""
        if not providers.set_paused(self.row_name, True):
            raise self._lost_race("is already paused")
        audit.record(actor, f"{self.noun}.pause", target=self._target, reason=reason)

    def resume(self, actor: Actor, reason: str) -> None:
        """Resume it on record, or say who has done so already."""
        if not providers.set_paused(self.row_name, False):
            raise self._lost_race("is not paused")
        audit.record(actor, f"{self.noun}.resume", target=self._target, reason=reason)

    @property
    def _target(self) -> str:
        return f"{self.noun} {self.name}"

    def _lost_race(self, state: str) -> Conflict:
        deeds = {f"{self.noun}.pause": "paused it", f"{self.noun}.resume": "resumed it"}
        return Conflict(wording.with_last_entry(f"{self.name} {state}.", self._target, deeds))

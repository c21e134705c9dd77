"""What an incident is, how it is known again, and how its letters are counted."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from deadletters.models import Letter, LetterStatus


class Kind(StrEnum):
    """What an incident is about. The values are stored in alerts' keys, so they must not change."""

    PROVIDER = "provider"
    CAUSE = "cause"
    MORE_CAUSES = "more causes"
    COMPENSATIONS = "compensations"
    VERDICTS = "verdicts"
    BATCH = "batch"
    OLD_LETTERS = "old letters"
    QUEUE = "queue"
    WORKERS = "workers"
    SOME_WORKERS = "some workers"
    AGENT = "agent"
    APPROVALS = "approvals"
    SOURCE = "source"

    def key(self, name: int | str | None = None) -> str:
        """What ties an incident of this kind to its alert."""
        if name is None:
            return self.value
        return f"{self.value} {name}"

    def names_in(self, keys: set[str]) -> list[str]:
        """What those of the keys that are of this kind were made from."""
        prefix = self.key("")
        return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]


@dataclass(frozen=True, kw_only=True)
class Incident:
    """Something that needs a person, as it stands now."""

    key: str
    title: str  # the same for as long as it lasts: PagerDuty knows an incident by it
    text: str
    path: str
    runbooks: dict[str, str] = field(default_factory=dict)  # addresses, by what they are for
    newest: int = 0  # when this grows there is news
    patience: float = 0  # seconds that it must last before anyone is told
    quiet: bool = False  # nothing suffers from it now, but nothing shows that it has ended
    lapses: bool = False  # if it stays quiet, its alert is closed without that evidence


@dataclass(frozen=True, kw_only=True)
class Tally:
    """The numbers of some letters to review."""

    size: int = 0
    with_effects: int = 0
    in_doubt: int = 0
    newest: int = 0

    @staticmethod
    def columns() -> dict[str, Any]:
        """The aggregates that make one."""
        return {
            "size": Count("pk"),
            "with_effects": Count("pk", filter=Q(effects__gt=0)),
            "in_doubt": Count("pk", filter=Q(doubt=True)),
            "newest": Max("pk", default=0),
        }

    @property
    def words(self) -> str:
        """The numbers, as an alert gives them."""
        return (
            f"Letters to review: {self.size:,}. With effects: {self.with_effects:,}. "
            f"In doubt: {self.in_doubt:,}."
        )


def real_letters() -> QuerySet[Letter]:
    """The letters that are not of test runs."""
    return Letter.objects.filter(cause__test=False)


def to_review(letters: QuerySet[Letter]) -> QuerySet[Letter]:
    """Those that wait for a person."""
    return letters.filter(status=LetterStatus.PENDING_REVIEW)

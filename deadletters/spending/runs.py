"""What one run has spent, up to this moment."""

from collections import defaultdict
from dataclasses import dataclass, field

from django.db.models import Q

from deadletters.models import CallOutcome, ModelCall
from deadletters.spending import calls
from deadletters.spending.amounts import Spend, sums
from evidence.models import Run

_GROUP = ("model", "prompt_version", "outcome")


@dataclass
class RunSpend:
    """Every attempt counts, also those of steps that a replay has replaced."""

    total: Spend = field(default_factory=Spend)
    failed_calls: Spend = field(default_factory=Spend)
    by_prompt: dict[tuple[str, str], Spend] = field(default_factory=lambda: defaultdict(Spend))

    def add(self, spend: Spend, *, model: str, prompt_version: str, outcome: str) -> None:
        """Take in some calls that are alike."""
        self.total.add(spend)
        self.by_prompt[model, prompt_version].add(spend)
        if outcome != CallOutcome.ANSWERED:
            self.failed_calls.add(spend)

    @property
    def prompts(self) -> list[tuple[str, str, Spend]]:
        """Each model and prompt version with its spend, the dearest first."""
        rows = [(model, prompt, spend) for (model, prompt), spend in self.by_prompt.items()]
        return sorted(rows, key=lambda row: (-row[2].known_usd, row[0], row[1]))


def of(run: Run) -> RunSpend:
    """The calls that the scheduler has priced, and the newer ones at the present prices."""
    spent = RunSpend()
    fresh = [reading.priced() for reading in calls.read(calls.unpriced().filter(step__run=run))]
    for call in fresh:
        spent.add(Spend.of(call), **{name: getattr(call, name) for name in _GROUP})
    # The scheduler may have stored some of those since the first query.
    stored = ModelCall.objects.filter(~Q(pk__in=[call.pk for call in fresh]), run=run)
    for group in stored.values(*_GROUP).annotate(**sums()):
        spent.add(Spend.summed(group), **{name: group[name] for name in _GROUP})
    return spent

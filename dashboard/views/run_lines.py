"""Runs as pages name them: each with its status, and what it waits for."""

from collections import defaultdict
from dataclasses import dataclass

from dashboard.views import waits
from dashboard.views.waits import Wait
from deadletters import cancellations
from evidence.models import WAITING, Run, Step


@dataclass(frozen=True)
class Line:
    """One run in a list."""

    run: Run
    waits: list[Wait]

    @property
    def status(self) -> str:
        """As a person is told it."""
        if self.run.cancelling:
            return "cancelling"
        if self.waits:
            return WAITING
        return self.run.status

    @property
    def can_be_cancelled(self) -> bool:
        """Whether that is offered."""
        return not cancellations.obstacle(self.run)


def of(runs: list[Run]) -> list[Line]:
    """These runs as lines, in a fixed number of queries."""
    by_run = defaultdict(list)
    for wait in waits.of(Step.objects.filter(run__in=runs, waiting=True)).values():
        by_run[wait.step.run_id].append(wait)
    return [Line(run, by_run[run.pk]) for run in runs]

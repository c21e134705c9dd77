"""Runs as pages name them: each with its status, and what it waits for."""

from collections import defaultdict
from dataclasses import dataclass

from dashboard.views import waits
from dashboard.views.waits import Wait
from deadletters import cancellations
from deadletters.models import Letter, LetterStatus
from evidence.models import SAID_NO, WAITING, Run, RunStatus, Step


@dataclass(frozen=True)
class Line:
    """One run in a list."""

    run: Run
    waits: list[Wait]
    said_no: str  # "cancelled" or "declined", if that is why it is stopped now

    @property
    def status(self) -> str:
        """As a person is told it."""
        if self.run.cancelling:
            return "cancelling"
        if self.waits:
            return WAITING
        return self.said_no or self.run.status

    @property
    def can_be_cancelled(self) -> bool:
        """Whether that is offered."""
        return not cancellations.obstacle(self.run)


def of(runs: list[Run]) -> list[Line]:
    """These runs as lines, in a fixed number of queries."""
    by_run = defaultdict(list)
    for wait in waits.of(Step.objects.filter(run__in=runs, waiting=True)).values():
        by_run[wait.step.run_id].append(wait)
    dead = [run for run in runs if run.status == RunStatus.DEAD]
    letters = Letter.objects.filter(run__in=dead, status=LetterStatus.PENDING_REVIEW)
    said_no = dict(letters.filter(reason__in=SAID_NO).values_list("run", "reason"))
    return [Line(run, by_run[run.pk], said_no.get(run.pk, "")) for run in runs]

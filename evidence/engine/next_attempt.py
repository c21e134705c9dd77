"""Begins an attempt in a way that can be tried again, should the commit fail."""

from typing import Any

from evidence import bulk, calls
from evidence.models import Run, Step
from evidence.tools.base import Call, Tool
from evidence.transitions import attempts, steps


class NextAttempt:
    """An attempt on its way to the database. `step` stays as it is until that has committed."""

    def __init__(self, run: Run, step: Step, tool: Tool) -> None:
        self.run = run
        self.step = step
        self.tool = tool
        self.running = bulk.copy(step)
        steps.begin_call(self.running)
        self.call: Call | None = None  # set once the attempt is written

    def begin(self, **options: Any) -> int | None:
        """Write the attempt, and return the step's id if that was done."""
        # The call's clock starts first, so it runs out before the stored deadline does.
        call = calls.context(self.running, self.tool)
        seconds = self.tool.timeout + calls.GRACE
        self.running.pk = self.step.pk
        self.running.pk = attempts.begin(self.run, self.running, seconds=seconds, **options)
        if self.running.pk:
            self.call = call
        return self.running.pk

    def is_stored(self) -> bool:
        """Whether an earlier try wrote it."""
        return self.step.evidence.filter(number=self.running.attempts).exists()

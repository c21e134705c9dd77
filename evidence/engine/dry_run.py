"""Finds the runs that this code would stop, by running it over their stored steps alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from django.db import connection
from psycopg.errors import ReadOnlySqlTransaction

from evidence import refusals
from evidence.catalog import catalog
from evidence.engine.executor import Halt
from evidence.engine.workflows import WorkflowRun
from evidence.letters import Failure
from evidence.models import Run, Step, StopReason
from evidence.receipts import Rejected

_WOULD_WRITE = ReadOnlySqlTransaction.__name__
_OF_THE_CODE = (StopReason.WORKFLOW_CHANGED, StopReason.WORKFLOW_ERROR)


class _DryRun:
    """Stands in for an executor, and ends the run at the first call that it would make."""

    def __init__(self, run: Run, asked_anew: set[int]) -> None:
        self.run = run
        self.steps = list(run.steps.all())
        for step in self.steps:
            if step.pk in asked_anew:
                step.provisional = True
                step.refusal = None
        self.in_code = False
        self.failure: Failure | None = None

    def perform(self, step: Step, *, raise_refusal: bool = False) -> None:
        if step.refused and raise_refusal:
            raise refusals.as_exception(step)
        if step.pk and not step.refused:
            self.failure = _invalid(step)
        raise Halt

    def wait(self, step: Step) -> None:
        raise Halt

    def result_of(self, step: Step) -> Any:
        return step.result

    def stop(self, failure: Failure) -> NoReturn:
        # Neither a refusal from the past nor a barred write says anything against the code.
        if failure.reason in _OF_THE_CODE and _WOULD_WRITE not in failure.trace:
            self.failure = failure
        raise Halt

    def commit(self, change: Callable[[], object]) -> None:
        pass

    def note_progress(self) -> None:
        pass


def failure_of(run: Run, *, asked_anew: set[int]) -> Failure | None:
    """Why this code and configuration would stop the run before its next call, if they would.

    The code may ask for other calls in place of the step rows that are `asked_anew`.
    """
    if not run.coded:
        waiting = run.steps.unfinished().filter(declared=None, refusal=None, undoes=None)
        return next(filter(None, map(_invalid, waiting)), None)
    dry_run = _DryRun(run, asked_anew)
    with suppress(Halt):
        WorkflowRun(dry_run).execute()
    return dry_run.failure


@contextmanager
def nothing_written() -> Iterator[None]:
    """Inside, not even a workflow's own code can write through this connection."""
    with connection.cursor() as cursor:
        cursor.execute("SET default_transaction_read_only = on")
        try:
            yield
        finally:
            cursor.execute("RESET default_transaction_read_only")


def _invalid(step: Step) -> Failure | None:
    try:
        catalog().action(step.scope, step.tool, step.payload)
    except Rejected as error:
        return Failure(StopReason.INVALID_ACTION, error.receipt.code, str(error), step)
    return None

"""The rows that agents ask for at every step, found by prepared statements."""

from evidence import teams
from evidence.models import Attempt, Run, Step
from evidence.transitions.statements import columns_of, read
from evidence.values import storable_text

_RUN = f"SELECT {columns_of(Run, 'input')} FROM evidence_run WHERE run_id = %(run_id)s"
_LOCKED_RUN = f"{_RUN} FOR NO KEY UPDATE"
_CURRENT_STEP = f"""
    SELECT {columns_of(Step)} FROM evidence_step
    WHERE run_id = %(run)s AND step_id = %(step_id)s AND NOT superseded
"""
_STEPS = f"""
    SELECT {columns_of(Step, "payload")} FROM evidence_step
    WHERE run_id = %(run)s ORDER BY position, id
"""
_ATTEMPTS = f"""
    SELECT {columns_of(Attempt, "reply")} FROM evidence_attempt
    WHERE step_id = ANY(%(steps)s::bigint[]) ORDER BY number
"""


def run_named(run_id: str, *, lock: bool) -> Run | None:
    """The run with this id, without its input, if it is within reach."""
    sql = _LOCKED_RUN if lock else _RUN
    for run in read(Run, sql, without="input", run_id=storable_text(run_id)):
        if teams.has_run(workflow=run.workflow, source=run.source):
            return run
    return None


def current_step(run: Run, step_id: str) -> Step | None:
    """The row that stands for the run's step with this id."""
    for step in read(Step, _CURRENT_STEP, run=run.pk, step_id=step_id):
        step.run = run
        return step
    return None


def steps_of(run: Run) -> list[Step]:
    """All its rows in order, without their payloads."""
    return read(Step, _STEPS, without="payload", run=run.pk)


def attempts_of(*steps: Step) -> list[Attempt]:
    """The oldest first, without the providers' replies."""
    return read(Attempt, _ATTEMPTS, without="reply", steps=[step.pk for step in steps])

"""Stores new runs and steps by prepared statements, as agents ask for many of them."""

from pydantic_core import to_json

from evidence.models import RemovedRun, Run, Step
from evidence.transitions.statements import Columns, execute

_RUN = Columns.of(Run, without=["id", "due_at"])
_STEP = Columns.of(Step, without=["id", "run_id"])

# Both tables are asked for the id under one snapshot. ON CONFLICT alone would wait for a run that
# retention is just removing, and then start it a second time. The order is against deadlocks.
_STORE_RUNS = f"""
    WITH made AS (
        INSERT INTO evidence_run (due_at, {_RUN.names})
        SELECT coalesce(due_at, statement_timestamp()), {_RUN.values}
        FROM json_to_recordset(%(runs)s) AS sent(due_at timestamptz, hashed text, {_RUN.declared})
        WHERE (SELECT true FROM evidence_run WHERE run_id = sent.run_id) IS NULL
            AND (
                SELECT true FROM evidence_removedrun WHERE run_id IN (sent.run_id, hashed) LIMIT 1
            ) IS NULL
        ORDER BY run_id
        ON CONFLICT (run_id) DO NOTHING
        RETURNING id, run_id, due_at
    ), steps AS (
        INSERT INTO evidence_step (run_id, {_STEP.names})
        SELECT made.id, {_STEP.values}
        FROM json_to_recordset(%(steps)s) AS sent(of_run text, {_STEP.declared})
        JOIN made ON made.run_id = of_run
    )
    SELECT run_id, id, due_at FROM made
"""
_STORE_STEP = f"""
    INSERT INTO evidence_step (run_id, {_STEP.names})
    SELECT %(run)s, {_STEP.values} FROM json_to_record(%(step)s) AS sent({_STEP.declared})
    RETURNING id
"""


def store_runs(runs: list[Run], steps: list[Step]) -> None:
    """Give a `pk` to each run whose id was free, and leave the others as they are.

    A run without `due_at` is due at once. The steps get no `pk`."""
    run_rows = [
        _RUN.row(run) | {"due_at": run.due_at, "hashed": RemovedRun.concealed(run.run_id)}
        for run in runs
    ]
    step_rows = [_STEP.row(step) | {"of_run": step.run.run_id} for step in steps]
    by_id = {run.run_id: run for run in runs}
    made = execute(_STORE_RUNS, runs=_as_json(run_rows), steps=_as_json(step_rows))
    for run_id, pk, due_at in made:
        by_id[run_id].due_at = due_at
        _mark_stored(by_id[run_id], pk)


def store_step(step: Step) -> None:
    """As `step.save()`, for a new step of a locked run."""
    [(pk,)] = execute(_STORE_STEP, run=step.run_id, step=_as_json(_STEP.row(step)))
    _mark_stored(step, pk)


def _as_json(rows: object) -> str:
    return to_json(rows).decode()


def _mark_stored(row: Run | Step, pk: int) -> None:
    row.pk = pk
    row._state.adding = False
    row._state.db = "default"

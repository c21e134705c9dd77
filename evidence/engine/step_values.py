"""A run's payloads and results are in a worker's memory only while it needs them.

The small ones come with the claim. All of a run's together could be more than the worker has.
"""

from functools import partial

from evidence.database import persistently
from evidence.models import Step
from evidence.transitions.statements import execute

SMALL = 16_384  # bytes of JSON

_VALUES = ["payload", "result"]
_NAMES = [field.attname for field in Step._meta.fields]


def _is_large(name: str) -> str:
    """The stored size is at hand, but may be that of a compressed value."""
    return f"""
        CASE WHEN pg_column_size({name}) > {SMALL} THEN true
        ELSE octet_length({name}::text) > {SMALL} END
    """


def _column(name: str) -> str:
    if name in _VALUES:
        return f"CASE WHEN {_is_large(name)} THEN NULL ELSE {name} END"
    return name


_STEPS = f"""
    SELECT {", ".join(map(_column, _NAMES))}, {", ".join(map(_is_large, _VALUES))}
    FROM evidence_step
    WHERE run_id = ANY(%(runs)s::bigint[])
        AND (run_id = ANY(%(whole)s::bigint[]) OR NOT superseded AND status <> 'accepted')
    ORDER BY position, id
"""


def steps_of(run_ids: list[int], *, whole: list[int]) -> list[Step]:
    """The steps that claimed runs have left to do, and all the steps of the `whole` runs."""
    steps = []
    for *row, payload_is_large, result_is_large in execute(_STEPS, runs=run_ids, whole=whole):
        step = Step.from_db("default", _NAMES, row)
        if payload_is_large:
            del step.payload
        if result_is_large:
            del step.result
        steps.append(step)
    return steps


def load(step: Step, name: str) -> None:
    """Read the step's payload or its result, unless it is at hand."""
    if name not in vars(step):
        persistently(partial(step.refresh_from_db, fields=[name]))


def forget(step: Step) -> None:
    """Let go of the values of a step that is done with."""
    for name in _VALUES:
        vars(step).pop(name, None)

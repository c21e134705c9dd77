"""The engine's hot path: one prepared statement for each commit.

A run's `due_at` is also the end of its lease, so one claim finds new work, due retries and the
runs of dead workers. Every write first locks the run by its lease; no row means that the lease is
lost. A write can be sent twice, for when a commit's answer is lost, and with those of other runs.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import Any

import psycopg
from django.db import connection
from pydantic_core import to_json

from evidence.engine.group import Group
from evidence.fields import ExactJSONField
from evidence.models import Run, Step
from evidence.receipts import Receipt
from evidence.values import dumps

_RUN_FIELDS = [field.attname for field in Run._meta.fields]

_STEP_FIELDS = [field.attname for field in Step._meta.fields]
_OURS = "(%(workflows)s::text[] IS NULL OR workflow = ANY(%(workflows)s))"

_STEPS = f"""
    SELECT {", ".join(_STEP_FIELDS)} FROM evidence_step
    WHERE run_id = ANY(%(runs)s::bigint[])
        AND (run_id = ANY(%(whole)s::bigint[]) OR NOT superseded AND status <> 'accepted')
    ORDER BY position, id
"""

_CLAIM = f"""
    WITH due AS MATERIALIZED (
        SELECT id FROM evidence_run WHERE lane = %(lane)s AND due_at <= now() AND {_OURS}
        ORDER BY due_at LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE evidence_run SET
        lease = gen_random_uuid(), lane = '',
        crashes = least(crashes + (lease IS NOT NULL)::int, 100),
        due_at = now() + make_interval(secs => %(seconds)s)
    WHERE id = ANY(ARRAY(SELECT id FROM due))
    RETURNING {", ".join(_RUN_FIELDS)}
"""

_RENEW = """
    UPDATE evidence_run SET due_at = now() + make_interval(secs => %(seconds)s)
    WHERE id = ANY(ARRAY(
        SELECT id FROM evidence_run WHERE id = ANY(%(runs)s) AND lease = ANY(%(leases)s)
        FOR NO KEY UPDATE SKIP LOCKED
    ))
"""

_COLUMNS = {
    field.attname: "text" if isinstance(field, ExactJSONField) else field.cast_db_type(connection)
    for field in Step._meta.fields
}
_NEW = [name for name in _COLUMNS if name not in ("id", "result")]
_OUTCOME = [
    *("status", "doubt", "key_spent", "provider_message_id", "model", "prompt_version"),
    *("live_until", "look_up_at", "closed_at"),
]
_RECORDED = ["id", "run_id", "attempts", "provider", "undoes_id", *_OUTCOME]


def _held(step_columns: list[str], others: str, where: str = "true") -> str:
    """The rows that were sent, of those runs whose lease holds. JSON values travel as text."""
    columns = "".join(f"{name} {_COLUMNS[name]}, " for name in step_columns)
    return f"""held AS MATERIALIZED (
        SELECT sent.*, run.revision AS latest_revision, run.open FROM (
            SELECT * FROM json_to_recordset(%(rows)s) AS sent(lease uuid, {columns} {others})
            {{limit}}
        ) sent JOIN evidence_run run ON run.id = sent.run_id AND run.lease = sent.lease
        WHERE {where} FOR NO KEY UPDATE OF run {{skip}}
    )"""


_ADMITTED = """admitted OR NOT EXISTS (
    SELECT FROM evidence_provider WHERE name = provider AND (paused OR open_until IS NOT NULL)
)"""

_BEGIN = f"""
    WITH {_held(["id", *_NEW], "seconds float, admitted bool", _ADMITTED)}, made AS (
        INSERT INTO evidence_step ({", ".join(_NEW)})
        SELECT {", ".join(_NEW).replace("payload", "payload::json")} FROM held WHERE id IS NULL
        ON CONFLICT (idempotency_key) DO UPDATE SET status = 'running'
        RETURNING id, run_id
    ), stored AS (
        UPDATE evidence_step step SET
            status = 'running', attempts = held.attempts, tries = held.tries,
            payload = held.payload::json, provider = held.provider, effect = held.effect,
            first_called_at = held.first_called_at
        FROM held WHERE step.id = held.id
        RETURNING step.id, step.run_id
    ), begun AS (
        SELECT step.id, lease, attempts, tries, seconds
        FROM (TABLE made UNION ALL TABLE stored) step JOIN held USING (run_id)
    ), attempt AS (
        INSERT INTO evidence_attempt (step_id, number, retry, started_at, deadline)
        SELECT id, attempts, tries > 1, clock_timestamp(),
            clock_timestamp() + make_interval(secs => seconds)
        FROM begun
        ON CONFLICT (step_id, number) DO UPDATE SET deadline = excluded.deadline
    )
    SELECT lease, id FROM begun
"""

_RECEIPT = """result text, answered bool,
    outcome text, code text, message text, reply text, detail text, message_id text"""

_RECORD = f"""
    WITH {_held(_RECORDED, _RECEIPT)}, attempt AS (
        UPDATE evidence_attempt SET
            ended_at = clock_timestamp(), outcome = held.outcome, code = held.code,
            message = held.message, reply = held.reply, detail = held.detail::json,
            provider_message_id = message_id
        FROM held WHERE step_id = held.id AND number = attempts AND ended_at IS NULL
    ), recovered AS (
        UPDATE evidence_provider SET failures = 0, open_until = NULL, trial_until = NULL
        WHERE failures > 0 AND name IN (SELECT provider FROM held WHERE answered)
    ), progressed AS (
        UPDATE evidence_run run SET crashes = 0
        FROM held WHERE run.id = held.run_id AND crashes > 0 AND held.status = 'accepted'
    ), undone AS (
        UPDATE evidence_step step SET undone_at = held.closed_at
        FROM held WHERE step.id = held.undoes_id AND held.status = 'accepted'
    )
    UPDATE evidence_step step SET
        result = held.result::json, {", ".join(f"{name} = held.{name}" for name in _OUTCOME)}
    FROM held WHERE step.id = held.id
    RETURNING lease, step.id
"""

_RELEASED = """revision int, crashes int, waiting_since timestamptz,
    seconds float, latest timestamptz, lane text, done bool"""

# With nothing left to do (`done`), the run ends or idles, unless its agent has revised it since.
_RELEASE = f"""
    WITH {_held(["run_id"], _RELEASED)}, state AS (
        SELECT *, done AND revision <> latest_revision AS revised,
            done AND revision = latest_revision AND NOT open AS ended
        FROM held
    )
    UPDATE evidence_run run SET
        lease = NULL, lane = state.lane, crashes = state.crashes,
        status = CASE WHEN ended THEN 'succeeded' ELSE status END,
        ended_at = CASE WHEN ended THEN now() END,
        waiting_since = CASE WHEN revised THEN now() ELSE state.waiting_since END,
        due_at = CASE WHEN revised THEN now() WHEN NOT ended THEN
            least(now() + make_interval(secs => seconds), latest) END
    FROM state WHERE run.id = state.run_id
    RETURNING state.lease, run.id
"""

_NEXT_DUE = f"""
    SELECT extract(epoch FROM min(due_at) - now()) FROM evidence_run
    WHERE lane = '' AND due_at IS NOT NULL AND {_OURS}
"""

_HAS_LANES = "SELECT coalesce(max(lane), '') <> '' FROM evidence_run WHERE due_at IS NOT NULL"


def claim(*, lane: str, limit: int, seconds: float, workflows: list[str] | None) -> list[Run]:
    rows = _execute(_CLAIM, lane=lane, limit=limit, seconds=seconds, workflows=workflows)
    return [Run.from_db("default", _RUN_FIELDS, row) for row in rows]


def steps(runs: list[int], *, whole: list[int]) -> list[Step]:
    """Those left to do, and all the steps of the `whole` runs."""
    rows = _execute(_STEPS, runs=runs, whole=whole)
    return [Step.from_db("default", _STEP_FIELDS, row) for row in rows]


def renew(runs: Iterable[Run], seconds: float) -> None:
    held = {run.lease: run.pk for run in runs}
    _execute(_RENEW, runs=list(held.values()), leases=list(held), seconds=seconds)


def seconds_until_due(workflows: list[str] | None) -> float | None:
    seconds = _execute(_NEXT_DUE, workflows=workflows)[0][0]
    return None if seconds is None else float(seconds)


def has_lanes() -> bool:
    return _execute(_HAS_LANES)[0][0]


def begin(
    run: Run, step: Step, *, seconds: float, admitted: bool, group: Group | None = None
) -> int | None:
    """Commit an attempt, and the step if it is new, and return the step's id.

    None if the lease is lost or, unless `admitted`, the provider is paused or its breaker open.
    """
    row = {name: vars(step)[name] for name in _NEW}
    row |= {"id": step.pk, "payload": dumps(step.payload), "seconds": seconds, "admitted": admitted}
    return _write(_BEGIN, run, row, group)


def record(
    run: Run, step: Step, receipt: Receipt, *, answered: bool, group: Group | None = None
) -> int | None:
    """Close the attempt and store the step's new state. `answered` closes the breaker."""
    row = {name: vars(step)[name] for name in _RECORDED} | {
        "result": None if step.result is None else dumps(step.result),
        "outcome": receipt.outcome,
        "code": receipt.code,
        "message": receipt.message,
        "reply": receipt.reply,
        "detail": dumps(receipt.detail) if receipt.detail else None,
        "message_id": receipt.provider_message_id,
        "answered": answered,
    }
    return _write(_RECORD, run, row, group)


def release(
    run: Run,
    *,
    seconds: float,
    latest: datetime | None,
    lane: str = "",
    done: bool = False,
    group: Group | None = None,
) -> int | None:
    """Give up the lease. The run is due again in `seconds`, or at `latest` if that is sooner."""
    row = {
        "revision": run.revision,
        "crashes": run.crashes,
        "waiting_since": None if done else run.waiting_since,
        "seconds": seconds,
        "latest": latest,
        "lane": lane,
        "done": done,
    }
    return _write(_RELEASE, run, row, group)


def _write(statement: str, run: Run, row: dict[str, Any], group: Group | None) -> int | None:
    text = to_json(row | {"run_id": run.pk, "lease": run.lease}).decode()
    if group:
        return group.write(_form(statement, alone=False), run.lease, text)
    rows = _execute(_form(statement, alone=True), rows=f"[{text}]")
    return rows[0][1] if rows else None


@cache
def _form(statement: str, *, alone: bool) -> str:
    """Alone, a write waits for its run. The limit tells the planner that it has one row."""
    return statement.format(limit="LIMIT 1" if alone else "", skip="" if alone else "SKIP LOCKED")


def _execute(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    # Django's own cursors bind on the client and so cannot prepare.
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        cursor.execute(statement, parameters, prepare=True)
        return cursor.fetchall() if cursor.description else []

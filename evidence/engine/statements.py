"""The engine's hot path: one prepared statement for each commit.

A run's `due_at` is also the end of its lease, so one claim finds new work, due retries and the
runs of dead workers. Every write first locks the run by its lease; no row means that the lease is
lost. `begin` and `record` can be sent twice, for when a commit's answer is lost.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import psycopg
from django.db import connection

from evidence.models import Run, Step
from evidence.receipts import Receipt
from evidence.values import dumps

_RUN_FIELDS = [field.attname for field in Run._meta.fields]
_STEP_FIELDS = [field for field in Step._meta.fields if not field.primary_key]

_CLAIM = f"""
    WITH due AS MATERIALIZED (
        SELECT id FROM evidence_run WHERE lane = %(lane)s AND due_at <= now()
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

_HELD = "SELECT id FROM evidence_run WHERE id = %(run_id)s AND lease = %(lease)s"

_BEGIN = f"""
    WITH run AS (
        {_HELD} AND (%(admitted)s OR NOT EXISTS (
            SELECT FROM evidence_provider
            WHERE name = %(provider)s::text AND (paused OR open_until IS NOT NULL)
        )) FOR NO KEY UPDATE
    ), step AS ({{step}} RETURNING id)
    INSERT INTO evidence_attempt (step_id, number, retry, started_at, deadline)
    SELECT id, %(attempts)s, %(tries)s > 1, clock_timestamp(),
        clock_timestamp() + make_interval(secs => %(seconds)s)
    FROM step
    ON CONFLICT (step_id, number) DO UPDATE SET deadline = excluded.deadline
    RETURNING step_id
"""

_BEGIN_NEW = _BEGIN.format(
    step=f"""
    INSERT INTO evidence_step ({", ".join(field.attname for field in _STEP_FIELDS)})
    SELECT {", ".join(f"%({field.attname})s" for field in _STEP_FIELDS)} FROM run
    ON CONFLICT (idempotency_key) DO UPDATE SET status = 'running'
    """
)

_BEGIN_STORED = _BEGIN.format(
    step="""
    UPDATE evidence_step SET
        status = 'running', attempts = %(attempts)s, tries = %(tries)s, payload = %(payload)s,
        provider = %(provider)s, effect = %(effect)s, first_called_at = %(first_called_at)s
    WHERE id = %(id)s AND EXISTS (SELECT FROM run)
    """
)

_RECORD = f"""
    WITH run AS ({_HELD} FOR NO KEY UPDATE), attempt AS (
        UPDATE evidence_attempt SET
            ended_at = clock_timestamp(), outcome = %(outcome)s, code = %(code)s,
            message = %(message)s, reply = %(reply)s, detail = %(detail)s,
            provider_message_id = %(message_id)s
        WHERE step_id = %(id)s AND number = %(attempts)s AND ended_at IS NULL
            AND EXISTS (SELECT FROM run)
    ), recovered AS (
        UPDATE evidence_provider SET failures = 0, open_until = NULL, trial_until = NULL
        WHERE name = %(provider)s AND failures > 0 AND %(answered)s AND EXISTS (SELECT FROM run)
    ), progressed AS (
        UPDATE evidence_run SET crashes = 0
        WHERE id = (SELECT id FROM run) AND crashes > 0 AND %(status)s = 'accepted'
    ), undone AS (
        UPDATE evidence_step SET undone_at = %(closed_at)s
        WHERE id = %(undoes_id)s AND %(status)s = 'accepted' AND EXISTS (SELECT FROM run)
    )
    UPDATE evidence_step SET
        status = %(status)s, doubt = %(doubt)s, key_spent = %(key_spent)s, result = %(result)s,
        provider_message_id = %(provider_message_id)s,
        model = %(model)s, prompt_version = %(prompt_version)s,
        live_until = %(live_until)s, look_up_at = %(look_up_at)s, closed_at = %(closed_at)s
    WHERE id = %(id)s AND EXISTS (SELECT FROM run)
    RETURNING id
"""

# With nothing left to do (`done`), the run ends or idles, unless its agent has revised it since.
_RELEASE = """
    WITH state AS (
        SELECT id, %(done)s AND revision <> %(revision)s AS revised,
            %(done)s AND revision = %(revision)s AND NOT open AS ended
        FROM evidence_run WHERE id = %(run_id)s AND lease = %(lease)s FOR NO KEY UPDATE
    )
    UPDATE evidence_run SET
        lease = NULL, lane = %(lane)s, crashes = %(crashes)s,
        status = CASE WHEN ended THEN 'succeeded' ELSE status END,
        ended_at = CASE WHEN ended THEN now() END,
        waiting_since = CASE WHEN revised THEN now() ELSE %(waiting_since)s END,
        due_at = CASE WHEN revised THEN now() WHEN NOT ended THEN
            least(now() + make_interval(secs => %(seconds)s), %(latest)s) END
    FROM state WHERE evidence_run.id = state.id
"""

_NEXT_DUE = """
    SELECT extract(epoch FROM min(due_at) - now()) FROM evidence_run
    WHERE lane = '' AND due_at IS NOT NULL
"""

_HAS_LANES = "SELECT coalesce(max(lane), '') <> '' FROM evidence_run WHERE due_at IS NOT NULL"


def claim(*, lane: str, limit: int, seconds: float) -> list[Run]:
    rows = _execute(_CLAIM, lane=lane, limit=limit, seconds=seconds)
    return [Run.from_db("default", _RUN_FIELDS, row) for row in rows]


def renew(runs: Iterable[Run], seconds: float) -> None:
    held = {run.lease: run.pk for run in runs}
    _execute(_RENEW, runs=list(held.values()), leases=list(held), seconds=seconds)


def seconds_until_due() -> float | None:
    seconds = _execute(_NEXT_DUE)[0][0]
    return None if seconds is None else float(seconds)


def has_lanes() -> bool:
    return _execute(_HAS_LANES)[0][0]


def begin(run: Run, step: Step, *, seconds: float, admitted: bool) -> int | None:
    """Commit an attempt, and the step if it is new, and return the step's id.

    None if the lease is lost or, unless `admitted`, the provider is paused or its breaker open.
    """
    rows = _execute(
        _BEGIN_STORED if step.pk else _BEGIN_NEW,
        **_columns(step, payload=dumps(step.payload), result=None),
        lease=run.lease,
        seconds=seconds,
        admitted=admitted,
    )
    return rows[0][0] if rows else None


def record(run: Run, step: Step, receipt: Receipt, *, answered: bool) -> bool:
    """Close the attempt and store the step's new state. `answered` closes the breaker."""
    rows = _execute(
        _RECORD,
        **_columns(step, payload=None, result=None if step.result is None else dumps(step.result)),
        lease=run.lease,
        outcome=str(receipt.outcome),
        code=receipt.code,
        message=receipt.message,
        reply=receipt.reply,
        detail=dumps(receipt.detail) if receipt.detail else None,
        message_id=receipt.provider_message_id,
        answered=answered,
    )
    return bool(rows)


def release(
    run: Run, *, seconds: float, latest: datetime | None, lane: str = "", done: bool = False
) -> None:
    """Give up the lease. The run is due again in `seconds`, or at `latest` if that is sooner."""
    _execute(
        _RELEASE,
        run_id=run.pk,
        lease=run.lease,
        revision=run.revision,
        crashes=run.crashes,
        waiting_since=None if done else run.waiting_since,
        seconds=float(seconds),
        latest=latest,
        lane=lane,
        done=done,
    )


def _columns(step: Step, **encoded: str | None) -> dict[str, Any]:
    columns = {field.attname: getattr(step, field.attname) for field in _STEP_FIELDS}
    return columns | encoded | {"id": step.pk, "status": str(step.status)}


def _execute(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    # Django's own cursors bind on the client and so cannot prepare.
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        cursor.execute(statement, parameters, prepare=True)
        return cursor.fetchall() if cursor.description else []

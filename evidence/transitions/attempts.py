"""An attempt is begun just before a call, and ends with its receipt.

Whoever holds the run's lease may do both, wherever the call is made, and for any number of the
run's steps at once.
"""

from uuid import UUID

from django.utils import timezone

from evidence.models import Attempt, Run, Step
from evidence.receipts import MAX_RETRY_AFTER, Outcome, Receipt
from evidence.signals import RUN_NEWS
from evidence.transitions import steps
from evidence.transitions.statements import Columns, Statement, Writer, row_for, write_alone
from evidence.values import dumps

_KNOWN_LATER = [
    "id",
    "result",
    "unmet",
    "refusal",
    "result_lost",
    "look_up_wanted",
    "waiting",
    "wake_at",
    "kept",
]
# What a new step brings, apart from its run and its JSON.
_NEW_STEP = [
    field.attname
    for field in Step._meta.fields
    if field.attname not in ("run_id", "payload", "declared", *_KNOWN_LATER)
]
# What a receipt changes in a step, apart from its result.
_OUTCOME = [
    "status",
    "doubt",
    "key_spent",
    "provider_message_id",
    "model",
    "prompt_version",
    "live_until",
    "look_up_at",
    "closed_at",
]
_RECORDED = ["id", "attempts", "provider", *_OUTCOME]

_BEGIN = Statement(
    columns=Columns(Step, ["id", "payload", "declared", *_NEW_STEP]).types
    | {"seconds": "float", "admitted": "bool", "agents_ticket": "uuid"},
    where="""
        run.stopping IS NULL AND (admitted OR NOT EXISTS (
            SELECT FROM evidence_provider
            WHERE name IN (provider, 'workflow ' || run.workflow)
                AND (paused OR open_until IS NOT NULL)
        ))
    """,
    body=f"""
        made AS (
            INSERT INTO evidence_step (run_id, payload, declared, {", ".join(_NEW_STEP)})
            SELECT run_id, payload::json, declared::json, {", ".join(_NEW_STEP)}
            FROM leased WHERE id IS NULL
            ON CONFLICT (idempotency_key) DO UPDATE SET status = excluded.status
            RETURNING id, idempotency_key
        ), stored AS (
            UPDATE evidence_step step SET
                status = leased.status, attempts = leased.attempts, tries = leased.tries,
                payload = leased.payload::json, provider = leased.provider, effect = leased.effect,
                first_called_at = leased.first_called_at, declared = leased.declared::json
            FROM leased WHERE step.id = leased.id
            RETURNING step.id, step.idempotency_key
        ), begun AS (
            SELECT step.id, ticket, attempts, tries, seconds, agents_ticket
            FROM (TABLE made UNION ALL TABLE stored) step JOIN leased USING (idempotency_key)
        ), attempt AS (
            INSERT INTO evidence_attempt (step_id, number, retry, started_at, deadline, ticket)
            SELECT id, attempts, tries > 1, clock_timestamp(),
                clock_timestamp() + make_interval(secs => seconds), agents_ticket
            FROM begun
            ON CONFLICT (step_id, number) DO UPDATE SET deadline = excluded.deadline
        )
        SELECT ticket, id FROM begun
    """,
)

_RECORD = Statement(
    columns=Columns(Step, ["result", *_RECORDED]).types
    | dict.fromkeys(["outcome", "code", "message", "reply", "detail", "message_id"], "text")
    | {"answered": "bool", "guarded": "bool"},
    body=f"""
        attempt AS (
            UPDATE evidence_attempt SET
                ended_at = clock_timestamp(), outcome = leased.outcome, code = leased.code,
                message = leased.message, reply = leased.reply, detail = leased.detail::json,
                provider_message_id = message_id
            FROM leased WHERE step_id = leased.id AND number = attempts AND ended_at IS NULL
        ), recovered AS (
            UPDATE evidence_provider SET failures = 0, open_until = NULL, trial_until = NULL
            WHERE failures > 0 AND name IN (SELECT provider FROM leased WHERE answered)
        ), progressed AS (
            UPDATE evidence_run run SET crashes = 0, lapses = 0
            FROM leased
            WHERE run.id = leased.run_id AND crashes + lapses > 0 AND leased.status = 'accepted'
        )
        UPDATE evidence_step step SET
            result = leased.result::json,
            {", ".join(f"{name} = leased.{name}" for name in _OUTCOME)}
        FROM leased WHERE step.id = leased.id
        RETURNING ticket, step.id,
            -- An open run's agent may be waiting for a worker's receipt.
            CASE WHEN open AND NOT guarded THEN pg_notify('{RUN_NEWS}', name) END
    """,
)


def begin(
    run: Run,
    step: Step,
    *,
    seconds: float,
    admitted: bool = False,
    ticket: UUID | None = None,
    writer: Writer = write_alone,
) -> int | None:
    """Commit the attempt that `steps.begin_call` has counted, and the step if it is new.

    The call may go out for `seconds` from now. Returns the step's id; or None if the lease is lost,
    the run is stopping or, unless the call is `admitted`, its workflow or its provider is paused,
    or its provider has an open breaker.
    """
    fields = {name: getattr(step, name) for name in _NEW_STEP}
    fields |= {
        "id": step.pk,
        "payload": dumps(step.payload),
        "seconds": seconds,
        "admitted": admitted,
    }
    if step.guarded:
        fields |= {"declared": dumps(step.declared), "agents_ticket": ticket}
    return writer(_BEGIN, row_for(run, fields, by_agent=step.guarded))


def record_receipt(
    run: Run, step: Step, receipt: Receipt, *, writer: Writer = write_alone
) -> int | None:
    """End the step's attempt, and store the state that the receipt has put the step in.

    Returns the step's id, or None if the lease is lost. The receipt of an undo needs a transaction.
    """
    fields = {name: getattr(step, name) for name in _RECORDED}
    fields |= {
        "outcome": receipt.outcome,
        "code": receipt.code,
        "message": receipt.message,
        "reply": receipt.reply,
        "message_id": receipt.provider_message_id,
        "answered": not shows_outage(receipt),  # which closes the provider's breaker
        "guarded": step.guarded,
    }
    if step.result is not None:
        fields["result"] = dumps(step.result)
    detail = dict(receipt.detail)
    if receipt.retry_after and receipt.retry_after > 0:
        detail["retry_after"] = min(receipt.retry_after, MAX_RETRY_AFTER)
    if detail:
        fields["detail"] = dumps(detail)
    step_id = writer(_RECORD, row_for(run, fields, by_agent=step.guarded))
    if step_id:
        steps.mark_undone(step)
    return step_id


def shows_outage(receipt: Receipt) -> bool:
    """Whether the provider failed to answer properly. A refusal or a bad output is an answer."""
    return receipt.outcome in (Outcome.RETRYABLE, Outcome.UNKNOWN) and not receipt.bad_output


def end_overtaken(run: Run, message: str) -> None:
    """End the run's open attempts as unknown: other news came before their receipts."""
    still_open = Attempt.objects.filter(step__run=run, ended_at=None)
    still_open.update(ended_at=timezone.now(), outcome=Outcome.UNKNOWN, message=message)

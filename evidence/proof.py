"""Evidence that comes after an attempt has ended, and what it does to doubt.

A late result, a webhook or a look-up that shows acceptance is proof. A miss proves nothing.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import connection
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from evidence import signals
from evidence.catalog import catalog
from evidence.engine import calls
from evidence.engine.database import brief_transaction, persistently
from evidence.masking import safe_text
from evidence.models import (
    IN_PROGRESS,
    Attempt,
    Event,
    EventKind,
    Run,
    RunStatus,
    Step,
    StepStatus,
    StopReason,
)
from evidence.receipts import Outcome, Receipt
from evidence.runs import Failure, resume_run, stop_run
from evidence.steps import conclude
from evidence.values import storable_text

NOT_APPLIED = (Outcome.RETRYABLE, Outcome.REJECTED)
LOOK_UP_FOR = timedelta(days=7)
UNMATCHED_FOR = timedelta(hours=1)  # how long a webhook waits for the receipt that names it


def settle(step: Step, event: Event) -> None:
    """End a step's doubt as `event` says. Needs the run's lock."""
    if event.outcome == Outcome.ACCEPTED:
        conclude(step, StepStatus.ACCEPTED)
        step.result, step.provider_message_id = event.result, event.provider_message_id
        Step.objects.filter(pk=step.undoes_id or 0).update(undone_at=step.closed_at)
    else:
        conclude(step, StepStatus.REJECTED)
    step.save()


def late_result(step: Step, attempt: int, receipt: Receipt) -> None:
    """A receipt from a worker that had lost its lease, or from a call past its time limit."""
    ended = step.evidence.filter(number=attempt, outcome=receipt.outcome, code=receipt.code)
    if ended.exists():  # only the commit's answer was lost
        return
    # A timeout must not take the place of the real result, which may still follow it.
    name = "" if receipt.outcome == Outcome.UNKNOWN else _attempt_id(step, attempt)
    _add(step, _event(step, EventKind.LATE_RESULT, receipt, name))


def back_in_doubt(step: Step) -> Failure:
    message = "New evidence shows that this step did happen, so the run went no further."
    return Failure(StopReason.UNKNOWN_OUTCOME, "verdict_contradicted", message, step)


def delivery(
    *,
    provider: str,
    kind: EventKind,
    external_id: str,
    reference: str = "",
    provider_message_id: str = "",
    message: str = "",
    at: datetime | None = None,
    result: Any = None,
) -> None:
    """Record a provider's webhook, which may come twice, out of order or before our receipt.

    It finds its step by `reference`, where our metadata came back, or else by the provider's id.
    Even a bounce proves that the provider took the message; `result` is then the step's result.
    """
    event = Event(
        kind=kind,
        source=provider,
        external_id=storable_text(external_id, 256),
        at=at or timezone.now(),
        outcome=Outcome.ACCEPTED,
        message=safe_text(message, 2000),
        provider_message_id=storable_text(provider_message_id, 256),
        result=result,
    )
    if step := referred_to(reference, provider=provider) or _sent_as(event):
        _add(step, event)
    elif event.provider_message_id:
        Event.objects.bulk_create([event], ignore_conflicts=True)


def ask_provider(step: Step, *, keep_miss: bool = False) -> Receipt:
    """Look the step up now. Call it outside any transaction."""
    receipt = calls.look_up(catalog().tools[step.tool], step)
    if receipt.outcome == Outcome.ACCEPTED:
        _add(step, _event(step, EventKind.LOOKUP, receipt))
    elif keep_miss:
        miss = Receipt(Outcome.UNKNOWN, message=receipt.message)
        _add(step, _event(step, EventKind.LOOKUP, miss))
    return receipt


def can_ask(step: Step) -> bool:
    tool = catalog().tools.get(step.tool)
    return step.status == StepStatus.UNKNOWN and tool is not None and tool.can_look_up


def has_work() -> bool:
    return _unmatched().exists() or _due_doubts().exists()


def sweep() -> None:
    """Match early webhooks to their steps, and look into the doubts that are due."""
    for event in _unmatched():
        if step := _sent_as(event):
            Event.objects.filter(pk=event.pk).update(step=step)
    while steps := _claim_doubts():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(_look_into, steps))


def _unmatched() -> QuerySet[Event]:
    return Event.objects.filter(step=None, at__gt=timezone.now() - UNMATCHED_FOR)


def _due_doubts() -> QuerySet[Step]:
    return Step.objects.filter(status=StepStatus.UNKNOWN, look_up_at__lte=timezone.now())


@brief_transaction()
def _claim_doubts() -> list[Step]:
    now = timezone.now()
    due = _due_doubts().order_by("look_up_at")
    attempts = Attempt.objects.filter(step=OuterRef("pk")).order_by("-number")
    timed = due.annotate(called_at=Subquery(attempts.values("started_at")[:1]))
    steps = timed.select_for_update(skip_locked=True, no_key=True).prefetch_related("run")[:64]
    for step in steps:
        age = now - (step.called_at or now)
        pause = min(max(age / 2, timedelta(seconds=2)), timedelta(hours=1))
        step.look_up_at = now + pause if can_ask(step) and age < LOOK_UP_FOR else None
    Step.objects.bulk_update(steps, ["look_up_at"])
    return list(steps)


def _look_into(step: Step) -> None:
    try:
        persistently(partial(_weigh_again, step))
        if can_ask(step):
            ask_provider(step)
    finally:
        connection.close()


def _weigh_again(step: Step) -> None:
    """Proof may have come while the attempt was still open."""
    if step.events.exists():
        with _locked(step):
            _weigh(step)


@contextmanager
def _locked(step: Step) -> Iterator[None]:
    with brief_transaction():
        run = Run.objects.select_for_update(no_key=True).get(pk=step.run_id)
        step.refresh_from_db()
        step.run = run
        yield


def _add(step: Step, event: Event) -> None:
    step = Step.objects.get(pk=step.pk)  # the caller's copy may belong to a flight
    with _locked(step):
        again = Event.objects.filter(source=event.source, external_id=event.external_id)
        if event.external_id and again.exists():
            return
        event.step = step
        event.needs_review = _contradicts_verdict(step, event)
        event.save()
        if event.needs_review:
            _reopen(step, event)
        else:
            _weigh(step)


def _weigh(step: Step) -> None:
    """Settle an unknown step if its events prove something and no person has to judge them."""
    events = list(step.events.order_by("pk"))
    if step.status != StepStatus.UNKNOWN or any(event.needs_review for event in events):
        return
    proof = next((e for e in events if e.outcome == Outcome.ACCEPTED and not _is_verdict(e)), None)
    if proof is None:
        unsent = {e.external_id: e for e in events if e.outcome in NOT_APPLIED and e.external_id}
        doubtful = step.evidence.filter(outcome=Outcome.UNKNOWN).values_list("number", flat=True)
        found = [unsent.get(_attempt_id(step, number)) for number in doubtful]
        proof = found[-1] if found and all(found) else None
    if proof:
        settle(step, proof)
        resume = step.status == StepStatus.ACCEPTED and _fits_schema(step)
        signals.evidence_arrived.send(Run, run=step.run, event=proof, resume=resume)


def _contradicts_verdict(step: Step, event: Event) -> bool:
    verdict = step.events.filter(kind=EventKind.VERDICT).order_by("pk").last()
    if verdict is None or step.events.filter(needs_review=True).exists():
        return False
    if verdict.outcome == Outcome.ACCEPTED:
        sole = step.evidence.filter(outcome=Outcome.UNKNOWN).count() == 1
        return sole and event.outcome in NOT_APPLIED
    if event.outcome != Outcome.ACCEPTED:
        return False
    # After a resend under the same key, evidence may be about the new call instead.
    resent = step.evidence.filter(started_at__gt=verdict.at).exclude(outcome__in=NOT_APPLIED)
    if event.kind == EventKind.LATE_RESULT:
        return event.external_id not in {_attempt_id(step, call.number) for call in resent}
    ids = {event.provider_message_id, step.provider_message_id}
    return not resent.exists() or (len(ids) == 2 and all(ids))


def _reopen(step: Step, event: Event) -> None:
    """Put a step that a person called "not applied" back in doubt, if no resend has gone out."""
    run = step.run
    rows = run.steps.filter(step_id=step.step_id, generation__gte=step.generation)
    gone = rows.filter(Q(status__in=[StepStatus.RUNNING, StepStatus.ACCEPTED]) | Q(doubt=True))
    if run.status not in (RunStatus.SUCCEEDED, RunStatus.COMPENSATED) and not gone.exists():
        rows.update(superseded=True)
        step.superseded = step.provisional = False
        conclude(step, StepStatus.UNKNOWN)
        step.save()
        if run.steps.filter(status=StepStatus.RUNNING).exists():
            # Take the lease away. The next holder closes that other attempt, then stops the run.
            resume_run(run, status=RunStatus(run.status))
        elif run.status in IN_PROGRESS:
            stop_run(run, back_in_doubt(step))
    signals.evidence_arrived.send(Run, run=run, event=event, resume=False)


def _fits_schema(step: Step) -> bool:
    tool = catalog().tools.get(step.tool)
    receipt = Receipt(Outcome.ACCEPTED, result=step.result)
    return tool is not None and not calls.storable(tool, None, receipt).bad_output


def _is_verdict(event: Event) -> bool:
    return event.kind == EventKind.VERDICT


def referred_to(reference: str, **narrowed: str) -> Step | None:
    run = re.match(r"[0-9]{1,18}(?=-)", reference)
    steps = Step.objects.filter(run=int(run[0]) if run else 0, **narrowed)
    named = steps.select_related("run").only("idempotency_key", "run__created_at")
    return next((step for step in named if step.reference == reference), None)


def _sent_as(event: Event) -> Step | None:
    sent = Step.objects.exclude(provider_message_id="").filter(provider=event.source)
    return sent.filter(provider_message_id=event.provider_message_id).first()


def _attempt_id(step: Step, number: int) -> str:
    return f"attempt {step.pk}.{number}"


def _event(step: Step, kind: EventKind, receipt: Receipt, external_id: str = "") -> Event:
    return Event(
        kind=kind,
        source=step.provider,
        external_id=external_id,
        outcome=receipt.outcome,
        message=receipt.message or receipt.reply[:2000],
        provider_message_id=receipt.provider_message_id,
        result=receipt.result,
    )

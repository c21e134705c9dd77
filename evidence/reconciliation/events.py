"""Stores a step's events, and weighs them: they may end its doubt, or bring it back."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db.models import Q

from evidence import calls, letters
from evidence.catalog import catalog
from evidence.database import brief_transaction
from evidence.letters import VERDICT_CONTRADICTED, Failure
from evidence.models import (
    IN_PROGRESS,
    Event,
    EventKind,
    Run,
    Step,
    StepStatus,
    StopReason,
)
from evidence.receipts import Outcome, Receipt
from evidence.transitions import runs, steps

NOT_APPLIED = (Outcome.RETRYABLE, Outcome.REJECTED)


def add(step: Step, event: Event) -> None:
    """Store an event, once however often it comes, and act on what it shows."""
    step = Step.objects.get(pk=step.pk)  # the caller's copy may belong to an executor
    with _locked(step):
        same_event = Event.objects.filter(source=event.source, external_id=event.external_id)
        if event.external_id and same_event.exists():
            return
        event.step = step
        event.needs_review = _contradicts_verdict(step, event)
        event.save()
        if event.needs_review:
            _reopen(step)
            letters.writer().evidence_arrived(step.run, event, may_resume=False)
        else:
            _weigh(step)


def weigh_again(step: Step) -> None:
    """Proof may have come while the attempt was still open."""
    if step.events.exists():
        with _locked(step):
            _weigh(step)


def settle(step: Step, event: Event) -> None:
    """End a step's doubt as `event` says. Needs the run's lock."""
    if event.outcome == Outcome.ACCEPTED:
        steps.accept(step)
        step.result = event.result
        step.provider_message_id = event.provider_message_id
    else:
        steps.reject(step)
        if event.kind == EventKind.FAILED:  # under this key, the provider would only say "sent"
            step.key_spent = True
    step.save()
    steps.mark_undone(step)


def back_in_doubt(step: Step) -> Failure:
    """Why a run stops when evidence contradicts a verdict."""
    message = "New evidence shows that this step did happen, so the run went no further."
    return Failure(StopReason.UNKNOWN_OUTCOME, VERDICT_CONTRADICTED, message, step)


def of_receipt(step: Step, kind: EventKind, receipt: Receipt, external_id: str = "") -> Event:
    """An unsaved event that says what a receipt says."""
    return Event(
        kind=kind,
        source=step.provider,
        external_id=external_id,
        outcome=receipt.outcome,
        message=receipt.message or receipt.reply[:2000],
        provider_message_id=receipt.provider_message_id,
        result=receipt.result,
    )


def attempt_id(step: Step, number: int) -> str:
    """The `external_id` of the event that says how one attempt really ended."""
    return f"attempt {step.pk}.{number}"


@contextmanager
def _locked(step: Step) -> Iterator[None]:
    with brief_transaction():
        run = Run.objects.select_for_update(no_key=True).get(pk=step.run_id)
        step.refresh_from_db()
        step.run = run
        yield


def _weigh(step: Step) -> None:
    """Settle an unknown step if its events prove something and no person has to judge them."""
    events = list(step.events.order_by("pk"))
    if step.status != StepStatus.UNKNOWN or any(event.needs_review for event in events):
        return
    proof = _proof_that_it_happened(events) or _proof_that_it_did_not(step, events)
    if proof:
        settle(step, proof)
        may_resume = step.accepted and _fits_schema(step)
        letters.writer().evidence_arrived(step.run, proof, may_resume=may_resume)


def _proof_that_it_happened(events: list[Event]) -> Event | None:
    no_proof = [EventKind.VERDICT]
    if any(event.kind == EventKind.FAILED for event in events):
        no_proof.append(EventKind.SENT)  # it was taken, but may have got no further
    for event in events:
        if event.outcome == Outcome.ACCEPTED and event.kind not in no_proof:
            return event
    return None


def _proof_that_it_did_not(step: Step, events: list[Event]) -> Event | None:
    """Every attempt in doubt needs a late result that says so, unless one event covers them."""
    for event in events:
        if event.kind == EventKind.FAILED and _denies_every_call(step, event):
            return event
    refusals = {event.external_id: event for event in events if event.outcome in NOT_APPLIED}
    proof = None
    for number in step.evidence.filter(outcome=Outcome.UNKNOWN).values_list("number", flat=True):
        proof = refusals.get(attempt_id(step, number))
        if proof is None:
            return None
    return proof


def _denies_every_call(step: Step, event: Event) -> bool:
    """Calls under a key that the provider honours are one mail, which fails as one."""
    if event.outcome not in NOT_APPLIED:
        return False
    if event.kind == EventKind.FAILED and step.effect == "idempotent":
        return True
    return step.evidence.filter(outcome=Outcome.UNKNOWN).count() == 1


def _fits_schema(step: Step) -> bool:
    tool = catalog().tool_of(step)
    if tool is None:
        return False
    receipt = Receipt(Outcome.ACCEPTED, result=step.result)
    return not calls.storable(tool, None, receipt).bad_output


def _contradicts_verdict(step: Step, event: Event) -> bool:
    verdict = step.events.filter(kind=EventKind.VERDICT).order_by("pk").last()
    if verdict is None or step.events.filter(needs_review=True).exists():
        return False
    if verdict.outcome == Outcome.ACCEPTED:
        return _denies_every_call(step, event)
    return event.outcome == Outcome.ACCEPTED and _predates(verdict, step, event)


def _predates(verdict: Event, step: Step, event: Event) -> bool:
    """Whether the event is about a call before the verdict, and not about a resend since."""
    resends = step.evidence.filter(started_at__gt=verdict.at).exclude(outcome__in=NOT_APPLIED)
    if event.kind == EventKind.LATE_RESULT:
        return event.external_id not in {attempt_id(step, resend.number) for resend in resends}
    if event.kind == EventKind.REPEAT:  # an earlier resend may be what the provider stored
        return not resends.filter(number__lt=step.attempts).exists()
    if not resends.exists():
        return True
    if not (event.provider_message_id and step.provider_message_id):
        return False
    return event.provider_message_id != step.provider_message_id


def _reopen(step: Step) -> None:
    """Put a step that a person called "not applied" back in doubt, if no resend has gone out."""
    run = step.run
    since = run.steps.filter(step_id=step.step_id, generation__gte=step.generation)
    sent = since.filter(Q(status__in=[StepStatus.RUNNING, StepStatus.ACCEPTED]) | Q(doubt=True))
    if run.is_final or sent.exists():
        return
    steps.reinstate(step)
    steps.put_in_doubt(step)
    step.save()
    if run.status in IN_PROGRESS:
        runs.stop(run, back_in_doubt(step))

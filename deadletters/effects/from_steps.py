"""The account of steps that have rows, from their attempts and events."""

from dataclasses import dataclass, field
from datetime import datetime

from deadletters.effects import mailings
from deadletters.effects.account import Effect, State, Witness, Word
from deadletters.kinds.reported import REPLAY, UNDO
from deadletters.plans import undo_tool
from evidence import bulk, recovery
from evidence.catalog import catalog
from evidence.models import Attempt, Event, EventKind, Run, Step, StepStatus
from evidence.receipts import Outcome
from evidence.reconciliation import deliveries
from evidence.tools.sources.base import UNDO_REQUEST

HEAVY_FIELDS = ["payload", "result", "rationale", "intent"]

_BY_STATUS: dict[str, State] = {
    StepStatus.PENDING: State.NOT_STARTED,
    StepStatus.RUNNING: State.IN_FLIGHT,
    StepStatus.RETRYABLE: State.WILL_BE_RETRIED,
    StepStatus.REJECTED: State.DID_NOT_HAPPEN,
}
_SAID_BY_THE_CALLER = (EventKind.LATE_RESULT, EventKind.LOOKUP)


@dataclass
class Evidence:
    """A step with its attempts, oldest first, and its events, as they were stored."""

    step: Step
    attempts: list[Attempt] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    @property
    def receipt(self) -> Attempt | None:
        """The latest attempt that the provider accepted."""
        accepted = [attempt for attempt in self.attempts if attempt.outcome == Outcome.ACCEPTED]
        return next(reversed(accepted), None)

    @property
    def verdict(self) -> Event | None:
        """The latest one."""
        verdicts = [event for event in self.events if event.kind == EventKind.VERDICT]
        return next(reversed(verdicts), None)

    @property
    def proof(self) -> Event | None:
        """The first event that shows that it happened, and that no verdict has overruled."""
        since = self.events
        if verdict := self.verdict:
            since = [event for event in self.events if event.pk > verdict.pk]
        return next((event for event in since if event.outcome == Outcome.ACCEPTED), None)


def read(steps: list[Step]) -> dict[int, Effect]:
    """The account of each step, by its row's id, in a fixed number of queries."""
    undos = Step.objects.filter(undoes__among=[step.pk for step in steps if step.had_effect])
    rows = {step.pk: step for step in bulk.read(undos, *HEAVY_FIELDS)}
    rows |= {step.pk: step for step in steps}
    runs = Run.objects.defer("input", "result").in_bulk({step.run_id for step in rows.values()})
    effects = {}
    for evidence in _evidence(rows):
        if run := runs.get(evidence.step.run_id):  # retention may come between the queries
            effects[evidence.step.pk] = _effect(run, evidence)
    for step in sorted(rows.values(), key=lambda step: step.generation):
        if step.undoes_id in effects:
            effects[step.undoes_id].undo = effects[step.pk]
    return {step.pk: effects[step.pk] for step in steps if step.pk in effects}


def _evidence(steps: dict[int, Step]) -> list[Evidence]:
    by_id = {pk: Evidence(step) for pk, step in steps.items()}
    for attempt in bulk.read(Attempt.objects.filter(step__among=steps), "reply", "message"):
        by_id[attempt.step_id].attempts.append(attempt)
    events = deliveries.events_of(steps.values()).defer("result").order_by("pk")
    for pk, its_events in deliveries.by_step(steps.values(), events).items():
        by_id[pk].events = its_events
    return list(by_id.values())


def _effect(run: Run, evidence: Evidence) -> Effect:
    step = evidence.step
    called_at = _called_at(evidence)
    effect = Effect(
        run=run,
        name=step.step_id,
        outcome=_outcome(run, evidence),
        at=called_at or step.closed_at or run.ended_at or step.created_at,
        step=step,
        tool=step.tool,
        provider_message_id=step.provider_message_id,
        addresses=step.addresses,
        contradicted=any(event.needs_review for event in evidence.events),
    )
    if effect.happened:
        effect.word = _word_that_it_happened(run, evidence)
        effect.mailing = mailings.read(step, evidence.receipt, evidence.events)
        effect.final = step.stands and _has_no_undo(step)
    elif effect.outcome == State.DID_NOT_HAPPEN:
        effect.word = _word_that_it_did_not(evidence)
    if called_at is None and (effect.happened or step.doubt):  # no call is on record
        effect.at = run.restored_at or step.created_at
        effect.at_is_latest = True
    return effect


def _has_no_undo(step: Step) -> bool:
    """Of what ran elsewhere, only its source could say."""
    return bool(step.tool) and step.step_id != UNDO and not undo_tool(step)


def _outcome(run: Run, evidence: Evidence) -> State:
    step = evidence.step
    if step.doubt:
        return State.IN_DOUBT
    if step.accepted and step.step_id in (REPLAY, UNDO_REQUEST):
        return State.HANDED_BACK
    # A mail may have gone to some of its recipients; and proof may come after a verdict of "no".
    if step.accepted or evidence.receipt or (evidence.verdict and evidence.proof):
        return State.DONE
    if step.superseded:
        return State.DID_NOT_HAPPEN
    if _may_have_run_since_the_backup(run, step):
        return State.NOT_KNOWN
    if step.waiting:
        return State.WAITING
    if step.guarded and step.status == StepStatus.RETRYABLE:
        return State.NO_RESULT
    return _BY_STATUS[step.status]


def _may_have_run_since_the_backup(run: Run, step: Step) -> bool:
    if run.restored_at is None or step.created_at > run.restored_at:
        return False
    tool = catalog().tool_of(step)
    return tool is not None and recovery.may_have_run(run, step.step_id, tool)


def _called_at(evidence: Evidence) -> datetime | None:
    """The call that was accepted; or else the latest that may have been; or else the latest."""
    if receipt := evidence.receipt:
        return receipt.started_at
    in_doubt = [attempt for attempt in evidence.attempts if attempt.outcome == Outcome.UNKNOWN]
    if attempts := in_doubt or evidence.attempts:
        return attempts[-1].started_at
    return None


def _word_that_it_happened(run: Run, evidence: Evidence) -> Word:
    """A verdict counts only until there is better evidence."""
    step = evidence.step
    if receipt := evidence.receipt:
        return _callers_word(step, receipt.ended_at)
    if event := evidence.proof or evidence.verdict:
        return _word_in(event, step)
    return Word(Witness.SOURCE, run.source, step.closed_at)


def _word_that_it_did_not(evidence: Evidence) -> Word | None:
    """A later refusal says nothing of the call that a verdict was about."""
    if verdict := evidence.verdict:
        return _word_in(verdict, evidence.step)
    if evidence.attempts:
        return _callers_word(evidence.step, evidence.step.closed_at)
    return None


def _word_in(event: Event, step: Step) -> Word:
    if event.kind == EventKind.VERDICT:
        return Word(Witness.PERSON, event.source, event.at)
    if event.kind == EventKind.REPORT:
        return Word(Witness.SOURCE, event.source, event.at)
    if event.kind in _SAID_BY_THE_CALLER:
        return _callers_word(step, event.at)
    return Word(Witness.PROVIDER, event.source, event.at)


def _callers_word(step: Step, at: datetime | None) -> Word:
    if step.guarded:
        return Word(Witness.AGENT, "", at)
    return Word(Witness.PROVIDER, step.provider, at)

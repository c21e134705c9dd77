"""What an operator does about doubt: give a verdict, ask the provider, review new evidence."""

from typing import Any, Literal

from django.db import transaction

from deadletters import actions, audit, stopped_runs, transitions, wording
from deadletters.blockers import Blocker, Code
from deadletters.kinds import AfterVerdict, StoppedRun
from deadletters.models import Letter, LetterStatus
from deadletters.wording import Blocked
from evidence import live_calls
from evidence.access import Actor
from evidence.errors import Conflict
from evidence.models import Event, Step
from evidence.receipts import Outcome, Receipt
from evidence.reconciliation import lookups, verdicts
from evidence.transitions import runs, steps


def resolve(
    stopped: StoppedRun,
    *,
    actor: Actor,
    reason: str,
    outcome: Literal["accepted", "rejected"],
    step_id: str = "",
    provider_message_id: str = "",
    result: Any = None,
    then: Literal["continue", "hold"] = "continue",
    approved_by: str = "",
) -> None:
    """Say whether a step in doubt happened: the first, unless named. The run must be locked."""
    letter = stopped.letter
    reason = actions.admit(letter, LetterStatus.PENDING_REVIEW, actor=actor, reason=reason)
    step = _step_in_doubt(stopped, step_id)
    happened = outcome == Outcome.ACCEPTED
    if happened:
        provider_message_id, result = verdicts.checked_receipt(
            step, provider_message_id.strip(), result
        )
    elif blocker := rejection_blocker(step):
        raise Blocked(blocker)
    if letter.said_no and not stopped.verdict_can_resume(step):
        then = "hold"
    goes_on = happened and then == "continue"
    if goes_on and (blocker := stopped.go_on_blocker(step)):
        approved = approved_by and blocker.code in wording.APPROVAL_BECAUSE
        if not approved:
            raise Blocked(blocker, wording.cannot_go_on(blocker))

    verdict = verdicts.record(
        step,
        Outcome(outcome),
        person=actor.name,
        why=reason,
        provider_message_id=provider_message_id,
        result=result,
    )
    after_doubt(letter, step, go_on=goes_on)
    facts = {
        "provider_message_id": verdict.provider_message_id,
        "step": step.step_id,
        "outcome": outcome,
        "approved_by": approved_by,
    }
    if happened:
        facts["then"] = then
    actions.record(letter, actor, "resolve", reason=reason, **facts)


def after_doubt(letter: Letter, step: Step, *, go_on: bool) -> None:
    """Store the letter once a step's doubt has ended, and let the run go on if so asked."""
    stopped = stopped_runs.with_steps(letter)
    after = AfterVerdict.STAY
    if go_on:
        after = stopped.after_verdict(step)
    match after:
        case AfterVerdict.STAY:
            transitions.revise(stopped)
        case AfterVerdict.RESUME_COMPENSATION:
            actions.start_compensation([stopped])
        case AfterVerdict.SUCCEED:
            runs.succeed_elsewhere(stopped.run)
            transitions.resolve(stopped)
        case AfterVerdict.RESUME:
            steps.try_again(*stopped.left_behind_by(step))
            runs.resume(stopped.run)
            transitions.resolve(stopped)


def rejection_blocker(step: Step) -> Blocker | None:
    """Why nobody can say yet that this step did not happen."""
    if until := live_calls.may_act_until(step):
        return Blocker(Code.MAY_STILL_SEND, {"until": until.isoformat()})
    return None


def ask_provider(stopped: StoppedRun, *, actor: Actor, step_id: str = "") -> Receipt:
    """Look up a step in doubt now. Proof settles it as it would have by itself."""
    actor.require("settle letters")
    step = _step_in_doubt(stopped, step_id)
    if not lookups.can_ask(step):
        raise Conflict(f"{step.tool} has no look-up. Search the provider's console.")
    with transaction.atomic():
        actions.record(stopped.letter, actor, "look_up", step=step.step_id)
    return lookups.ask_provider(step, keep_miss=True)


@transaction.atomic
def review_evidence(event_id: int, *, actor: Actor, reason: str) -> None:
    """Take a contradiction off the overview, once a person has dealt with it."""
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    event = Event.objects.select_for_update().filter(pk=event_id, needs_review=True).first()
    if event is None or event.step is None:
        raise Conflict("That evidence has already been reviewed.")
    if event.step.doubt:
        raise Conflict("The step is in doubt again. Resolve it on its letter.")
    Event.objects.filter(pk=event_id).update(needs_review=False)
    audit.record(
        actor,
        "evidence.review",
        target=f"evidence {event_id}",
        run_id=event.step.run.run_id,
        reason=reason,
    )


def _step_in_doubt(stopped: StoppedRun, step_id: str) -> Step:
    if stopped.first_doubt is None:
        raise wording.lost_race(Blocker(Code.NO_DOUBT), stopped.letter)
    if not step_id:
        return stopped.first_doubt
    for step in stopped.doubts:
        if step.step_id == step_id:
            return step
    not_that = wording.with_last_action(f"{step_id[:100]} is not in doubt.", stopped.letter)
    raise Blocked(Blocker(Code.NO_DOUBT), not_that)

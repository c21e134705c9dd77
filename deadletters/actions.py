"""What an operator can do to a letter. Pages, the API, the admin and batches all call these.

Each takes a locked case, and raises any refusal before its first write.
"""

from collections import defaultdict
from typing import Any, Literal

from django.utils import timezone

from deadletters import audit, cases, plans
from deadletters.cases import OUTCOME, UNDO, Case, ReportedCase
from deadletters.models import LetterStatus
from deadletters.outside import handback
from deadletters.plans import Mark, Options, Plan
from evidence import proof
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.errors import Conflict, Invalid
from evidence.masking import mask
from evidence.models import Event, EventKind, RunStatus, Step, StepStatus
from evidence.receipts import Outcome
from evidence.runs import end_run, resume_run
from evidence.steps import next_position, supersede, try_again, undo_step
from evidence.values import storable_text


class NeedsApproval(Conflict):
    pass


def carry_out(plan: Plan, *, actor: Actor, reason: str, plan_hash: str | None = None) -> None:
    """Replay, compensate or discard, as `plan` says. `plan_hash` is of the plan that was shown."""
    reason = check(plan, actor=actor, reason=reason, plan_hash=plan_hash)
    perform([plan], actor=actor, reason=reason)


def check(
    plan: Plan, *, actor: Actor, reason: str, plan_hash: str | None, approved_by: str = ""
) -> str:
    """Refuse a plan that may not be carried out. Returns the reason as it is recorded."""
    case = plan.case
    reason = _admit(case, actor, reason, LetterStatus.PENDING_REVIEW)
    if plan_hash and plan_hash != plan.hash:
        raise case.conflict("The plan has changed since it was shown.")
    if plan.blocked:
        raise Conflict(plan.blocked)
    if plan.repeats and not plan_hash:
        steps = ", ".join(line.name for line in plan.repeats)
        raise Conflict(f"This may repeat the effect of {steps}. Confirm it with its plan_hash.")
    if not approved_by and (why := approval_needed(plan)):
        raise NeedsApproval(f"A second operator must approve this, because {why}.")
    return reason


def perform(checked: list[Plan], *, actor: Actor, reason: str, approved_by: str = "") -> None:
    """Carry out plans of one action and one set of options, with few statements for them all."""
    hashes = [plan.hash for plan in checked]
    do = {"replay": _replay, "compensate": _compensate, "discard": _discard}[checked[0].action]
    for plan, plan_hash, facts in zip(checked, hashes, do(checked), strict=True):
        facts |= {"plan_hash": plan_hash, "approved_by": approved_by}
        _record(plan.case, actor, plan.action, reason, **facts)


def approval_needed(plan: Plan) -> str:
    return plans.needs_approval(repeats=len(plan.repeats), sensitive=plan.sensitive)


def restore(case: Case, *, actor: Actor, reason: str) -> None:
    reason = _admit(case, actor, reason, LetterStatus.DISCARDED)
    if isinstance(case, ReportedCase) and (later := handback.overtaken_by(case)):
        raise Conflict(f"This task has been reported again since, in {later}.")
    end_run(case.run, status=RunStatus.DEAD)
    case.move(LetterStatus.PENDING_REVIEW)
    _record(case, actor, "restore", reason)


def resolve(
    case: Case,
    *,
    actor: Actor,
    reason: str,
    outcome: Literal["accepted", "rejected"],
    provider_message_id: str = "",
    result: Any = None,
    then: Literal["continue", "hold"] = "continue",
) -> None:
    """Say whether the step in doubt happened."""
    reason = _admit(case, actor, reason, LetterStatus.PENDING_REVIEW)
    step = case.in_doubt
    if step is None:
        raise case.conflict("No step of this run is in doubt.")
    accepted = outcome == Outcome.ACCEPTED
    if accepted:
        provider_message_id, result = _checked_receipt(step, provider_message_id.strip(), result)
    elif bar := too_early_to_reject(step):
        raise Conflict(bar)
    goes_on = accepted and then == "continue"
    if goes_on and (bar := cannot_continue(case)):
        raise Conflict(bar)
    step.events.filter(needs_review=True).update(needs_review=False)
    verdict = Event.objects.create(
        step=step,
        kind=EventKind.VERDICT,
        source=actor.name,
        outcome=outcome,
        message=reason,
        provider_message_id=storable_text(provider_message_id, 256) if accepted else "",
        result=result if accepted else None,
    )
    proof.settle(step, verdict)
    after_doubt(case, step, resume=goes_on)
    facts = {"step": step.step_id, "outcome": outcome, "then": then if accepted else None}
    _record(
        case, actor, "resolve", reason, provider_message_id=verdict.provider_message_id, **facts
    )


def after_doubt(case: Case, step: Step, *, resume: bool) -> None:
    """Store the letter once a step's doubt has ended, and let the run go on if so asked."""
    for undone in case.steps:
        if undone.pk == step.undoes_id and step.status == StepStatus.ACCEPTED:
            undone.undone_at = step.closed_at
    # Of a reported task's own steps, a verdict only corrects the trace: handing back is a replay.
    reported = isinstance(case, ReportedCase)
    if not resume or (reported and (step.step_id not in cases.OWN or case.in_doubt)):
        case.move(case.letter.status)
    elif step.undoes_id or step.step_id == UNDO:
        _resume_compensation(case)
    elif step.step_id == OUTCOME:
        end_run(case.run, status=RunStatus.SUCCEEDED)
        case.move(LetterStatus.RESOLVED)
    else:
        resume_run(case.run)
        case.move(LetterStatus.RESOLVED)


def too_early_to_reject(step: Step) -> str:
    if step.live_until and step.live_until > timezone.now():
        until = timezone.localtime(step.live_until).strftime("%H:%M:%S %Z")
        return f"The worker that went silent could still send this step until {until}."
    return ""


def cannot_continue(case: Case) -> str:
    """Going on after a verdict must not be a way around a compensation or an approval."""
    if isinstance(case, ReportedCase):  # going on sends nothing
        return ""
    undoing = case.in_doubt is not None and case.in_doubt.undoes_id
    if case.undoing and not undoing:
        return "This run's compensation has begun, so it cannot simply go on. Hold the run."
    rest = plans.compensation_plan(case) if undoing else plans.replay_plan(case, Options())
    settled = (case.in_doubt.pk, case.in_doubt.undoes_id) if case.in_doubt else ()
    rest = Plan(rest.action, case, [line for line in rest.lines if line.step.pk not in settled])
    why = approval_needed(rest)
    return why and f"Going on needs a second operator, because {why}. Hold the run, then ask."


def _replay(checked: list[Plan]) -> list[dict[str, Any]]:
    options, failed = checked[0].options, defaultdict[bool, list[Step]](list)
    facts = [_rewind(plan, failed) for plan in checked]
    for provisional, steps in failed.items():
        try_again(*steps, provisional=provisional)
    changes: dict[str, Any] = {"expires_at": options.expires_at} if options.expires_at else {}
    changes |= {"open": False} if options.close else {}
    resume_run(*(plan.case.run for plan in checked), **changes)
    cases.settle([plan.case for plan in checked], LetterStatus.REPLAYED)
    return facts


def _rewind(plan: Plan, failed: dict[bool, list[Step]]) -> dict[str, Any]:
    """Prepare a run's steps. Those to try again go in `failed`, by whether they are provisional."""
    case, options, coded = plan.case, plan.options, plan.case.run.coded
    if isinstance(case, ReportedCase):
        return handback.prepare(plan)
    rewinds = any(line.again for line in plan.lines)
    edited = plans.editable_step(case) if options.payload is not None else None
    for line in plan.lines:
        step = line.step
        if step == edited:
            supersede(step, payload=options.payload, edited=True, provisional=False)
        elif line.again and (step.edited or not coded):  # a repeat keeps a person's edit
            supersede(step, provisional=coded)
        elif line.again:  # the code will ask for it anew
            Step.objects.filter(pk=step.pk).update(superseded=True, provisional=False)
        elif line.mark == Mark.MAY_REPEAT:
            Step.objects.filter(pk=step.pk).update(provisional=True)
        elif line.mark != Mark.REUSED and (coded or step.status != StepStatus.PENDING):
            # Code that has been mended may ask for something else in place of a step that failed.
            failed[coded and not step.doubt and (rewinds or not step.edited)].append(step)
    if case.undoing:
        Step.objects.filter(pk__in=[step.pk for step in case.undoing]).update(superseded=True)
    return {
        "from_step": options.from_step,
        "repeats": _ids(plan.repeats),
        "resent": _ids(plan.marked(Mark.RESENDS)),
        "edited": edited and edited.step_id,
        "expires_at": options.expires_at and options.expires_at.isoformat(),
        "closed": options.close or None,
    }


def _compensate(checked: list[Plan]) -> list[dict[str, Any]]:
    facts = [_add_undoing(plan) for plan in checked]
    _resume_compensation(*(plan.case for plan in checked))
    return facts


def _add_undoing(plan: Plan) -> dict[str, Any]:
    case = plan.case
    if isinstance(case, ReportedCase):
        return handback.prepare(plan)
    begun = {step.undoes_id: step for step in case.undoing if step.status != StepStatus.ACCEPTED}
    position = next_position(case.run)
    for place, line in enumerate(plan.marked(Mark.UNDOES), position):
        if undo := begun.pop(line.step.pk, None):
            undo.position = place  # late evidence may have added an effect to undo before it
            undo.save(update_fields=["position"])
        if undo and undo.tool == line.tool:
            try_again(undo)
        elif undo:
            supersede(undo, tool=line.tool)
        else:
            undo_step(line.step, line.tool, place).save()
    # What is left was begun with a tool that the configuration no longer names.
    Step.objects.filter(pk__in=[step.pk for step in begun.values()]).update(superseded=True)
    return {
        "undoes": _ids(plan.marked(Mark.UNDOES)),
        "cannot_undo": _ids(plan.marked(Mark.STANDS)),
    }


def _resume_compensation(*some: Case) -> None:
    resume_run(*(case.run for case in some), status=RunStatus.COMPENSATING)
    for case in some:
        case.letter.compensation_error = ""
        case.move(LetterStatus.COMPENSATING)


def _discard(checked: list[Plan]) -> list[dict[str, Any]]:
    some = [plan.case for plan in checked]
    end_run(*(case.run for case in some), status=RunStatus.DISCARDED)
    cases.settle(some, LetterStatus.DISCARDED)
    return [
        {
            "left_standing": [step.step_id for step in case.standing],
            "left_in_doubt": case.in_doubt and case.in_doubt.step_id,
        }
        for case in some
    ]


def _checked_receipt(step: Step, message_id: str, result: Any) -> tuple[str, Any]:
    """The provider's id and result as a person gives them. A slip here could refund a stranger."""
    if not (tool := catalog().tools.get(step.tool)):
        return message_id, result
    field = getattr(tool, "id_field", None)
    if field and message_id and result is None:
        result = {field: message_id}
    if field and isinstance(result, dict) and isinstance(result.get(field), str | int):
        if message_id not in ("", str(result[field])):
            raise Invalid("result", f"its {field} differs from the provider's id that you gave")
        message_id = str(result[field])
    same = Step.objects.filter(
        tool=step.tool, provider_message_id=storable_text(message_id, 256), undone_at=None
    )
    if tool.compensate_with and message_id and (other := same.exclude(pk=step.pk).first()):
        raise Invalid("provider_message_id", f"this id is that of {other.step_id} in {other.run}")
    try:
        tool.check_result(result)
    except ValueError as error:
        missing = "give the provider's id, or its answer as JSON; this step needs one"
        raise Invalid(
            "result", missing if result is None else mask([str(error), result])[0]
        ) from None
    return message_id, result


def _admit(case: Case, actor: Actor, reason: str, status: LetterStatus) -> str:
    actor.require("settle letters")
    reason = audit.checked_reason(reason)
    case.require(status)
    return reason


def _record(case: Case, actor: Actor, action: str, reason: str, **facts: Any) -> None:
    run_id = case.run.run_id
    audit.record(
        actor, f"letter.{action}", target=case.letter, run_id=run_id, reason=reason, **facts
    )


def _ids(lines: list[plans.Line]) -> list[str]:
    return [line.step.step_id for line in lines]

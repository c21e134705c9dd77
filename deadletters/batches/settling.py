"""Settles doubt in bulk: the verdicts that a provider's list bears out, and their plan."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from django.db.models import Count, QuerySet

from deadletters import audit, doubts, stopped_runs
from deadletters.actions import Planned
from deadletters.batches.listings import ID_COLUMNS, Listing, Row
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import BatchAction, Letter
from deadletters.plans import Line, Plan, Treatment, Verdict, undo_tool
from deadletters.wording import APPROVAL_BECAUSE
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.masking import safe_text
from evidence.models import Step, StepStatus
from evidence.reconciliation import verdicts
from evidence.tools.paths import with_value


@dataclass(frozen=True)
class Evidence:
    """A provider's list, and what the operator says of it."""

    listing: Listing
    provider: str = ""  # whose list it is; without one, it may name a step of any
    complete: bool = False  # what it does not name did not happen
    then: Literal["continue", "hold"] = "continue"


class _StaysInDoubt(Exception):
    """The evidence does not settle a step."""

    def __init__(self, blocker: Blocker) -> None:
        self.blocker = blocker


def providers_in_doubt(letters: QuerySet[Letter]) -> dict[str, int]:
    """How many steps of these letters are in doubt at each provider."""
    steps = Step.objects.filter(run__in=letters.values("run"), status=StepStatus.UNKNOWN)
    by_provider = steps.exclude(provider="").order_by("provider").values_list("provider")
    return dict(by_provider.annotate(Count("pk")))


def checked(evidence: Evidence, letters: QuerySet[Letter]) -> Evidence:
    """One provider's silence says nothing of another's steps, so a complete list needs its name."""
    names = list(providers_in_doubt(letters))
    if evidence.provider and evidence.provider not in names:
        raise Invalid("provider", "none of these letters has a step in doubt there")
    if evidence.provider or not evidence.complete or not names:
        return evidence
    if len(names) > 1:
        raise Invalid("provider", f"say whose list this is: {', '.join(names)}")
    return replace(evidence, provider=names[0])


def plan_from(stopped: StoppedRun, evidence: Evidence) -> Plan:
    """A verdict for each step in doubt that the evidence settles. Blocked if it settles none."""
    given = []
    blocker = Blocker(Code.NO_DOUBT)
    for step in stopped.doubts:
        try:
            given.append(_verdict(step, evidence))
        except _StaysInDoubt as unsettled:
            blocker = unsettled.blocker
    if not given:
        return Plan(BatchAction.RESOLVE, stopped.letter, [], blocker)
    if evidence.then == "continue" and _may_go_on(stopped, given):
        given[-1] = given[-1]._replace(then="continue")
    return plan_of(stopped, given)


def plan_of(stopped: StoppedRun, given: list[Verdict]) -> Plan:
    """What these verdicts do, and the steps that follow if the run goes on."""
    outcomes = {verdict.step_id: verdict.outcome for verdict in given}
    treatments = {"accepted": Treatment.HAPPENED, "rejected": Treatment.DID_NOT_HAPPEN}
    lines = [
        Line(step, treatments[outcomes[step.step_id]])
        for step in stopped.doubts
        if step.step_id in outcomes
    ]
    plan = Plan(BatchAction.RESOLVE, stopped.letter, lines, verdicts=given)
    if plan.goes_on:
        rest = _rest_of_the_run(stopped)
        return replace(plan, lines=lines + rest.lines, may_reach=rest.may_reach)
    return plan


def perform(planned: Planned, *, actor: Actor, reason: str, approved_by: str) -> None:
    """Give all of a letter's verdicts or, if one is refused, none."""
    letter = planned.plan.letter
    with audit.together():
        for verdict in planned.plan.verdicts:
            stopped = stopped_runs.with_steps(letter)
            [step] = [step for step in stopped.doubts if step.step_id == verdict.step_id]
            doubts.resolve(
                stopped,
                actor=actor,
                reason=reason,
                approved_by=approved_by,
                result=_result(step, verdict.provider_message_id),
                **verdict._asdict(),
            )


def _verdict(step: Step, evidence: Evidence) -> Verdict:
    if not step.tool:  # it ran elsewhere, under a key that Nixie does not know
        raise _StaysInDoubt(Blocker(Code.NO_KEY))
    if evidence.provider not in ("", step.provider):
        raise _StaysInDoubt(Blocker(Code.OTHER_PROVIDER))
    names = [step.idempotency_key, step.reference]
    if step.provider_message_id:
        names.append(step.provider_message_id.strip("<>"))
    if rows := evidence.listing.rows_with(names):
        return Verdict(step.step_id, "accepted", _providers_id(step, rows))
    if not evidence.complete:
        raise _StaysInDoubt(Blocker(Code.NOT_LISTED))
    if evidence.listing.resembles(names) or step.events.filter(needs_review=True).exists():
        raise _StaysInDoubt(Blocker(Code.MAY_HAVE_HAPPENED))
    if blocker := doubts.rejection_blocker(step):
        raise _StaysInDoubt(blocker)
    return Verdict(step.step_id, "rejected")


def _providers_id(step: Step, rows: list[Row]) -> str:
    """The id under which the provider took the step, if the list has a column for it."""
    taken = [row for row in rows if not row.objection]
    if not taken:
        raise _StaysInDoubt(Blocker(Code.LISTED_AS, {"listed": safe_text(rows[-1].objection, 30)}))
    columns = [_id_field(step), *ID_COLUMNS]
    ids = {row.first_of(columns) or "" for row in taken} - {
        "",
        step.idempotency_key,
        step.reference,
    }
    if len(ids) > 1 and undo_tool(step):  # an undo would take back only one of them
        raise _StaysInDoubt(Blocker(Code.LISTED_TWICE))
    provider_id = ""
    if len(ids) == 1:
        provider_id = safe_text(ids.pop(), 256)
    try:
        verdicts.checked_receipt(step, provider_id, _result(step, provider_id))
    except Invalid as error:
        code = Code.NEEDS_RESULT if error.field == "result" else Code.ID_OF_ANOTHER
        raise _StaysInDoubt(Blocker(code)) from None
    return provider_id


def _id_field(step: Step) -> str:
    return getattr(catalog().tool_of(step), "id_field", "id")


def _result(step: Step, provider_id: str) -> Any:
    """All that a list tells of the provider's answer."""
    if not provider_id:
        return None
    return with_value({}, _id_field(step), provider_id)


def _may_go_on(stopped: StoppedRun, given: list[Verdict]) -> bool:
    """Anything out of the ordinary leaves the letter open, for a person to look at."""
    happened = [verdict for verdict in given if verdict.outcome == "accepted"]
    if len(happened) < len(stopped.doubts) or stopped.undoing or stopped.run.expired:
        return False
    last = stopped.doubts[-1]
    blocker = stopped.go_on_blocker(last)
    if blocker and blocker.code not in APPROVAL_BECAUSE:  # approval is the batch's to get
        return False
    return stopped.verdict_can_resume(last) and not _rest_of_the_run(stopped).repeats


def _rest_of_the_run(stopped: StoppedRun) -> Plan:
    whole = stopped.plan(BatchAction.REPLAY)
    return replace(
        whole, lines=[line for line in whole.lines if line.treatment != Treatment.BLOCKED]
    )

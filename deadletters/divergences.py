"""An operator says whether a resumed agent's call is an earlier one reworded, or a new one."""

from dataclasses import replace
from typing import Literal

from django.db.models import Q

from deadletters import actions, doubts, transitions, wording
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import BatchAction, LetterStatus
from deadletters.plans import Line, Treatment
from deadletters.wording import Blocked
from evidence.access import Actor
from evidence.errors import Invalid
from evidence.guard import matching
from evidence.models import DivergenceVerdict, Step


def candidates(stopped: StoppedRun) -> list[Step]:
    """The earlier calls that the agent may mean, the likeliest first."""
    assert stopped.divergence
    unmet = matching.earlier_calls(stopped.run, stopped.divergence.tool).filter(unmet=True)
    rows = stopped.run.steps.filter(Q(pk__in=unmet) | Q(pk=stopped.letter.step_id))
    return sorted(rows, key=lambda step: step.pk != stopped.letter.step_id)


def settle(
    stopped: StoppedRun,
    *,
    actor: Actor,
    reason: str,
    verdict: DivergenceVerdict,
    step_id: str = "",
    then: Literal["continue", "hold"] = "continue",
) -> None:
    """Bind the tool's next unmatched call. `step_id` names the earlier call, if it is the same."""
    letter = stopped.letter
    reason = actions.admit(letter, LetterStatus.PENDING_REVIEW, actor=actor, reason=reason)
    divergence = stopped.divergence
    if divergence is None:
        raise wording.lost_race(Blocker(Code.NOT_DIVERGED), letter)
    earlier = _chosen(candidates(stopped), step_id)
    goes_on = then == "continue"
    if goes_on and (blocker := go_on_blocker(stopped, verdict)):
        raise Blocked(blocker, wording.cannot_go_on(blocker))

    divergence.verdict = verdict
    if verdict == DivergenceVerdict.SAME:
        divergence.step = earlier
    divergence.save()
    if goes_on:
        doubts.after_doubt(letter, earlier, go_on=True)
    else:
        transitions.revise(stopped)
    facts = {"verdict": verdict.value, "step": earlier.step_id, "then": then}
    actions.record(letter, actor, "match", reason=reason, **facts)


def go_on_blocker(stopped: StoppedRun, verdict: DivergenceVerdict) -> Blocker | None:
    """Going on must not be a way around a compensation or an approval."""
    if stopped.undoing:
        return Blocker(Code.COMPENSATION_BEGUN)
    plan = stopped.plan(BatchAction.REPLAY)
    if verdict == DivergenceVerdict.NEW:
        earlier = candidates(stopped)[0]
        plan = replace(plan, lines=[*plan.lines, Line(earlier, Treatment.RUNS, earlier.tool)])
    return plan.needs_approval


def _chosen(earlier: list[Step], step_id: str) -> Step:
    for step in earlier:
        if step_id in ("", step.step_id):
            return step
    raise Invalid("step_id", f"{step_id[:100]!r} is not among the earlier calls")

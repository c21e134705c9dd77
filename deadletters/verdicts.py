"""One way in for a person's word on a letter: on a step in doubt, or on a call that diverged."""

from typing import Any

from deadletters import divergences, doubts
from deadletters.kinds import StoppedRun
from evidence.access import Actor
from evidence.models import DivergenceVerdict

# "It has happened" and "it has not" say the same of a call that diverged.
_AS_DIVERGENCE = {
    "same": DivergenceVerdict.SAME,
    "accepted": DivergenceVerdict.SAME,
    "new": DivergenceVerdict.NEW,
    "rejected": DivergenceVerdict.NEW,
}


def give(stopped: StoppedRun, *, actor: Actor, reason: str, outcome: Any, **details: Any) -> None:
    """Record the verdict. The run must be locked."""
    only_diverged = stopped.divergence and not stopped.doubts
    if outcome not in DivergenceVerdict.values and not only_diverged:
        doubts.resolve(stopped, actor=actor, reason=reason, outcome=outcome, **details)
        return
    divergences.settle(
        stopped,
        actor=actor,
        reason=reason,
        verdict=_AS_DIVERGENCE[outcome],
        step_id=details.get("step_id", ""),
        then=details.get("then", "continue"),
    )

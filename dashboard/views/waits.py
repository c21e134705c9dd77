"""What a step waits for, or has waited for: a time, a signal or a person's yes."""

from dataclasses import dataclass, field
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from dashboard.views import values
from dashboard.views.effects import Badge
from evidence.models import Approval, ApprovalStatus, Run, Signal, Step
from evidence.tools.waits import WAITS, seconds_of
from evidence.values import storable_text

SIGNALS_SHOWN = 20


@dataclass
class Wait:
    """Of one step."""

    step: Step
    approvals: list[Approval] = field(default_factory=list)
    signal_name: str = ""  # that it waits for
    seconds: float | None = None  # for which it sleeps, or waits at most
    signal: Signal | None = None  # that it took

    @property
    def pending(self) -> Approval | None:
        """The approval that nobody has answered."""
        asked = (one for one in self.approvals if one.status == ApprovalStatus.PENDING)
        return next(asked, None)

    @property
    def badge(self) -> Badge | None:
        """How a sleep, or a wait for a signal, stands. A call has the state of its effect."""
        if not self.step.is_wait:
            return None
        if self.step.waiting:
            return Badge("busy", "Waiting")
        if not self.step.accepted:
            return Badge("quiet", "Not finished")
        if self.signal:
            return Badge("ok", "Got its signal")
        return Badge("quiet", "Over")


def of(steps: QuerySet[Step]) -> dict[int, Wait]:
    """By their rows' ids, those of the steps that are waits or were put to a person."""
    was_asked = Exists(Approval.objects.filter(step=OuterRef("pk")))
    concerned = steps.filter(Q(tool__in=WAITS) | was_asked).defer("payload", "result")
    waits = {step.pk: Wait(step) for step in concerned}
    if not waits:
        return {}
    for approval in Approval.objects.filter(step__in=waits):
        waits[approval.step_id].approvals.append(approval)
    for signal in Signal.objects.filter(step__in=waits).defer("data"):
        assert signal.step_id
        waits[signal.step_id].signal = signal
    timers = Step.objects.filter(pk__in=waits, tool__in=WAITS, payload__isnull=False)
    for pk, payload in timers.values_list("pk", "payload"):
        if isinstance(payload, dict):
            waits[pk].signal_name = storable_text(str(payload.get("name", "")))
            waits[pk].seconds = seconds_of(payload)
    return waits


def signals_of(run: Run) -> dict[str, Any]:
    """For templates/runs/_signals.html: the latest, with their data as masked text."""
    with_steps = run.signals.select_related("step").defer("step__payload", "step__result")
    latest = list(with_steps.order_by("-pk")[:SIGNALS_SHOWN])
    return {
        "lines": [{"signal": signal, "data": values.shown(signal.data)} for signal in latest],
        "more": run.signals.count() - len(latest),
    }

"""A run's steps as pages show them: a bounded window, with their evidence."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Exists, F, OuterRef, Prefetch, Q, QuerySet, TextField
from django.db.models.functions import Abs, Cast, Coalesce, Length

from dashboard.views import values, waits
from dashboard.views.effects import Badge, badge
from deadletters import effects
from deadletters.effects import Effect
from deadletters.models import Letter
from evidence.models import Attempt, Event, Run, RunStatus, Step
from evidence.reconciliation import deliveries

WINDOW = 40  # steps on one page
LATEST = 10  # attempts shown for one step
MOST_EVENTS = 1000
INLINE_BYTES = 20_000  # a larger payload and result are read on the step's own page


@dataclass
class Row:
    """One step, with its payload and result as masked text."""

    step: Step
    effect: Effect
    size: int
    payload: str = ""
    result: str = ""
    gist: str = ""
    attempts: list[Attempt] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    wait: waits.Wait | None = None
    caught: bool = False  # it was refused, and the run's code went on from that

    @property
    def too_large(self) -> bool:
        """Whether its payload and result were left out."""
        return self.size > INLINE_BYTES and not self.payload

    @property
    def timeline(self) -> list[Attempt | Event]:
        """Its attempts and events, oldest first."""
        evidence: list[Attempt | Event] = [*self.attempts, *self.events]
        return sorted(evidence, key=_time_of)

    @property
    def state(self) -> Badge:
        """What became of the step in the world."""
        if self.wait and self.wait.badge:
            return self.wait.badge
        return badge(self.effect)


def rows(steps: QuerySet[Step], *, evidence: bool = False, inline: int = INLINE_BYTES) -> list[Row]:
    """These steps. A payload and a result are read only if they have at most `inline` bytes."""
    sized = steps.defer("payload", "result").annotate(size=_size("payload") + _size("result"))
    if evidence:
        latest = Attempt.objects.order_by("-number")[:LATEST]
        sized = sized.prefetch_related(Prefetch("evidence", latest, to_attr="latest"))
    accounts = effects.of_steps(sized)
    by_id = {step.pk: Row(step, accounts[step.pk], step.size) for step in sized}
    _add_values({pk: row for pk, row in by_id.items() if row.size <= inline})
    if evidence:
        _add_evidence(by_id)
        _add_waits(by_id)
    return list(by_id.values())


def whole_row(step: Step, *, whole_result: bool) -> Row:
    """One step with all of its payload. What the run's page masks in it is masked here too."""
    [row] = rows(Step.objects.filter(pk=step.pk), evidence=True, inline=2**31)
    sized = step.run.steps.annotate(size=_size("payload") + _size("result"))
    near = sized.filter(size__lte=INLINE_BYTES).order_by(Abs(F("position") - step.position))
    others = [list(other) for other in near.values_list("payload", "result")[: 2 * WINDOW]]
    row.payload = values.whole(step.payload, beside=[step.result, others])
    if whole_result and step.result is not None:
        row.result = values.whole(step.result, beside=[step.payload, others])
    return row


def window(run: Run, start: str = "") -> dict[str, Any]:
    """The steps around where the run stands, or from the `start`-th."""
    step_ids = list(run.steps.values_list("pk", flat=True))
    if start.isascii() and start.isdigit():
        first = int(start[:9])
    else:
        first = _window_start(run, step_ids)
    shown = Step.objects.filter(pk__in=step_ids[first : first + WINDOW])
    return {
        "rows": rows(shown, evidence=True),
        "total": len(step_ids),
        "before": first,
        "earlier": max(first - WINDOW, 0),
        "after": max(len(step_ids) - first - WINDOW, 0),
        "later": first + WINDOW,
    }


def input_of(run: Run) -> str:
    """The run's input as masked text, if it has one."""
    if run.input is None:
        return ""
    return values.shown(run.input)


def _window_start(run: Run, step_ids: list[int]) -> int:
    """So that most of the window comes before the first unfinished step."""
    last_window = len(step_ids) - WINDOW
    if last_window <= 0:
        return 0
    unfinished = run.steps.unfinished().filter(refusal=None).values_list("pk", flat=True).first()
    if unfinished not in step_ids:
        return last_window
    return max(min(step_ids.index(unfinished) - WINDOW * 3 // 4, last_window), 0)


def _size(column: str) -> Coalesce:
    return Coalesce(Length(Cast(column, TextField())), 0)


def _time_of(evidence: Attempt | Event) -> datetime:
    if isinstance(evidence, Event):
        return evidence.at
    return evidence.started_at


def _add_values(by_id: dict[int, Row]) -> None:
    stored = Step.objects.filter(pk__in=by_id).values_list("pk", "payload", "result")
    # Masked together, since one step's secret may turn up unnamed in the next.
    for pk, payload, result in values.previews([list(step) for step in stored]):
        row = by_id[pk]
        row.payload = values.text(payload)
        row.gist = values.gist(payload)
        if result is not None:
            row.result = values.text(result)


def _add_waits(by_id: dict[int, Row]) -> None:
    for pk, wait in waits.of(Step.objects.filter(pk__in=by_id)).items():
        by_id[pk].wait = wait
    refused = [pk for pk, row in by_id.items() if row.step.refused]
    later = Step.objects.filter(
        run=OuterRef("run"), undoes=None, created_at__gt=OuterRef("closed_at")
    ).exclude(step_id=OuterRef("step_id"))
    went_on = Q(run__status=RunStatus.SUCCEEDED) | Q(Exists(later))
    stopped_its_run = Exists(Letter.objects.filter(step=OuterRef("pk")))
    caught = Step.objects.filter(went_on, ~stopped_its_run, pk__in=refused)
    for pk in caught.values_list("pk", flat=True):
        by_id[pk].caught = True


def _add_evidence(by_id: dict[int, Row]) -> None:
    steps = [row.step for row in by_id.values()]
    events = deliveries.by_step(steps, deliveries.events_of(steps).defer("result")[:MOST_EVENTS])
    for pk, row in by_id.items():
        row.attempts = row.step.latest[::-1]  # type: ignore[attr-defined]
        row.events = events[pk]

"""A run's steps as pages show them: a bounded window, with bounded and masked previews."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.db.models import Prefetch, Q, QuerySet, TextField
from django.db.models.functions import Cast, Coalesce, Length

from deadletters.cases import REPLAY, UNDO
from deadletters.edits import pretty
from deadletters.plans import undo_tool
from evidence.masking import mask
from evidence.models import Attempt, Event, Run, Step, StepStatus
from evidence.values import storable_text

WINDOW = 40  # steps on one page
LATEST = 10  # attempts shown for one step
INLINE_BYTES = 20_000  # a larger payload and result are read on the step's own page


@dataclass
class Row:
    step: Step
    size: int
    payload: str = ""
    result: str = ""
    gist: str = ""
    refused: list[str] = field(default_factory=list)  # recipients of a mail that others got
    attempts: list[Attempt] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    @property
    def too_large(self) -> bool:
        return self.size > INLINE_BYTES and not self.payload

    @property
    def timeline(self) -> list[Attempt | Event]:
        both: list[Attempt | Event] = [*self.attempts, *self.events]
        return sorted(both, key=lambda one: one.at if isinstance(one, Event) else one.started_at)

    @property
    def state(self) -> tuple[str, str]:
        """What became of the step in the world: a tone, and the words."""
        step = self.step
        if step.status == StepStatus.UNKNOWN or step.doubt:
            return "doubt", "In doubt"
        if step.undone_at:
            return "quiet", "Undone"
        if step.step_id == REPLAY and step.status == StepStatus.ACCEPTED:
            return "busy", "Handed back"
        if step.stands and step.tool and step.step_id != UNDO and not undo_tool(step):
            return "ok", "Done, cannot be undone"
        return _STATES[step.status]


_STATES = {
    "accepted": ("ok", "Done"),
    "rejected": ("bad", "Did not happen"),
    "pending": ("quiet", "Not started"),
    "running": ("busy", "In flight"),
    "retryable": ("busy", "Will be retried"),
}


def rows(steps: QuerySet[Step], *, evidence: bool = False, inline: int = INLINE_BYTES) -> list[Row]:
    given, got = (Coalesce(Length(Cast(name, TextField())), 0) for name in ("payload", "result"))
    steps = steps.defer("payload", "result").annotate(size=given + got)
    if evidence:
        latest = Attempt.objects.order_by("-number")[:LATEST]
        steps = steps.prefetch_related(Prefetch("evidence", latest, to_attr="latest"))
    found = {step.pk: Row(step, step.size) for step in steps}
    small = Step.objects.filter(pk__in=[pk for pk, row in found.items() if row.size <= inline])
    # Masked together, since one step's secret may turn up unnamed in the next.
    for pk, payload, result in previews(
        [list(row) for row in small.values_list("pk", "payload", "result")]
    ):
        row = found[pk]
        row.payload, row.gist = text(payload), _gist(payload)
        row.result = "" if result is None else text(result)
        if isinstance(result, dict) and isinstance(result.get("refused"), dict):
            row.refused = list(result["refused"])
    if evidence:
        _add_evidence(found)
    return list(found.values())


def window(run: Run, start: str = "") -> dict[str, Any]:
    """The steps around where the run stands, or from the `start`-th."""
    states = list(run.steps.values_list("pk", "status", "superseded"))
    waiting = (at for at, (_, status, old) in enumerate(states) if status != "accepted" and not old)
    first = min(next(waiting, len(states)) - WINDOW * 3 // 4, len(states) - WINDOW)
    first = max(int(start[:9]) if start.isascii() and start.isdigit() else first, 0)
    shown = [pk for pk, _, _ in states[first : first + WINDOW]]
    return {
        "rows": rows(Step.objects.filter(pk__in=shown), evidence=True),
        "total": len(states),
        "before": first,
        "earlier": max(first - WINDOW, 0),
        "after": max(len(states) - first - WINDOW, 0),
        "later": first + WINDOW,
    }


def previews(values: list[Any]) -> list[Any]:
    # Cut generously, masked, then cut to size, so that no half of a secret shows.
    return [_clip(value, 4000) for value in mask([_clip(value, 16_000) for value in values])]


def text(value: Any) -> str:
    return storable_text(pretty(value), 30_000)


def _clip(value: Any, longest: int, most: int = 200) -> Any:
    fewer = max(most // 2, 10)
    if isinstance(value, dict):
        kept = {key: _clip(part, longest, fewer) for key, part in islice(value.items(), most)}
        return kept | ({"…": "more keys"} if len(value) > most else {})
    if isinstance(value, list):
        return [_clip(part, longest, fewer) for part in value[:most]] + ["… more"] * (
            len(value) > most
        )
    if isinstance(value, str) and len(value) > longest:
        return value[:longest] + "… (cut short)"
    return value


def _gist(payload: Any) -> str:
    """A line that says which mail, or which charge."""
    if isinstance(payload, dict) and payload.keys() == {"payload", "result"}:  # an undo
        payload = payload["payload"]
    parts = []
    for key, value in payload.items() if isinstance(payload, dict) else ():
        shown = ", ".join(map(str, value)) if isinstance(value, list) else value
        if shown not in (None, "") and not isinstance(shown, dict) and key not in ("body", "html"):
            parts.append(f"{storable_text(key, 30)} {storable_text(str(shown), 60)}")
    return " · ".join(parts[:3])


def _add_evidence(found: dict[int, Row]) -> None:
    sent = defaultdict(list)
    for row in found.values():
        row.attempts = row.step.latest[::-1]  # type: ignore[attr-defined]
        if row.step.provider_message_id:
            sent[row.step.provider, row.step.provider_message_id].append(row)
    early = Q(step=None, provider_message_id__in=[message_id for _, message_id in sent])
    for event in Event.objects.filter(Q(step__in=found) | early).defer("result")[:1000]:
        for row in (
            [found[event.step_id]]
            if event.step_id
            else sent[event.source, event.provider_message_id]
        ):
            row.events.append(event)

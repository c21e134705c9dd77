"""A letter with its run and steps: what every plan and action starts from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from deadletters.models import OPEN, AuditEntry, Cause, Letter, LetterStatus
from evidence import bulk
from evidence.catalog import catalog
from evidence.errors import Conflict, NotFound
from evidence.models import Run, Step, StepStatus
from evidence.tools.sources import Source

# Nixie's own steps in a reported run: its two calls, and what became of a replay at the source.
OWN = REPLAY, UNDO, OUTCOME = "(replay)", "(compensation)", "(outcome)"

_PAST = {
    "letter.replay": "replayed it",
    "letter.resolve": "resolved its doubt",
    "letter.compensate": "started its compensation",
    "letter.discard": "discarded it",
    "letter.restore": "restored it",
    "letter.evidence": "recorded new evidence",
}


@dataclass(frozen=True)
class Case:
    letter: Letter
    steps: list[Step]  # every row of the run, without payloads and results

    @property
    def run(self) -> Run:
        return self.letter.run

    @property
    def forward(self) -> list[Step]:
        """The steps of the task itself, as they now stand."""
        return [step for step in self.steps if not step.superseded and not step.undoes_id]

    @property
    def undoing(self) -> list[Step]:
        return [step for step in self.steps if not step.superseded and step.undoes_id]

    @property
    def standing(self) -> list[Step]:
        return [step for step in self.steps if step.stands]

    @property
    def in_doubt(self) -> Step | None:
        return next((step for step in self.steps if step.status == StepStatus.UNKNOWN), None)

    @property
    def failed(self) -> Step | None:
        return next((step for step in self.steps if step.pk == self.letter.step_id), None)

    def trace(self) -> None:
        """Copy the state of the steps to the letter, where lists can read it. Does not save."""
        done = [step.step_id for step in self.forward if step.status == StepStatus.ACCEPTED]
        self.letter.completed_steps, self.letter.last_checkpoint = done, done[-1] if done else ""
        self.letter.effects, self.letter.doubt = len(self.standing), self.in_doubt is not None

    def move(self, status: LetterStatus | str) -> None:
        """Store a change of the letter, which makes every page opened before it stale."""
        letter = self.letter
        self.trace()
        letter.status, letter.version = status, letter.version + 1
        letter.settled_at = None if status in OPEN else letter.settled_at or timezone.now()
        trace = ["completed_steps", "last_checkpoint", "trace_known", "effects", "doubt"]
        letter.save(update_fields=["status", "version", "settled_at", "compensation_error", *trace])

    def require(self, status: LetterStatus) -> None:
        if self.letter.status != status:
            raise self.conflict(f"This letter is {self.letter.status.replace('_', ' ')}.")

    def conflict(self, what: str) -> Conflict:
        """Tell the loser of a race who came first."""
        acts = AuditEntry.objects.filter(target=str(self.letter), action__in=_PAST)
        if last := acts.order_by("id").last():
            when = timezone.localtime(last.at).strftime("%d %b %H:%M:%S %Z")
            route = f" in {last.via}" if last.via.startswith("batch") else ""
            what += f" {last.actor} {_PAST[last.action]}{route} at {when}: “{last.reason}”"
        return Conflict(what)


class ReportedCase(Case):
    """Work that ran elsewhere. Its completed steps are only names, on the letter. Rows are kept
    for the steps in doubt, and for Nixie's own calls to the source."""

    @property
    def source(self) -> Source | None:
        return catalog().source(self.run.source)

    @property
    def completed(self) -> list[str]:
        names = self.letter.completed_steps
        proven = (s for s in self.steps if s.status == StepStatus.ACCEPTED and s.step_id not in OWN)
        return names + [step.step_id for step in proven if step.step_id not in names]

    @property
    def forward(self) -> list[Step]:
        return [
            Step(step_id=name, status=StepStatus.ACCEPTED, effect="once") for name in self.completed
        ]

    @property
    def undoing(self) -> list[Step]:
        return [step for step in [self.row(UNDO)] if step]

    @property
    def standing(self) -> list[Step]:
        return [] if self.accepted(UNDO) else self.forward

    @property
    def payload(self) -> Any:
        """The original, or a person's edit of it."""
        sent = self.row(REPLAY)
        return (
            sent.payload["originalPayload"]
            if sent and sent.edited and sent.payload
            else self.run.input
        )

    def row(self, name: str) -> Step | None:
        return next((s for s in self.steps if s.step_id == name and not s.superseded), None)

    def accepted(self, name: str) -> bool:
        return (step := self.row(name)) is not None and step.status == StepStatus.ACCEPTED

    def trace(self) -> None:
        self.letter.completed_steps = self.completed
        self.letter.effects, self.letter.doubt = len(self.standing), self.in_doubt is not None


def of(letter: Letter, steps: list[Step]) -> Case:
    return (ReportedCase if letter.run.task_id else Case)(letter, steps)


def settle(some: list[Case], status: LetterStatus) -> None:
    """Close letters whose trace has not changed, in one statement."""
    Letter.objects.filter(pk__in=[case.letter.pk for case in some]).update(
        status=status, version=F("version") + 1, settled_at=timezone.now()
    )


def steps_of(run_ids: Iterable[int]) -> dict[int, list[Step]]:
    steps = defaultdict(list)
    heavy = ["payload", "result", "rationale", "intent", "addresses"]
    for step in bulk.read(Step.objects.filter(run__in=run_ids), *heavy):
        steps[step.run_id].append(step)
    return steps


def load(letter_ids: Iterable[int], *, lock: bool = False) -> list[Case]:
    letters = Letter.objects.filter(pk__in=letter_ids).order_by("pk")
    if lock:
        runs = Run.objects.filter(pk__in=letters.values("run")).order_by("pk")
        list(runs.select_for_update(no_key=True).values_list("pk"))
    found = bulk.read(letters, "traceback")
    ids = [letter.run_id for letter in found]
    by_id = {run.pk: run for run in bulk.read(Run.objects.filter(pk__in=ids), "input")}
    reported = Run.objects.filter(pk__in=[pk for pk, run in by_id.items() if run.task_id])
    for pk, payload in reported.values_list("pk", "input"):
        by_id[pk].input = payload
    causes, steps = Cause.objects.in_bulk({letter.cause_id for letter in found}), steps_of(ids)
    found = [letter for letter in found if letter.run_id in by_id]  # retention may come between
    for letter in found:
        letter.run, letter.cause = by_id[letter.run_id], causes[letter.cause_id]
        for step in steps[letter.run_id]:
            step._state.fields_cache = {"run": letter.run}
    return [of(letter, steps[letter.run_id]) for letter in found]


def get(letter_id: int, *, lock: bool = False) -> Case:
    if found := load([letter_id] if abs(letter_id) < 2**63 else [], lock=lock):
        return found[0]
    raise NotFound(f"There is no letter {letter_id}.")


@contextmanager
def locked(letter_id: int, version: int | None = None) -> Iterator[Case]:
    """A transaction for one action. `version` is the letter's as the person last saw it."""
    with transaction.atomic():
        case = get(letter_id, lock=True)
        if version is not None and version != case.letter.version:
            raise case.conflict("This letter changed after you opened it.")
        yield case

"""A letter with its run and steps: what every plan and action starts from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from deadletters.models import OPEN, AuditEntry, Letter, LetterStatus
from evidence.errors import Conflict, NotFound
from evidence.models import Run, Step, StepStatus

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
        trace = ["completed_steps", "last_checkpoint", "effects", "doubt", "compensation_error"]
        letter.save(update_fields=["status", "version", "settled_at", *trace])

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


def settle(some: list[Case], status: LetterStatus) -> None:
    """Close letters whose trace has not changed, in one statement."""
    Letter.objects.filter(pk__in=[case.letter.pk for case in some]).update(
        status=status, version=F("version") + 1, settled_at=timezone.now()
    )


def steps_of(run_ids: Iterable[int]) -> dict[int, list[Step]]:
    steps = defaultdict(list)
    heavy = ["payload", "result", "rationale", "intent", "addresses"]
    for step in Step.objects.filter(run__in=run_ids).defer(*heavy):
        steps[step.run_id].append(step)
    return steps


def load(letter_ids: Iterable[int], *, lock: bool = False) -> list[Case]:
    letters = Letter.objects.filter(pk__in=letter_ids).order_by("pk")
    if lock:
        runs = Run.objects.filter(pk__in=letters.values("run")).order_by("pk")
        list(runs.select_for_update(no_key=True).values_list("pk"))
    found = list(letters.select_related("run", "cause").defer("run__input", "traceback"))
    steps = steps_of([letter.run_id for letter in found])
    for letter in found:
        for step in steps[letter.run_id]:
            step.run = letter.run
    return [Case(letter, steps[letter.run_id]) for letter in found]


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
            raise case.conflict("This letter changed after you opened it, so nothing was done.")
        yield case

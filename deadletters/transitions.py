"""Every change of a letter's status. Each needs the run's lock.

Any change counts up the letter's version, which makes the pages that were opened before it stale.
To add a status, do as `evidence.transitions` says.
"""

from datetime import datetime
from typing import Any

from django.db.models import F
from django.utils import timezone

from deadletters.kinds import StoppedRun
from deadletters.models import OPEN, Letter, LetterStatus
from evidence.transitions.table import Table, Transition

PENDING_REVIEW = LetterStatus.PENDING_REVIEW
COMPENSATING = LetterStatus.COMPENSATING

TABLE = Table(initial=PENDING_REVIEW)
REPLAY = TABLE.allow(PENDING_REVIEW, to=LetterStatus.REPLAYED)
RESOLVE = TABLE.allow(PENDING_REVIEW, to=LetterStatus.RESOLVED)
START_COMPENSATION = TABLE.allow(PENDING_REVIEW, to=COMPENSATING)
FINISH_COMPENSATION = TABLE.allow(COMPENSATING, to=LetterStatus.COMPENSATED)
FAIL_COMPENSATION = TABLE.allow(COMPENSATING, to=PENDING_REVIEW)
DISCARD = TABLE.allow(PENDING_REVIEW, to=LetterStatus.DISCARDED)
UNDO_DISCARD = TABLE.allow(LetterStatus.DISCARDED, to=PENDING_REVIEW)

_TRACE = ["completed_steps", "last_checkpoint", "trace_known", "effects", "doubt"]


def open_letter(stopped: StoppedRun) -> None:
    """Store the new letter of a run that has just stopped."""
    stopped.update_trace()
    stopped.letter.save()


def take_in(letter: Letter, status: LetterStatus, *, settled_at: datetime) -> None:
    """An unsaved letter from elsewhere starts in the status that it had reached there."""
    assert letter.pk is None
    letter.status = status
    if status not in OPEN:  # history, which is neither news nor work of today
        letter.arrived_at = letter.created_at
        letter.settled_at = max(settled_at, letter.created_at)


def replay(letters: list[Letter]) -> None:
    """Their runs go on, with any doubt that is resent. One that fails again gets a new letter."""
    _settle_all(letters, REPLAY, doubt=False)


def discard(letters: list[Letter]) -> None:
    """Their runs are given up."""
    _settle_all(letters, DISCARD)


def undo_discard(stopped: StoppedRun) -> None:
    """A discarded letter returns to review."""
    _move(stopped, UNDO_DISCARD)


def resolve(stopped: StoppedRun) -> None:
    """The step in doubt did happen, and the run goes on."""
    _move(stopped, RESOLVE)


def start_compensation(stopped: StoppedRun) -> None:
    """The run's effects are being undone."""
    stopped.letter.compensation_error = ""
    _move(stopped, START_COMPENSATION)


def finish_compensation(stopped: StoppedRun) -> None:
    """Whatever could be undone has been."""
    _move(stopped, FINISH_COMPENSATION)


def fail_compensation(stopped: StoppedRun, error: str) -> None:
    """An undo failed, and the letter returns to review."""
    stopped.letter.compensation_error = error
    _move(stopped, FAIL_COMPENSATION)


def revise(stopped: StoppedRun) -> None:
    """More is known about the run's steps, and the letter keeps its status."""
    stopped.update_trace()
    stopped.letter.version += 1
    stopped.letter.save(
        update_fields=["status", "version", "settled_at", "compensation_error", *_TRACE]
    )


def _move(stopped: StoppedRun, transition: Transition) -> None:
    letter = stopped.letter
    transition.apply(letter)
    if letter.status in OPEN:
        letter.settled_at = None
    else:
        letter.settled_at = timezone.now()
    revise(stopped)


def _settle_all(letters: list[Letter], transition: Transition, **changes: Any) -> None:
    """In one statement, for letters whose steps have not changed."""
    for letter in letters:
        transition.apply(letter)
    rows = Letter.objects.filter(pk__in=[letter.pk for letter in letters])
    changes |= {"version": F("version") + 1, "settled_at": timezone.now()}
    rows.update(status=transition.target, **changes)

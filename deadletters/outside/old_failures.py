"""A file's failure that is dated before its task's letter was settled.

A second letter for it would invite a second replay. But the file's clock is not Nixie's, so its
date cannot show that the failure is not the replay's. Only what the letter surely covers gets no
letter; the rest gets one, with a warning.
"""

from datetime import timedelta

from deadletters.models import OPEN, Letter
from deadletters.outside.records import MessageRecord, Record
from evidence.access import Actor

SAME_MOMENT = timedelta(seconds=2)  # two systems that see one failure each note their own time


def predates_settling(record: Record, letter: Letter) -> bool:
    """Whether it is dated before this letter of its task was settled in this Nixie."""
    if isinstance(record, MessageRecord) or record.status not in OPEN or letter.status in OPEN:
        return False
    if letter.version == 1:  # it came settled, from a Nixie that may have had both as letters
        return False
    if record.enqueued_at is None or letter.settled_at is None:
        return False
    return record.enqueued_at < letter.settled_at


def is_covered(record: Record, letter: Letter) -> bool:
    """Whether it is this settled letter's own failure or an earlier one, and tells nothing new."""
    if record.enqueued_at is None or record.enqueued_at > letter.created_at + SAME_MOMENT:
        return False
    if not predates_settling(record, letter):
        return False
    return _is_same_work(record, letter) and not _names_other_steps(record, letter)


def warn(letter: Letter, *, actor: Actor) -> None:
    """Note on a new letter that its previous one may have dealt with its failure."""
    note = (
        f"Its file dates this failure before letter {letter.previous_id} of the same task was "
        "settled. Check that the work is still to be done."
    )
    letter.notes.create(author=actor.name, text=note)


def _is_same_work(record: Record, letter: Letter) -> bool:
    """A system may use a task's id again. A payload that is not whole cannot be compared."""
    if record.workflow not in ("", letter.run.workflow):
        return False
    return bool(record.payload_problem) or record.original_payload in (None, letter.run.input)


def _names_other_steps(record: Record, letter: Letter) -> bool:
    trace = record.execution_trace
    named = {*(trace.completed_steps or []), *trace.unknown_steps}
    known = {*letter.completed_steps, *letter.run.steps.values_list("step_id", flat=True)}
    return not named <= known

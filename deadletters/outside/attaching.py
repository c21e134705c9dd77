"""Gives a source to tasks that were taken in without one, so that they can be handed back."""

from collections import defaultdict
from enum import StrEnum

from django.db.models import F

from deadletters import actions, causes, queue_messages
from deadletters.models import Letter, QueueMessage
from evidence.access import Actor
from evidence.letters import Failure
from evidence.models import LIVE, Run, Step, StopReason


class Attachment(StrEnum):
    """What became of a task that had no source."""

    DONE = "attached"
    TAKEN = "not_attached"  # a task has one open letter, and the source has one with this id


def attach(task_ids: list[str], source: str, *, actor: Actor) -> dict[str, Attachment]:
    """Move these tasks to the source, with their history. Says what became of each that had none.

    Call it in a transaction.
    """
    same_ids = Run.objects.reported().filter(task_id__among=task_ids)
    locked = Run.objects.filter(pk__in=same_ids.filter(source__in=["", source]).lock())
    live = locked.filter(LIVE).values_list("task_id", flat=True)
    taken = set(live.filter(source="")) & set(live.filter(source=source))
    free = locked.filter(source="").exclude(task_id__in=taken)
    letters = list(
        Letter.objects.filter(run__in=free).select_related("run", "cause").defer("run__input")
    )
    free.update(source=source)
    for letter in letters:
        letter.run.source = source
        actions.record(letter, actor, "attach", source=source)
    _regroup(letters)
    _join_fifo_groups(letters)
    attached = {letter.run.task_id: Attachment.DONE for letter in letters}
    return attached | dict.fromkeys(taken, Attachment.TAKEN)


def _regroup(letters: list[Letter]) -> None:
    """A cause names the source. Pages that were opened before are stale."""
    failures = [(letter.run, _failure(letter)) for letter in letters]
    by_cause = defaultdict(list)
    for letter, cause in zip(letters, causes.causes_of(failures), strict=True):
        by_cause[cause].append(letter.pk)
    for cause, letter_ids in by_cause.items():
        Letter.objects.filter(pk__in=letter_ids).update(cause=cause, version=F("version") + 1)


def _join_fifo_groups(letters: list[Letter]) -> None:
    """So that they stand in one line with the messages that are drained from the source."""
    of_letters = QueueMessage.objects.filter(run__in=[letter.run_id for letter in letters])
    messages = list(of_letters.exclude(group="").select_related("run"))
    for message in messages:
        run = message.run
        match run.input:
            case {"groupId": str(group_id)}:
                message.group = queue_messages.group_of(run.source, run.workflow, group_id)
    QueueMessage.objects.bulk_update(messages, ["group"])


def _failure(letter: Letter) -> Failure:
    step = Step(tool=letter.cause.tool, provider=letter.cause.provider)
    return Failure(StopReason(letter.reason), letter.error_code, letter.error_message, step)

"""What a queue message's relation to others means for its replay.

A FIFO group goes back in its order, one message at a time. A message that may be a second copy
of another goes back only when a person has looked at it.
"""

from django.db.models import Q, QuerySet

from deadletters.blockers import Blocker, Code
from deadletters.models import BatchItem, Letter, LetterStatus, QueueMessage
from evidence.models import RunStatus
from evidence.values import digest

_ORDER = ["group", "sent_at", "arrival"]
_UNSENT = [RunStatus.DEAD, RunStatus.RUNNING]


def group_of(source: str, queue: str, group_id: str) -> str:
    """What is stored for a FIFO group, whose id is unique only within its queue."""
    return digest([source, queue, group_id])


def earlier_unsent(letter: Letter) -> Letter | None:
    """The letter of the first message of its group that must go before this one, if any must."""
    own = QueueMessage.objects.filter(run=letter.run_id).exclude(group="").first()
    if own is None:
        return None
    before = Q(sent_at__lt=own.sent_at) | Q(sent_at=own.sent_at, arrival__lt=own.arrival)
    unsent = QueueMessage.objects.filter(before, group=own.group, run__status__in=_UNSENT)
    if first := unsent.order_by(*_ORDER).first():
        return Letter.objects.filter(run=first.run_id).latest("pk")
    return None


def order_blocker(letter: Letter) -> Blocker | None:
    """Why replaying this letter now would break the order of its group."""
    if letter.run.task_id and (earlier := earlier_unsent(letter)):
        return Blocker(Code.OUT_OF_ORDER, {"letter": earlier.pk})
    return None


def held_back(letter_ids: list[int]) -> dict[int, Blocker]:
    """Those of these letters that a batch of them must not replay."""
    chosen = QueueMessage.objects.filter(run__letters__pk__among=letter_ids)
    copies = chosen.exclude(copy_of="").values_list("run__letters", flat=True)
    held = dict.fromkeys(copies, Blocker(Code.POSSIBLE_COPY))
    going = set(letter_ids) - held.keys()
    waiting = QueueMessage.objects.filter(
        group__in=chosen.exclude(group="").values("group"),
        run__letters__status=LetterStatus.PENDING_REVIEW,
    )
    interrupted = set()
    for group, letter_id in waiting.order_by(*_ORDER).values_list("group", "run__letters"):
        if letter_id not in going:
            interrupted.add(group)
        elif group in interrupted:
            held[letter_id] = Blocker(Code.OUT_OF_ORDER)
    return held


def whose_turn_it_is(waiting: QuerySet[BatchItem]) -> QuerySet[BatchItem]:
    """Of each group only the first of these items, and none while one of it is being sent."""
    grouped = QueueMessage.objects.exclude(group="")
    among_them = grouped.filter(run__in=waiting.values("letter__run"))
    if not among_them.exists():
        return waiting
    being_sent = grouped.filter(run__status=RunStatus.RUNNING).values("group")
    firsts = among_them.exclude(group__in=being_sent).order_by(*_ORDER).distinct("group")
    ungrouped = ~Q(letter__run__in=grouped.values("run"))
    return waiting.filter(ungrouped | Q(letter__run__in=firsts.values("run")))


def possible_copies(letter: Letter) -> QuerySet[Letter]:
    """The first letters of the other messages that may be this very message."""
    if not letter.run.task_id:
        return Letter.objects.none()
    own = QueueMessage.objects.filter(run=letter.run_id).exclude(copy_of="").first()
    original = own.copy_of if own else letter.run.run_id
    copies = QueueMessage.objects.exclude(copy_of="").filter(copy_of=original)
    run_ids = [original, *copies.values_list("run__run_id", flat=True)[:10]]
    others = Letter.objects.filter(run__run_id__in=run_ids).exclude(run=letter.run_id)
    return others.order_by("run", "pk").distinct("run")

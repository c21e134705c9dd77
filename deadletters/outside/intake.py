"""Takes in failures from elsewhere, each once.

Each becomes a run, whose id is made of the source, the task and the time, so that a record is
known again even after retention has removed it.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import zip_longest

from django.db import transaction
from django.utils import timezone

from deadletters import audit
from deadletters.models import OPEN, Letter
from deadletters.outside import attaching, handback, message_tasks, old_failures, storing
from deadletters.outside.attaching import Attachment
from deadletters.outside.records import MessageRecord, Record
from deadletters.outside.storing import NewLetter
from deadletters.search import run_id_stem
from evidence import bulk, teams
from evidence.access import Actor
from evidence.locks import Lock
from evidence.models import LIVE, RemovedRun, Run
from evidence.values import digest

Task = tuple[str, str]  # a source, and a task's id there


class Result(StrEnum):
    """What became of a record."""

    ADDED = "added"
    JOINED = "joined"  # its task's open letter, or one that was settled after it failed
    KNOWN = "already_there"


@dataclass
class Arrival:
    """One record, and what became of it."""

    record: Record
    run_id: str
    result: Result = Result.KNOWN
    letter_id: int | None = None
    attachment: Attachment | None = None  # if it was known without its source

    @property
    def task(self) -> Task:
        """The task that the record is about."""
        return self.record.source, self.record.task_id


@transaction.atomic
def take(
    records: list[Record], *, actor: Actor, stored: bool = False, alone: bool = True
) -> list[Arrival]:
    """Make letters of the records that are new.

    `stored` records may be read again, so one without a time is known by its content, and a
    source may be named the one time and not the other. Only a transaction that will be rolled back
    need not be `alone`.
    """
    actor.require("submit runs")
    for record in records:
        teams.require_report(workflow=record.workflow, source=record.source)
    if alone:
        Lock.INTAKE.take()
    if drained := _drained_among(records):
        message_tasks.attach_imported(drained, actor)
        message_tasks.number_deliveries(drained)
    arrivals = [Arrival(record, _run_id(record, stored=stored)) for record in records]
    known = _known(arrivals)
    new: dict[str, Arrival] = {}  # the first with each run id
    for arrival in arrivals:
        if arrival.run_id not in known:
            new.setdefault(arrival.run_id, arrival)
    with audit.together():
        if stored:
            known |= _known_with_or_without_source(list(new.values()), actor)
            new = {run_id: arrival for run_id, arrival in new.items() if run_id not in known}
        messages = _messages_among(new)
        message_tasks.assign(messages, actor)
        for turn in _turns(list(new.values())):
            _take_turn(turn, actor, stored=stored)
        message_tasks.store_relations(messages)
    letter_ids = known | {run_id: arrival.letter_id for run_id, arrival in new.items()}
    for arrival in arrivals:
        arrival.letter_id = letter_ids[arrival.run_id]
    return arrivals


def _run_id(record: Record, *, stored: bool) -> str:
    if isinstance(record, MessageRecord):
        return message_tasks.run_id_of(record)
    if record.enqueued_at:
        occasion = record.enqueued_at.astimezone(UTC).isoformat()
    elif stored or record.status not in OPEN:
        occasion = digest(record.identity)
    else:
        occasion = timezone.now().isoformat()
    return run_id_of(record.source, record.task_id, occasion)


def run_id_of(source: str, task_id: str, occasion: str) -> str:
    """The id of the run that holds one failure of a task. `occasion` is its time, if known."""
    unique = digest([source, task_id, occasion])[:16]
    return f"{run_id_stem(task_id)}~{unique}"  # no other has a tilde


def _drained_among(records: list[Record]) -> list[MessageRecord]:
    return [record for record in records if isinstance(record, MessageRecord) and record.drained]


def _messages_among(new: dict[str, Arrival]) -> dict[str, MessageRecord]:
    return {
        run_id: arrival.record
        for run_id, arrival in new.items()
        if isinstance(arrival.record, MessageRecord)
    }


def _known(arrivals: list[Arrival]) -> dict[str, int | None]:
    """The run ids that were taken in before, each with its letter if it has its own."""
    run_ids = [arrival.run_id for arrival in arrivals]
    known: dict[str, int | None] = dict.fromkeys(RemovedRun.among(run_ids))
    newest_first = Letter.objects.filter(run__run_id__among=run_ids).order_by("-pk")
    known.update(newest_first.values_list("run__run_id", "pk"))
    # Two messages may have one id and one time.
    exported = [arrival for arrival in arrivals if not isinstance(arrival.record, MessageRecord)]
    known.update(_written_here(exported))
    return known


def _known_with_or_without_source(arrivals: list[Arrival], actor: Actor) -> dict[str, int | None]:
    """As `_known`, for records that came before with a source or now do. That attaches it."""
    pairs = _twins(arrivals)
    known_twins = _known([twin for _, twin in pairs])
    known = {}
    by_source = defaultdict(list)
    for arrival, twin in pairs:
        if twin.run_id in known_twins:
            arrival.letter_id = known[arrival.run_id] = known_twins[twin.run_id]
            by_source[arrival.record.source].append(arrival)
    by_source.pop("", None)
    for source, named in by_source.items():
        _attach(named, source, actor)
    return known


def _twins(arrivals: list[Arrival]) -> list[tuple[Arrival, Arrival]]:
    """Each as it would have come without its source, or with one that its task has."""
    unnamed = [arrival.record.task_id for arrival in arrivals if not arrival.record.source]
    with_source = Run.objects.reported().filter(task_id__among=unnamed).exclude(source="")
    sources = defaultdict(set)
    for task_id, source in with_source.values_list("task_id", "source"):
        sources["", task_id].add(source)
    pairs = []
    for arrival in arrivals:
        others = {""} if arrival.record.source else sources[arrival.task]
        for source in others:
            record = arrival.record.model_copy(update={"source": source})
            pairs.append((arrival, Arrival(record, _run_id(record, stored=True))))
    return pairs


def _attach(arrivals: list[Arrival], source: str, actor: Actor) -> None:
    """A message's task may have another id than the message, so its letter is asked."""
    letter_ids = [arrival.letter_id for arrival in arrivals if arrival.letter_id]
    letters = Letter.objects.filter(pk__in=letter_ids)
    of_letter: dict[int | None, str] = dict(letters.values_list("pk", "run__task_id"))
    task_ids = [of_letter.get(arrival.letter_id, arrival.record.task_id) for arrival in arrivals]
    attachments = attaching.attach(task_ids, source, actor=actor)
    for arrival, task_id in zip(arrivals, task_ids, strict=True):
        arrival.attachment = attachments.get(task_id)
    attached = [arrival for arrival in arrivals if arrival.attachment == Attachment.DONE]
    # By these the records are known again, when the source itself reports them.
    bulk.insert(RemovedRun(run_id=arrival.run_id) for arrival in attached)


def _written_here(arrivals: list[Arrival]) -> dict[str, int]:
    """Nixie's own export brings back letters that it wrote itself. Their ids, by run id."""
    names = {arrival.record.task_id for arrival in arrivals}
    by_run_id = Run.objects.filter(run_id__among=names).values_list("pk", flat=True)
    by_task_id = Run.objects.reported().filter(task_id__among=names).values_list("pk", flat=True)
    letters = Letter.objects.filter(run__among=[*by_run_id, *by_task_id])
    letter_ids: dict[tuple[str, str, datetime | None], int] = {}
    for pk, source, task_id, run_id, created_at in letters.values_list(
        "pk", "run__source", "run__task_id", "run__run_id", "created_at"
    ):
        letter_ids[source, task_id or run_id, created_at] = pk
    written = {}
    for arrival in arrivals:
        if letter_id := letter_ids.get((*arrival.task, arrival.record.enqueued_at)):
            written[arrival.run_id] = letter_id
    return written


def _turns(arrivals: list[Arrival]) -> list[list[Arrival]]:
    """In groups that have at most one record of each task."""
    by_task = defaultdict(list)
    for arrival in arrivals:
        by_task[arrival.task].append(arrival)
    return [list(filter(None, turn)) for turn in zip_longest(*by_task.values())]


def _take_turn(arrivals: list[Arrival], actor: Actor, *, stored: bool) -> None:
    latest, live_runs = _lock_tasks(arrivals)
    added = []
    new_letters = []
    for arrival in arrivals:
        previous = latest.get(arrival.task)
        if previous and stored and old_failures.is_covered(arrival.record, previous):
            _count_as_part_of(previous, arrival)
            storing.note_old_failure(arrival.record, previous, actor=actor)
            continue
        if previous and previous.run_id in live_runs:
            if arrival.record.status not in OPEN:  # history, which changes nothing
                previous = None
            elif previous.status in OPEN:
                _count_as_part_of(previous, arrival)
                storing.join(arrival.record, previous.pk, actor=actor)
                continue
            else:
                handback.failed_again(previous.run)
        added.append(arrival)
        new_letters.append(NewLetter(arrival.record, arrival.run_id, previous))
    for arrival, letter in zip(added, storing.add(new_letters), strict=True):
        arrival.result = Result.ADDED
        arrival.letter_id = letter.pk
        previous = latest.get(arrival.task)
        if previous and stored and old_failures.predates_settling(arrival.record, previous):
            old_failures.warn(letter, actor=actor)


def _lock_tasks(arrivals: list[Arrival]) -> tuple[dict[Task, Letter], set[int]]:
    """Each task's latest letter, and the ids of the runs that are not over."""
    task_ids = [arrival.record.task_id for arrival in arrivals]
    locked = Run.objects.reported().filter(task_id__among=task_ids).lock()
    live_runs = set(Run.objects.filter(LIVE, pk__in=locked).values_list("pk", flat=True))
    last_letters = Letter.objects.filter(run__in=locked, next=None).order_by("pk")
    latest: dict[Task, Letter] = {}
    for letter in last_letters.select_related("run").defer("run__input"):
        task = (letter.run.source, letter.run.task_id)
        if task not in latest or latest[task].run_id not in live_runs:  # a live one comes first
            latest[task] = letter
    return latest, live_runs


def _count_as_part_of(letter: Letter, arrival: Arrival) -> None:
    arrival.result = Result.JOINED
    arrival.letter_id = letter.pk
    RemovedRun.objects.create(run_id=arrival.run_id)  # by which the record is known again

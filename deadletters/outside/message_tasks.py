"""Tells queue messages apart: which is known already, which is a replay, which may be a copy.

Publishers use an id twice, and one message may die in two queues. So a message joins a task only
if it is that task's replay, and otherwise gets a task id that no other has. All of this needs the
lock that `intake` takes.
"""

from collections import Counter
from typing import Any

from django.db.models import Q
from django.db.models.functions import Length

from deadletters import queue_messages
from deadletters.kinds.reported import REPLAY
from deadletters.models import Letter, QueueMessage
from deadletters.outside import attaching, handback
from deadletters.outside.attaching import Attachment
from deadletters.outside.records import MessageRecord
from deadletters.search import run_id_stem
from evidence import bulk
from evidence.access import Actor
from evidence.models import RemovedRun, Run, RunStatus, Step
from evidence.reconciliation import deliveries
from evidence.tools.sources import message_bodies
from evidence.values import digest


def run_id_of(record: MessageRecord) -> str:
    """The id by which the message is known again. Those of its copies begin with it."""
    if record.copy_number == 1:
        return _first_run_id(record)
    return f"{_first_run_id(record)}.{record.copy_number}"


def attach_imported(drained: list[MessageRecord], actor: Actor) -> None:
    """Give their source to the open letters that a file has made of these messages without one."""
    by_imported_id = {_id_without_source(record): record for record in drained}
    waiting = Run.objects.filter(source="", status=RunStatus.DEAD)
    for first in waiting.filter(run_id__among=list(by_imported_id)).values_list(
        "run_id", flat=True
    ):
        record = by_imported_id[first]
        equals = waiting.filter(Q(run_id=first) | Q(run_id__startswith=f"{first}."))
        run_ids = dict(equals.values_list("task_id", "run_id"))
        attachments = attaching.attach(list(run_ids), record.source, actor=actor)
        for task_id, run_id in run_ids.items():
            if attachments.get(task_id) == Attachment.DONE:
                known_again_by = _first_run_id(record) + run_id.removeprefix(first)
                RemovedRun.objects.get_or_create(run_id=known_again_by)


def number_deliveries(drained: list[MessageRecord]) -> None:
    """Give each delivery that is or may be a message of its own the next number among its equals.

    Only a redelivery with an id is taken for a message that has its letter already.
    """
    first_ids = [_first_run_id(record) for record in drained]
    stored = Counter({first: _highest_number(first) for first in _existing(first_ids)})
    highest = stored.copy()
    recognised: Counter[str] = Counter()
    for record, first in zip(drained, first_ids, strict=True):
        if record.has_id and record.redelivered and recognised[first] < stored[first]:
            recognised[first] += 1
            record.copy_number = recognised[first]
            continue
        may_be_redelivery = record.redelivered and stored[first]
        shares_an_id = record.has_id and highest[first]
        if may_be_redelivery or shares_an_id:
            record.copy_of = _original_of(record)
        highest[first] += 1
        record.copy_number = highest[first]


def assign(new: dict[str, MessageRecord], actor: Actor) -> None:
    """Set the task ids of these new records, which are given by their run ids."""
    own_ids = [record.task_id for record in new.values()]
    same_ids = Run.objects.reported().filter(task_id__among=own_ids)
    taken = set(same_ids.values_list("source", "task_id"))
    replays = _replays(new)
    successors: dict[int, str] = {}  # by the replayed run
    for run_id, record in new.items():
        if replay := replays.get(run_id):
            run = Run.objects.select_for_update(no_key=True).defer("input").get(pk=replay.run_id)
            record.copy_of = successors.get(run.pk) or _successor(run)
            if not record.copy_of:
                successors[run.pk] = run_id
                _continue(run, replay, record, actor)
                continue
        if (record.source, record.task_id) in taken:
            record.task_id += "~" + run_id.partition("~")[2]
        taken.add((record.source, record.task_id))


def store_relations(new: dict[str, MessageRecord]) -> None:
    """Note the groups and the possible copies among these records, which now have their runs."""
    related = {run_id: record for run_id, record in new.items() if record.group or record.copy_of}
    letters = Letter.objects.filter(run__run_id__in=related)
    earlier = "previous__run__queue_message__"
    rows = []
    place = [earlier + "group", earlier + "sent_at", earlier + "arrival"]
    for run_id, run_pk, created_at, group, sent_at, arrival in letters.values_list(
        "run__run_id", "run", "created_at", *place
    ):
        record = related[run_id]
        row = QueueMessage(run_id=run_pk, copy_of=record.copy_of)
        row.sent_at = sent_at or created_at
        row.arrival = arrival or run_pk
        if record.group:
            row.group = group or queue_messages.group_of(
                record.source, record.workflow, record.group
            )
        rows.append(row)
    bulk.insert(rows)


def _first_run_id(record: MessageRecord) -> str:
    return _id_under(record.source, record)


def _id_without_source(record: MessageRecord) -> str:
    return _id_under("", record)


def _id_under(source: str, record: MessageRecord) -> str:
    unique = digest([source, record.fingerprint])[:16]
    return f"{run_id_stem(record.task_id)}~{unique}"


def _original_of(record: MessageRecord) -> str:
    """The run id of the first of its equals. One that was attached has kept the id that it had."""
    imported_id = _id_without_source(record)
    if Run.objects.filter(run_id=imported_id, source=record.source).exists():
        return imported_id
    return _first_run_id(record)


def _existing(run_ids: list[str]) -> set[str]:
    present = Run.objects.filter(run_id__in=run_ids).values_list("run_id", flat=True)
    return {*present, *RemovedRun.among(run_ids)}


def _highest_number(first_run_id: str) -> int:
    numbers = [1]
    for model in (Run, RemovedRun):
        copies = model._default_manager.filter(run_id__startswith=f"{first_run_id}.")
        by_number = copies.order_by(Length("run_id"), "run_id").values_list("run_id", flat=True)
        if last := by_number.last():
            numbers.append(int(last.rpartition(".")[2]))
    highest = max(numbers)
    while RemovedRun.among([f"{first_run_id}.{highest + 1}"]):  # an erasure has concealed its id
        highest += 1
    return highest


def _replays(new: dict[str, MessageRecord]) -> dict[str, Step]:
    """The replay that each message is, by its mark or by the id that its broker gave it."""
    own_ids = [record.task_id for record in new.values()]
    sent = Step.objects.exclude(provider_message_id="").filter(step_id=REPLAY)
    named = sent.filter(provider_message_id__in=own_ids).select_related("run").defer("run__input")
    by_id = {step.provider_message_id: step for step in named}
    replays = {}
    for run_id, record in new.items():
        step = by_id.get(record.task_id)
        step = step or deliveries.referred_to(record.replay_key, step_id=REPLAY)
        # A consumer may copy the mark to the messages that it sends itself.
        if step and step.run.source == record.source and _is_same(_sent(step), record):
            replays[run_id] = step
    return replays


def _sent(replay: Step) -> Any:
    return (replay.payload or {}).get("originalPayload")


def _is_same(sent: Any, record: MessageRecord) -> bool:
    if sent is None:  # retention has dropped it
        return True
    died = record.original_payload
    if not isinstance(sent, dict) or "bodyFormat" not in sent:  # the source was of another kind
        return False
    return _content(sent) == _content(died)


def _content(payload: dict[str, Any]) -> bytes:
    return message_bodies.content_of(payload["body"], payload["bodyFormat"])


def _successor(run: Run) -> str:
    """The id of the run that an earlier death of this run's replay has got, if there was one."""
    later = Letter.objects.filter(previous__run=run).exclude(run=run)
    return later.values_list("run__run_id", flat=True).first() or ""


def _continue(run: Run, replay: Step, record: MessageRecord, actor: Actor) -> None:
    record.task_id = run.task_id
    if not record.original_payload["queue"] and (sent := _sent(replay)):
        record.original_payload["queue"] = sent["queue"]
        record.workflow = run.workflow
    handback.replay_arrived(run, actor)

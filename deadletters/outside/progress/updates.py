"""What a worker says of a task, and what it is told to do."""

from enum import StrEnum
from typing import Any

from django.db import transaction
from django.db.models import Func, IntegerField
from django.db.models.functions import Now
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from deadletters.models import ProgressStatus, TaskProgress
from deadletters.outside import handback, records
from deadletters.outside.progress import losses
from evidence import teams
from evidence.access import Actor
from evidence.values import digest

_THIS_CONNECTION = Func(function="pg_backend_pid", output_field=IntegerField())
ID = r"^[A-Za-z0-9_-]{1,64}$"
_OPTIONAL_ID = r"^[A-Za-z0-9_-]{0,128}$"


class Update(BaseModel):
    """One try's word. It has the whole trace, so one that is lost or repeated does no harm."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    id: str = Field(pattern=ID, description="The same in each retry and delivery of the task.")
    holder: str = Field(pattern=ID, description="New for each try.")
    status: ProgressStatus
    retries: int = Field(0, ge=0, lt=2**31)
    revision: int = Field(0, ge=0, lt=2**31, description="Grows with each change of the trace.")
    key: str = Field("", pattern=_OPTIONAL_ID, description="Of the replay or undo that it is.")
    comes_back: bool = Field(False, description="The broker delivers it again if it is lost.")
    requeued: bool = Field(False, description="The task itself has put its message back.")
    redelivered: bool = False
    message_id: str = Field("", pattern=r"^[ -~]{0,64}$")
    replaces: str = Field("", pattern=_OPTIONAL_ID, description="A holder known to be dead.")
    waited: float = Field(0, ge=0, le=86400, description="Seconds since it was told to wait.")
    record: dict[str, Any] = Field(description="As it would be reported now.")


class Next(StrEnum):
    """What the try is to do."""

    GO = "go"
    WAIT = "wait"  # another has the task, and it is not yet known whether that one is alive
    DROP = "drop"  # another has the task, or has ended it, or a person has it


@transaction.atomic
def hear(update: Update, *, actor: Actor) -> tuple[Next, TaskProgress]:
    """Note it, if it is the holder's word or makes a new holder."""
    actor.require("submit runs")
    record = records.read(update.record, "record")
    teams.require_report(workflow=record.workflow, source=record.source)
    first = {"holder": update.holder, "status": ProgressStatus.RUNNING, "heard_at": timezone.now()}
    progress, is_new = TaskProgress.objects.select_for_update().get_or_create(
        id=digest([record.source, update.id]), defaults=first
    )
    if is_new:
        _begin(progress, update)
    elif update.holder != progress.holder:
        if (turn := _turn_of_another(progress, update)) != Next.GO:
            if update.status == ProgressStatus.FAILED:
                losses.report(record, key=update.key, actor=actor)
            return turn, progress
        _hand_over(progress, update)
    elif not _is_news(progress, update):
        return (Next.DROP if progress.has_ended else Next.GO), progress
    return _note(progress, update, record, actor), progress


def heartbeat(holders: list[str], *, actor: Actor) -> None:
    """These tries are still running."""
    actor.require("submit runs")
    running = TaskProgress.objects.filter(
        holder__in=holders, record__isnull=False, status=ProgressStatus.RUNNING
    )
    with transaction.atomic():  # one that is locked is being heard from
        unlocked = running.select_for_update(skip_locked=True).values_list("pk", flat=True)
        rows = TaskProgress.objects.filter(pk__in=list(unlocked))
        rows.update(heard_at=Now(), heard_by=_THIS_CONNECTION, missed_at=None)
    losses.keep_listening()


def _begin(progress: TaskProgress, update: Update) -> None:
    progress.revision = 0
    progress.trace = {"stepResults": handback.results_sent(update.key)}
    progress.letter = None
    progress.key = update.key
    progress.comes_back = update.comes_back
    progress.message_id = update.message_id if update.retries == 0 else ""


def _is_news(progress: TaskProgress, update: Update) -> bool:
    """The holder's words may overtake each other, as two threads send them."""
    if progress.has_ended:
        return update.status == ProgressStatus.LOST and update.revision > progress.revision
    return update.revision >= progress.revision or update.status != ProgressStatus.RUNNING


def _turn_of_another(progress: TaskProgress, update: Update) -> Next:
    if update.retries > progress.retries:
        return Next.GO
    is_over = progress.status not in (ProgressStatus.RUNNING, ProgressStatus.RETRIED)
    if is_over and _is_sent_anew(progress, update):
        return Next.GO
    if update.retries < progress.retries:
        return Next.DROP
    if update.revision > progress.revision:  # it went on while Nixie could not be reached
        return Next.GO
    if progress.has_ended or progress.letter_id:
        return Next.DROP
    if update.replaces == progress.holder:
        return Next.GO
    if update.status != ProgressStatus.RUNNING:
        return Next.DROP
    if progress.status == ProgressStatus.LOST:
        return Next.GO
    return _turn_beside_a_holder(progress, update)


def _turn_beside_a_holder(progress: TaskProgress, update: Update) -> Next:
    silent_for = losses.seconds_of_silence(progress)
    if silent_for < update.waited:  # so it is alive
        progress.comes_back = False  # the broker forgets a message that is dropped
        progress.save(update_fields=["comes_back"])
        return Next.DROP
    if silent_for < losses.lease():
        return Next.WAIT
    if update.waited >= losses.lease() or losses.was_listening(progress):
        return Next.GO
    return Next.WAIT


def _is_sent_anew(progress: TaskProgress, update: Update) -> bool:
    """An app may use one id again and again."""
    if update.retries or update.key:
        return False
    if progress.retries and update.status != ProgressStatus.RUNNING:  # the first try's late word
        return False
    if update.message_id and progress.message_id:
        return update.message_id != progress.message_id
    return not update.redelivered


def _hand_over(progress: TaskProgress, update: Update) -> None:
    if _is_sent_anew(progress, update):
        is_settled = progress.letter is not None and not progress.letter.pending
        is_unclear = progress.has_doubt or progress.trace.get("incomplete")
        failed_in_doubt = progress.status == ProgressStatus.FAILED and is_unclear
        if is_settled or (progress.has_ended and not failed_in_doubt):
            _begin(progress, update)
    progress.holder = update.holder
    progress.comes_back = update.comes_back
    progress.status = ProgressStatus.RUNNING


def _note(progress: TaskProgress, update: Update, record: records.Record, actor: Actor) -> Next:
    progress.comes_back = progress.comes_back or update.requeued
    progress.status = update.status
    progress.retries = update.retries
    _merge_trace(progress, update.revision, record.execution_trace)
    progress.record = update.record | {"executionTrace": None}
    turn = Next.GO
    if update.status == ProgressStatus.FAILED:
        progress.letter_id = losses.report(record, key=update.key, actor=actor)
    elif progress.letter_id:
        if not losses.goes_on_after_all(progress, actor):
            turn = Next.DROP
    elif update.status == ProgressStatus.LOST and losses.needs_letter(progress):
        losses.give_up(progress, is_whole=True)
    is_given_up = progress.status == ProgressStatus.LOST and progress.letter_id
    if progress.has_ended or is_given_up:
        progress.drop_content()
    progress.heard_at = Now()
    progress.heard_by = _THIS_CONNECTION
    progress.missed_at = None
    progress.save()
    losses.keep_listening()
    return turn


def _merge_trace(progress: TaskProgress, revision: int, trace: records.Trace) -> None:
    """A retry's header may have fewer results than Nixie, and may be out of date."""
    results = progress.trace.get("stepResults", {}) | trace.step_results
    if revision >= progress.revision:
        progress.revision = revision
        progress.trace = {
            "completedSteps": trace.completed_steps,
            "lastCheckpoint": trace.last_checkpoint,
            "unknownSteps": trace.unknown_steps,
            "incomplete": trace.incomplete,
        }
    progress.trace["stepResults"] = results

"""The letter of a task whose worker is gone, and what follows if it was only cut off."""

import logging
import time
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from deadletters import stopped_runs
from deadletters.models import Letter, ProgressStatus, TaskProgress
from deadletters.outside import handback, intake, records, storing, undos
from deadletters.outside.records import Record
from evidence.access import Actor, nixie
from evidence.config import config
from evidence.database import UNREACHABLE

logger = logging.getLogger(__name__)

COMES_BACK_WITHIN = timedelta(hours=2)  # over Redis, Celery waits an hour by default
KEPT_FOR = timedelta(days=7)
AT_ONCE = 500

LOST = "WorkerLostError"  # as Celery calls a child that was killed
GONE = "Its worker was killed."
SILENT = "Its worker went silent. It was killed, or is cut off and may still be running."
RUNS_STILL = "A worker has been heard from since, and has gone on with the task."
RAN_BESIDE = (
    "Its worker was only cut off, and took further steps after its letter was settled. "
    "A replay may have repeated them."
)


def lease() -> float:
    """The seconds for which a running task may be silent."""
    return 2 * config().engine.hold


def seconds_of_silence(progress: TaskProgress) -> float:
    """By the database's clock."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp() - %s", [progress.heard_at])
        return cursor.fetchone()[0].total_seconds()


def keep_listening() -> None:
    """Keep Django from closing this connection for its age before `was_listening` has asked."""
    if connection.close_at is not None:
        connection.close_at = max(connection.close_at, time.monotonic() + 3 * lease())


def was_listening(progress: TaskProgress) -> bool:
    """Whether the web process that last heard of the task still has the connection that it had.

    If not, Nixie may have been down, and a task takes its steps without waiting for Nixie.
    """
    still_open = "SELECT FROM pg_stat_activity WHERE pid = %s AND backend_start <= %s"
    with connection.cursor() as cursor:
        cursor.execute(still_open, [progress.heard_by, progress.heard_at])
        return cursor.rowcount > 0


def needs_letter(progress: TaskProgress) -> bool:
    """Without doubt, a task that its broker delivers again just goes on."""
    return progress.has_doubt or not progress.comes_back


def has_work() -> bool:
    """Whether `sweep` would do anything."""
    return _overdue().exists() or _old().exists()


def sweep() -> None:
    """Give up the tasks that have been silent for too long, and forget old ones."""
    for pk in _overdue().values_list("pk", flat=True)[:AT_ONCE]:
        try:
            with transaction.atomic():
                if progress := _overdue().select_for_update(skip_locked=True).filter(pk=pk).first():
                    _deal_with_silence(progress)
        except UNREACHABLE:
            raise
        except Exception:  # one bad task must not keep the others from their turn
            logger.exception("No letter could be written for %s", pk)
    TaskProgress.objects.filter(pk__in=_old().values("pk")[: AT_ONCE * 20]).delete()


def report(record: Record, *, key: str, actor: Actor) -> int | None:
    """Take in a failure, and return its letter's id. That of an undo gets no letter of its own."""
    if request := undos.request_with(key):
        undos.failed(request, record)
        return None
    return intake.take([record], actor=actor)[0].letter_id


def give_up(progress: TaskProgress, *, is_whole: bool, why: str = GONE) -> None:
    """Write its letter. `is_whole` says that it can have taken no step beyond its trace."""
    record = _record(progress, why, is_whole=is_whole)
    progress.letter_id = report(record, key=progress.key, actor=nixie("engine"))
    progress.status = ProgressStatus.LOST if progress.letter_id else ProgressStatus.FAILED


def goes_on_after_all(progress: TaskProgress, actor: Actor) -> bool:
    """Add late news to its letter. It may go on only if nobody has acted on that."""
    assert progress.letter_id is not None
    stopped = stopped_runs.get(progress.letter_id)
    if stopped.letter.pending:  # for a settled one, intake takes the locks in its own order
        stopped = stopped_runs.get(progress.letter_id, lock=True)
    letter = stopped.letter
    completed = progress.trace["completedSteps"] or []
    did_more = bool(set(completed) - set(stopped.completed_elsewhere))
    has_succeeded = progress.status == ProgressStatus.SUCCEEDED
    if not letter.pending:
        if did_more or has_succeeded:
            give_up(progress, is_whole=False, why=RAN_BESIDE)
        progress.status = ProgressStatus.FAILED
        return False
    why = GONE if progress.status == ProgressStatus.LOST else RUNS_STILL
    if did_more or progress.has_doubt or has_succeeded:
        storing.join(_record(progress, why, is_whole=True), letter.pk, actor=actor)
    if has_succeeded and not progress.has_doubt:
        handback.succeeded_after_all(Letter.objects.get(pk=letter.pk).run, actor)
    return True


def _overdue() -> QuerySet[TaskProgress]:
    seconds = timedelta(seconds=lease())
    silent = Q(status=ProgressStatus.RUNNING, heard_at__lt=Now() - seconds)
    had_its_time = Q(missed_at=None) | Q(missed_at__lt=Now() - seconds)
    not_back = Q(status=ProgressStatus.LOST, heard_at__lt=Now() - COMES_BACK_WITHIN)
    return TaskProgress.objects.filter(silent & had_its_time | not_back, record__isnull=False)


def _old() -> QuerySet[TaskProgress]:
    return TaskProgress.objects.filter(heard_at__lt=Now() - KEPT_FOR, record__isnull=True)


def _deal_with_silence(progress: TaskProgress) -> None:
    is_whole = was_listening(progress)
    if progress.status == ProgressStatus.LOST:
        if not progress.letter_id and progress.trace["completedSteps"] is not None:
            give_up(progress, is_whole=False, why=f"{GONE} No worker has taken it up again.")
        progress.drop_content()
    elif not is_whole and progress.missed_at is None:
        progress.missed_at = Now()  # Nixie may have just come back, and its worker be on its way
    elif needs_letter(progress) or progress.letter_id:
        give_up(progress, is_whole=is_whole, why=SILENT)
        progress.drop_content()
    else:
        progress.status = ProgressStatus.LOST
    progress.save()


def _record(progress: TaskProgress, why: str, *, is_whole: bool) -> Record:
    assert progress.record is not None
    failure = {"errorCode": LOST, "errorMessage": why, "retryCount": progress.retries}
    return records.read(
        progress.record
        | {
            "failureReason": failure,
            "executionTrace": progress.trace | {"incomplete": not is_whole},
            "enqueuedAt": timezone.now(),
        }
    )

"""Drops old payloads and removes old runs, a few at a time. What is open or in doubt stays."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.utils import timezone
from pydantic_core import to_jsonable_python

from deadletters import audit
from deadletters.batches import totals
from deadletters.effects import mailings
from deadletters.models import UNENDED, Batch, BatchItem, Cause, Letter, Note
from evidence.access import Actor, nixie
from evidence.config import config, config_path
from evidence.errors import Conflict
from evidence.masking import mask
from evidence.models import (
    Approval,
    Attempt,
    Divergence,
    Event,
    RemovedRun,
    Run,
    RunStatus,
    Signal,
    Step,
)
from evidence.values import DROPPED, dumps

CHUNK = 200  # runs to a transaction
SLICE = 20  # seconds; the scheduler starts the next slice
FINISHED = (RunStatus.SUCCEEDED, RunStatus.COMPENSATED, RunStatus.DISCARDED, RunStatus.HANDED_BACK)


@dataclass(frozen=True)
class Job:
    """Some runs, and what to do with each chunk of their ids."""

    name: str
    runs: QuerySet[Run]
    do: Callable[[list[int]], None]


def jobs() -> list[Job]:
    """What the configured ages call for now."""
    ages = config().retention
    due = []
    if ages.runs:
        # Naming both values of `emptied` lets PostgreSQL use the index that starts with it.
        runs = finished().filter(emptied__in=[False, True], ended_at__lt=_ago(ages.runs))
        due.append(Job("remove", runs, do=_remove))
    if ages.payloads:
        runs = finished().filter(emptied=False, ended_at__lt=_ago(ages.payloads))
        if ages.runs:  # older ones are about to be removed
            runs = runs.filter(ended_at__gte=_ago(ages.runs))
        due.append(Job("empty", runs, do=_empty))
    return due


def purge() -> Job:
    """Test runs, of any age."""
    return Job("purge", finished().filter(test=True), do=_remove)


def sweep() -> None:
    """Works on each job that is due, for one slice of time."""
    for job in jobs():
        until = time.monotonic() + SLICE
        for _ in carry_out(job, nixie("retention")):
            if time.monotonic() > until:
                break
    drop_leftovers()


@transaction.atomic
def drop_leftovers() -> None:
    """Drop the words that outlive runs: of causes and batches with no letter left, and of
    events that found no run."""
    ages = config().retention
    causes = Cause.objects.filter(~Exists(Letter.objects.filter(cause=OuterRef("pk"))))
    notes = Note.objects.filter(cause__in=causes, at__lt=_ago(ages.runs or 0))
    notes.exclude(text=DROPPED).update(text=DROPPED)
    causes.exclude(pattern__in=["", DROPPED]).update(pattern=DROPPED)

    batches = Batch.objects.filter(~Exists(BatchItem.objects.filter(batch=OuterRef("pk"))))
    for batch in batches.exclude(scope=DROPPED).exclude(status__in=UNENDED).iterator():
        batch.scope = DROPPED
        batch.reason = batch.reason and DROPPED
        batch.options = {}
        batch.totals = totals.without_problems(batch.totals, DROPPED)
        batch.save(update_fields=["scope", "reason", "options", "totals"])

    if age := min(filter(None, [ages.payloads, ages.runs]), default=None):
        stray = Event.objects.filter(step=None, at__lt=_ago(age)).exclude(message=DROPPED)
        stray.update(message=DROPPED, result=None)


def carry_out(job: Job, actor: Actor, reason: str = "") -> Iterator[int]:
    """Yields the number of runs after each commit."""
    while True:
        with transaction.atomic():
            locked = job.runs.select_for_update(skip_locked=True).values_list("pk", flat=True)
            # Asked again under the lock: evidence may have come meanwhile.
            ids = list(job.runs.filter(pk__in=list(locked[:CHUNK])).values_list("pk", flat=True))
            if not ids:
                return
            if folder := config().retention.archive:
                _archive(config_path().parent / Path(folder).expanduser(), job.name, ids)
            job.do(ids)
            audit.record(
                actor, f"retention.{job.name}", target="runs", reason=reason, runs=len(ids)
            )
        yield len(ids)


def _ago(seconds: float) -> datetime:
    return timezone.now() - timedelta(seconds=seconds)


def finished() -> QuerySet[Run]:
    """Ended runs that nothing waits on: no doubt, review, batch or report."""
    run = OuterRef("pk")
    return Run.objects.filter(
        ~Exists(Step.objects.filter(run=run, doubt=True)),
        ~Exists(Letter.objects.filter(run=run, doubt=True, next=None, status="discarded")),
        ~Exists(Event.objects.filter(step__run=run, needs_review=True)),
        ~Exists(BatchItem.objects.filter(letter__run=run, batch__status__in=UNENDED)),
        status__in=FINISHED,
        due_at=None,
        report_due_at=None,
    )


def _empty(ids: list[int]) -> None:
    Run.objects.filter(pk__in=ids).update(input=None, result=None, emptied=True)
    Step.objects.filter(run__in=ids).update(payload=None, result=None, rationale="", refusal=None)
    Divergence.objects.filter(run__in=ids).update(payload=None)
    Signal.objects.filter(run__in=ids).update(data=None)
    Attempt.objects.filter(step__run__in=ids).exclude(reply="").update(reply="")
    _empty_events(Event.objects.filter(step__run__in=ids))
    Letter.objects.filter(run__in=ids).update(traceback="", difference="")
    _drop_edits(ids)


def _empty_events(events: QuerySet[Event]) -> None:
    """A message may be a copy of a reply. Its recipient stays, as addresses do."""
    events.update(result=None)
    worded = list(events.exclude(message="").only("kind", "message"))
    for event in worded:
        event.message = mailings.reworded(event, DROPPED)
    Event.objects.bulk_update(worded, ["message"], batch_size=CHUNK)


def _remove(ids: list[int]) -> None:
    runs = Run.objects.filter(pk__in=ids)
    letters = Letter.objects.filter(run__in=ids)
    removed = [RemovedRun(run_id=run_id) for run_id in runs.values_list("run_id", flat=True)]
    RemovedRun.objects.bulk_create(removed, ignore_conflicts=True)
    _drop_edits(ids)
    Letter.objects.filter(previous__in=letters).update(previous=None)
    letters.only("pk").delete()
    runs.only("pk").delete()


def _drop_edits(ids: list[int]) -> None:
    """A request for approval holds the edited payload."""
    asked = Batch.objects.filter(items__letter__run__in=ids).values_list("pk", "options")
    edited = [pk for pk, options in asked if options.get("payload") is not None]
    Batch.objects.filter(pk__in=edited).update(options={})


def _archive(folder: Path, job: str, ids: list[int]) -> None:
    """On disk before the commit, so a crash may write a run twice but never loses one."""
    rows_by_run = _rows_by_run(ids)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(folder / f"{timezone.now():%Y-%m-%d}-{os.getpid()}.jsonl", "a") as file:
            for tables in rows_by_run.values():
                run = tables.pop("runs")[0]
                record = {"job": job, "run": run, **tables}
                file.write(dumps(mask(record)) + "\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Conflict(f"The archive {folder} cannot be written: {error.strerror}") from None


def _rows_by_run(ids: list[int]) -> dict[int, dict[str, list[Any]]]:
    """Every row that belongs to each run, under "runs", "steps", "attempts" and so on."""
    paths_to_run: dict[type[Model], str] = {
        Run: "pk",
        Step: "run",
        Attempt: "step__run",
        Event: "step__run",
        Divergence: "run",
        Approval: "step__run",
        Signal: "run",
        Letter: "run",
        Note: "letter__run",
    }
    rows_by_run: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for model, path in paths_to_run.items():
        table = f"{model._meta.model_name}s"
        columns = [field.attname for field in model._meta.fields]
        rows = model._default_manager.filter(Q(**{f"{path}__in": ids})).order_by("pk")
        for run, *values in rows.values_list(path, *columns):
            row = dict(zip(columns, map(_as_json, values), strict=True))
            rows_by_run[run][table].append(row)
    return rows_by_run


def _as_json(value: Any) -> Any:
    if isinstance(value, str | list | dict):
        return value
    return to_jsonable_python(value)

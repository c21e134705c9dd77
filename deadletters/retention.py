"""Drops old payloads and removes old runs, a few at a time. What is open or in doubt stays."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import Exists, Model, OuterRef, Q, QuerySet
from django.utils import timezone
from pydantic_core import to_jsonable_python

from deadletters import audit
from deadletters.batches import UNENDED
from deadletters.models import Batch, BatchItem, Letter, Note
from evidence.access import Actor, nixie
from evidence.config import config, config_path
from evidence.errors import Conflict
from evidence.masking import mask
from evidence.models import Attempt, Event, RemovedRun, Run, RunStatus, Step
from evidence.values import dumps

CHUNK = 200  # runs to a transaction
SLICE = 20  # seconds; the scheduler starts the next slice
FINISHED = (RunStatus.SUCCEEDED, RunStatus.COMPENSATED, RunStatus.DISCARDED, RunStatus.HANDED_BACK)


@dataclass(frozen=True)
class Job:
    name: str
    runs: QuerySet[Run]
    do: Callable[[list[int]], None]


def jobs() -> list[Job]:
    """What the configured ages call for now."""
    ages, found = config().retention, []

    def older(seconds: float, emptied: list[bool]) -> QuerySet[Run]:
        ended = timezone.now() - timedelta(seconds=seconds)
        return _finished().filter(emptied__in=emptied, ended_at__lt=ended)

    if ages.runs:
        found.append(Job("remove", older(ages.runs, [False, True]), _remove))
    if ages.payloads:
        runs = older(ages.payloads, [False])
        if ages.runs:
            runs = runs.filter(ended_at__gte=timezone.now() - timedelta(seconds=ages.runs))
        found.append(Job("empty", runs, _empty))
    return found


def purge() -> Job:
    """Test runs, of any age."""
    return Job("purge", _finished().filter(test=True), _remove)


def sweep() -> None:
    for job in jobs():
        until = time.monotonic() + SLICE
        for _ in carry_out(job, nixie("retention")):
            if time.monotonic() > until:
                break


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


def _finished() -> QuerySet[Run]:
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
    Run.objects.filter(pk__in=ids).update(input=None, emptied=True)
    Step.objects.filter(run__in=ids).update(payload=None, result=None, rationale="")
    Attempt.objects.filter(step__run__in=ids).exclude(reply="").update(reply="")
    Event.objects.filter(step__run__in=ids).update(result=None)
    Letter.objects.filter(run__in=ids).update(traceback="")
    _drop_edits(ids)


def _remove(ids: list[int]) -> None:
    runs, letters = Run.objects.filter(pk__in=ids), Letter.objects.filter(run__in=ids)
    names = runs.values_list("run_id", flat=True)
    RemovedRun.objects.bulk_create(map(RemovedRun, names), ignore_conflicts=True)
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
    parts: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    paths: dict[type[Model], str] = {
        Run: "pk",
        Step: "run",
        Attempt: "step__run",
        Event: "step__run",
        Letter: "run",
        Note: "letter__run",
    }
    for model, path in paths.items():
        names = [field.attname for field in model._meta.fields]
        rows = model._default_manager.filter(Q(**{f"{path}__in": ids})).order_by("pk")
        for run, *values in rows.values_list(path, *names):
            row = (v if isinstance(v, str | list | dict) else to_jsonable_python(v) for v in values)
            parts[run][f"{model._meta.model_name}s"].append(dict(zip(names, row, strict=True)))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(folder / f"{timezone.now():%Y-%m-%d}-{os.getpid()}.jsonl", "a") as file:
            for found in parts.values():
                file.write(dumps(mask({"job": job, "run": found.pop("runs")[0], **found})) + "\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise Conflict(f"The archive {folder} cannot be written: {error.strerror}") from None

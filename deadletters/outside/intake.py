"""Takes in failures from elsewhere. Each becomes a run, whose id is made of the source, the task
and the time, so that a record is known again even after retention has removed it."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, timedelta
from enum import StrEnum
from itertools import zip_longest

from django.db import connection, transaction
from django.utils import timezone

from deadletters import audit, cases, causes
from deadletters.cases import ReportedCase
from deadletters.models import OPEN, Letter, LetterStatus
from deadletters.outside import handback
from deadletters.outside.records import Record
from evidence import bulk
from evidence.access import Actor
from evidence.masking import safe_text, secrets_in
from evidence.models import LIVE, RemovedRun, Run, RunStatus, Step, StepStatus, StopReason
from evidence.runs import Failure
from evidence.steps import conclude, own_step
from evidence.values import digest

_LOCK = 0x4E495849  # "NIXI"
COMPENSATION_LASTS = timedelta(hours=1)  # one that was under way elsewhere then returns to review
_RUN_STATUS = {
    LetterStatus.PENDING_REVIEW: RunStatus.DEAD,
    LetterStatus.DISCARDED: RunStatus.DISCARDED,
    LetterStatus.COMPENSATED: RunStatus.COMPENSATED,
}


class Result(StrEnum):
    ADDED = "added"
    JOINED = "joined"  # its task's open letter
    KNOWN = "already_there"


@dataclass
class Arrival:
    record: Record
    run_id: str
    result: Result = Result.KNOWN
    letter_id: int | None = None

    @property
    def task(self) -> tuple[str, str]:
        return self.record.source, self.record.task_id


@transaction.atomic
def take(
    records: list[Record], *, actor: Actor, stored: bool = False, alone: bool = True
) -> list[Arrival]:
    """`stored` records may be read again, so one without a time is known by its content.

    Only a transaction that will be rolled back need not be `alone`."""
    actor.require("submit runs")
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s) WHERE %s", [_LOCK, alone])
    arrivals = [Arrival(record, _run_id(record, stored)) for record in records]
    known, firsts, by_task = _known(arrivals), {}, defaultdict(list)
    for arrival in arrivals:
        arrival.letter_id = known.get(arrival.run_id)
        if arrival.run_id not in known and arrival.run_id not in firsts:
            firsts[arrival.run_id] = arrival
            by_task[arrival.task].append(arrival)
    with audit.together():
        for turn in zip_longest(*by_task.values()):  # one record of each task at a time
            _take_turn([arrival for arrival in turn if arrival], actor)
    for arrival in arrivals:
        arrival.letter_id = firsts.get(arrival.run_id, arrival).letter_id
    return arrivals


def _run_id(record: Record, stored: bool) -> str:
    if record.enqueued_at:
        which = record.enqueued_at.astimezone(UTC).isoformat()
    else:
        same = stored or record.status not in OPEN
        which = digest(record.model_dump()) if same else timezone.now().isoformat()
    stem = re.sub(r"[^A-Za-z0-9_.-]", "_", record.task_id[:100])
    return f"{stem}~{digest([record.source, record.task_id, which])[:16]}"  # no other has a tilde


def _known(arrivals: list[Arrival]) -> dict[str, int | None]:
    """The run ids that were taken in before, each with its letter if it has its own."""
    ids = [arrival.run_id for arrival in arrivals]
    known: dict[str, int | None] = dict.fromkeys(
        RemovedRun.objects.filter(pk__in=ids).values_list("pk", flat=True)
    )
    letters = Letter.objects.filter(run__run_id__in=ids).order_by("-pk")
    known |= letters.values_list("run__run_id", "pk")
    # Nixie's own export brings back letters that it wrote itself.
    names = {arrival.record.task_id for arrival in arrivals}
    runs = Run.objects.values("pk")
    runs = runs.filter(run_id__in=names).union(runs.exclude(task_id="").filter(task_id__in=names))
    facts = ["pk", "run__source", "run__task_id", "run__run_id", "created_at"]
    own = {
        (source, task or run, at): pk
        for pk, source, task, run, at in Letter.objects.filter(run__in=runs).values_list(*facts)
    }
    for arrival in arrivals:
        if pk := own.get((*arrival.task, arrival.record.enqueued_at)):
            known[arrival.run_id] = pk
    return known


def _take_turn(arrivals: list[Arrival], actor: Actor) -> None:
    runs = Run.objects.exclude(task_id="").filter(task_id__in=[a.record.task_id for a in arrivals])
    locked = list(runs.select_for_update(no_key=True).order_by("pk").values_list("pk", flat=True))
    live = set(Run.objects.filter(LIVE, pk__in=locked).values_list("pk", flat=True))
    letters = (
        Letter.objects.filter(run__in=locked, next=None).select_related("run").defer("run__input")
    )
    latest = {
        (letter.run.source, letter.run.task_id): letter
        for letter in sorted(letters, key=lambda letter: (letter.run_id in live, letter.pk))
    }
    new: list[tuple[Arrival, Letter | None]] = []
    for arrival in arrivals:
        before = latest.get(arrival.task)
        if before is None or before.run_id not in live:
            new.append((arrival, before))
        elif arrival.record.status not in OPEN:  # history, which changes nothing
            new.append((arrival, None))
        elif before.status in OPEN:
            _join(arrival, before, actor)
        else:
            handback.failed_again(before.run)
            new.append((arrival, before))
    _add(new)


def _add(new: list[tuple[Arrival, Letter | None]]) -> None:
    runs = bulk.insert(_run(arrival) for arrival, _ in new)
    failures = [
        (run, _failure(arrival.record)) for run, (arrival, _) in zip(runs, new, strict=True)
    ]
    letters, doubts = [], []
    for (arrival, before), (run, failure), cause in zip(
        new, failures, causes.causes_of(failures), strict=True
    ):
        record, trace, is_open = (
            arrival.record,
            arrival.record.execution_trace,
            arrival.record.status in OPEN,
        )
        unknown = dict.fromkeys(trace.unknown_steps)
        doubts += [_in_doubt(run, name, place) for place, name in enumerate(unknown)]
        letters.append(
            Letter(
                run=run,
                previous=before,
                rule_replays=before.rule_replays if before else 0,
                cause=cause,
                status=record.status,
                created_at=run.created_at,
                arrived_at=timezone.now() if is_open else run.created_at,
                settled_at=None if is_open else run.created_at,
                reason=failure.reason,
                stage=record.failure_reason.stage,
                error_code=failure.code,
                error_message=failure.message,
                traceback=failure.trace,
                retry_count=record.failure_reason.retry_count,
                payload_problem=safe_text(record.payload_problem, 500),
                completed_steps=trace.completed_steps or [],
                trace_known=trace.completed_steps is not None,
                last_checkpoint=trace.last_checkpoint,
                effects=len(trace.completed_steps or [])
                * (record.status != LetterStatus.COMPENSATED),
                doubt=bool(unknown),
            )
        )
    bulk.insert(doubts)
    for (arrival, _), letter in zip(new, bulk.insert(letters), strict=True):
        arrival.result, arrival.letter_id = Result.ADDED, letter.pk


def _run(arrival: Arrival) -> Run:
    record, now = arrival.record, timezone.now()
    return Run(
        run_id=arrival.run_id,
        source=record.source,
        task_id=record.task_id,
        workflow=record.workflow,
        subject=record.subject,
        test=record.test,
        input=record.original_payload,
        status=_RUN_STATUS.get(record.status, RunStatus.HANDED_BACK),
        created_at=record.enqueued_at or now,
        ended_at=now,
        report_due_at=now + COMPENSATION_LASTS
        if record.status == LetterStatus.COMPENSATING
        else None,
    )


def _failure(record: Record) -> Failure:
    said, secrets = record.failure_reason, secrets_in(record.original_payload)
    message, trace = (
        safe_text(said.error_message, 2000, secrets),
        safe_text(said.traceback, 8000, secrets),
    )
    return Failure(StopReason.REPORTED, safe_text(said.error_code, 128), message, trace=trace)


def _in_doubt(run: Run, name: str, place: int) -> Step:
    key = f"{run.run_id}:{name}"
    return Step(
        run=run,
        position=place,
        step_id=name,
        idempotency_key=key,
        effect="once",
        status=StepStatus.UNKNOWN,
        doubt=True,
    )


def _join(arrival: Arrival, letter: Letter, actor: Actor) -> None:
    """A second report can only add to what may have happened. Its error becomes a note."""
    arrival.result, arrival.letter_id = Result.JOINED, letter.pk
    RemovedRun.objects.create(run_id=arrival.run_id)
    case, trace = cases.get(letter.pk), arrival.record.execution_trace
    assert isinstance(case, ReportedCase)
    letter = case.letter
    done = [
        name for name in dict.fromkeys(trace.completed_steps or []) if name not in case.completed
    ]
    doubted = {step.step_id for step in case.steps if step.doubt}
    unknown = [
        name
        for name in dict.fromkeys(trace.unknown_steps)
        if name not in {*case.completed, *done, *doubted}
    ]
    untraced = letter.trace_known and trace.completed_steps is None
    for step in case.steps:
        if step.doubt and step.step_id in done:
            conclude(step, StepStatus.ACCEPTED)
            step.save()
    for name in unknown:
        case.run.steps.filter(step_id=name).update(superseded=True)
        case.steps.append(own_step(case.run, name, status=StepStatus.UNKNOWN, doubt=True))
        case.steps[-1].save()
    if done or unknown or untraced:
        letter.completed_steps = letter.completed_steps + done
        letter.last_checkpoint = (done and trace.last_checkpoint) or letter.last_checkpoint
        letter.trace_known &= not untraced
        case.move(letter.status)
    failure = _failure(arrival.record)
    if done or unknown or untraced or failure.message != letter.error_message:
        letter.notes.create(
            author=actor.name, text=f"Reported again: {failure.code} {failure.message}"
        )
        audit.record(
            actor,
            "letter.join",
            target=letter,
            run_id=case.run.run_id,
            completed=done,
            unknown=unknown,
        )

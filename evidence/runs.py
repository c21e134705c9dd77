"""Every change to a run, other than a worker's progress through it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone
from pydantic import ValidationError

from evidence import signals
from evidence.catalog import catalog
from evidence.errors import Conflict, Invalid, NotFound, problems
from evidence.masking import safe_text, secrets_in
from evidence.models import RemovedRun, Run, RunStatus, Step, StepStatus, StopReason
from evidence.requests import RunRequest, StepRequest
from evidence.steps import conclude, fingerprint, new_step, next_position
from evidence.values import MAX_STEPS, digest, storable_text


@dataclass(frozen=True)
class Failure:
    reason: StopReason
    code: str
    message: str
    step: Step | None = None
    trace: str = ""


def start_run(
    run_id: str,
    workflow: str,
    input: Any = None,
    *,
    steps: list[dict[str, Any]] | None = None,
    open: bool = False,
    subject: str | None = None,
    expires_at: datetime | None = None,
    test: bool = False,
) -> Run:
    """Start a run. Inside a transaction, it starts if and when that commits.

    The same call again returns the same run; another under the same id raises Conflict.
    """
    fields = {"input": input, "steps": steps, "open": open, "subject": subject, "test": test}
    try:
        request = RunRequest.model_validate(
            {"run_id": run_id, "workflow": workflow, "expires_at": expires_at, **fields}
        )
    except ValidationError as error:
        raise Invalid("run", problems(error)) from None
    return submit(request)[0]


@transaction.atomic
def submit(request: RunRequest) -> tuple[Run, bool]:
    """The run, and whether this request made it."""
    request_hash = digest(request.model_dump(exclude_defaults=True))
    run, created = Run.objects.get_or_create(
        run_id=request.run_id,
        defaults={
            "workflow": request.workflow,
            "subject": request.subject or "",
            "coded": request.coded,
            "input": request.input,
            "request_hash": request_hash,
            "open": request.open,
            "test": request.test,
            "expires_at": request.expires_at,
            "due_at": Now(),
            "waiting_since": timezone.now(),
        },
    )
    if run.request_hash != request_hash:
        raise Conflict(f"Run {run.run_id} already exists with another body.")
    if created:
        if RemovedRun.objects.filter(pk=run.run_id).exists():
            raise Conflict(f"Run {run.run_id} has ended and was removed. Its id stays taken.")
        if run.coded and run.workflow not in catalog().workflows:
            raise Invalid(
                "workflow", f"no Python workflow is named {run.workflow!r}; give steps or set open"
            )
        steps = (new_step(run, place, step) for place, step in enumerate(request.steps or []))
        Step.objects.bulk_create(steps, batch_size=500)
        _announce()
    return run, created


@transaction.atomic
def add_step(run_id: str, request: StepRequest) -> tuple[Step, bool]:
    """Add a step to an open run. Returns the step, and whether this request made it."""
    run = find_run(run_id, lock=True)
    if step := run.steps.filter(step_id=request.step_id, superseded=False).first():
        if step.fingerprint != fingerprint(request):
            raise Conflict(f"Step {step.step_id} already exists with another tool or payload.")
        return step, False
    if run.status != RunStatus.RUNNING:
        raise Conflict(f"Run {run_id} is {run.status} and takes no new step.")
    if not run.open:
        raise Conflict(f"Run {run_id} is not open.")
    position = next_position(run)
    if position >= MAX_STEPS:
        raise Conflict(f"A run has at most {MAX_STEPS:,} steps.")
    step = new_step(run, position, request)
    step.save()
    _revise(run)
    return step, True


@transaction.atomic
def close_run(run_id: str) -> Run:
    """Say that no more steps will come. The run succeeds once those it has are accepted."""
    run = find_run(run_id, lock=True)
    if run.open:
        run.open = False
        unfinished = run.steps.filter(superseded=False).exclude(status=StepStatus.ACCEPTED)
        if run.status == RunStatus.RUNNING and not unfinished.exists():
            end_run(run, status=RunStatus.SUCCEEDED)
        _revise(run)
    return run


def find_run(run_id: str, *, lock: bool = False) -> Run:
    """The run with this id or, failing that, the latest of a reported task with it."""
    runs = (Run.objects.select_for_update(no_key=True) if lock else Run.objects).defer("input")
    reported = runs.exclude(task_id="").filter(task_id=storable_text(run_id))
    if run := runs.filter(run_id=storable_text(run_id)).first() or reported.last():
        return run
    raise NotFound(f"There is no run {storable_text(run_id, 128)!r}.")


def _revise(run: Run) -> None:
    """Note an outside agent's change, which a worker that holds the run must not miss."""
    run.revision += 1
    if run.status == RunStatus.RUNNING and run.waiting_since is None:
        run.waiting_since = timezone.now()
        if run.lease is None:
            run.due_at = Now()
            _announce()
    run.save(update_fields=["open", "revision", "waiting_since", "due_at"])


# The functions below need a transaction in which the run's row is locked.


def stop_run(run: Run, failure: Failure) -> None:
    """Stop a run that cannot go on. Its letter is written in this same transaction."""
    step = failure.step
    if step and step.status != StepStatus.ACCEPTED:
        if step.doubt:
            conclude(step, StepStatus.UNKNOWN)
        elif step.tries or failure.reason in (StopReason.INVALID_ACTION, StopReason.CIRCUIT_OPEN):
            conclude(step, StepStatus.REJECTED)
        step.save()
    # A second doubt, which only late evidence brings about, must not hide behind the first.
    run.steps.filter(doubt=True).update(status=StepStatus.UNKNOWN, look_up_at=timezone.now())
    secrets = secrets_in([run.input, step and step.payload])
    failure = Failure(
        StopReason.UNKNOWN_OUTCOME if step and step.doubt else failure.reason,
        safe_text(failure.code, 128),
        safe_text(failure.message, 2000, secrets),
        step,
        safe_text(failure.trace, 8000, secrets),
    )
    end_run(run, status=RunStatus.DEAD)
    signals.run_stopped.send(Run, run=run, failure=failure)


def end_run(*runs: Run, status: RunStatus, report_due_at: datetime | None = None) -> None:
    ended = {"ended_at": timezone.now(), "due_at": None, "waiting_since": None}
    _set(runs, status=status, report_due_at=report_due_at, **ended)


def hand_back(run: Run) -> None:
    """The run's source has it again. One that promises reports now owes one."""
    source = catalog().source(run.source)
    seconds = source and source.report_within
    due = timezone.now() + timedelta(seconds=seconds) if seconds else None
    end_run(run, status=RunStatus.HANDED_BACK, report_due_at=due)


def resume_run(*runs: Run, status: RunStatus = RunStatus.RUNNING, **changes: Any) -> None:
    _set(runs, status=status, ended_at=None, due_at=Now(), waiting_since=timezone.now(), **changes)
    _announce()


def _set(runs: tuple[Run, ...], **changes: Any) -> None:
    changes |= {"lease": None, "lane": "", "crashes": 0}
    for run in runs:
        vars(run).update(changes)
    Run.objects.filter(pk__in=[run.pk for run in runs]).update(**changes)


def _announce() -> None:
    transaction.on_commit(lambda: signals.work_due.send_robust(Run))

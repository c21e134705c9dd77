"""What an agent asks of a run: to start it, to add a step, to close it."""

from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models.functions import Now
from django.utils import timezone
from pydantic import ValidationError

from evidence import teams
from evidence.catalog import catalog
from evidence.context.metadata import current_trace, merged
from evidence.errors import Conflict, Invalid, NotFound, RunStopped, problems
from evidence.masking import mask_metadata
from evidence.models import IN_PROGRESS, RemovedRun, Run, RunStatus, Step
from evidence.requests import RunRequest, StepRequest
from evidence.signals import announce_work
from evidence.steps import addresses_in, fingerprint, new_step, next_position
from evidence.transitions import runs
from evidence.values import MAX_STEPS, digest, storable_text


class IdTaken(Conflict):
    """A run that is out of reach has this id. A guard knows the code."""

    code = "other_run"


def start_run(
    run_id: str,
    workflow: str,
    input: Any = None,
    *,
    steps: list[dict[str, Any]] | None = None,
    open: bool = False,
    subject: str | None = None,
    metadata: dict[str, Any] | None = None,
    expires_at: datetime | None = None,
    test: bool = False,
) -> Run:
    """Start a run. Inside a transaction, it starts if and when that commits.

    The same call again returns the same run; another under the same id raises Conflict.
    `metadata` is no part of that comparison. It gains the current OpenTelemetry trace's id.
    """
    fields = {
        "run_id": run_id,
        "workflow": workflow,
        "input": input,
        "steps": steps,
        "open": open,
        "subject": subject,
        "metadata": metadata,
        "expires_at": expires_at,
        "test": test,
    }
    try:
        request = RunRequest.model_validate(fields)
    except ValidationError as error:
        raise Invalid("run", problems(error)) from None
    request.metadata = current_trace() | request.metadata
    run, _created = submit(request)
    return run


@transaction.atomic
def submit(request: RunRequest) -> tuple[Run, bool]:
    """The run, and whether this request made it."""
    run, created = get_or_create(request, due_at=Now(), waiting_since=timezone.now())
    if run.request_hash != _hash_of(request):
        raise Conflict(f"Run {run.run_id} already exists with another body.")
    if not created:
        return run, False
    if run.coded and run.workflow not in catalog().workflows:
        raise Invalid(
            "workflow", f"no Python workflow is named {run.workflow!r}; give steps or set open"
        )
    steps = [new_step(run, position, step) for position, step in enumerate(request.steps or [])]
    Step.objects.bulk_create(steps, batch_size=500)
    announce_work()
    return run, True


def get_or_create(request: RunRequest, **fields: Any) -> tuple[Run, bool]:
    """The run with the request's id; a new one also has these `fields`. Needs a transaction."""
    teams.require_workflow(request.workflow)
    fields |= {
        "workflow": request.workflow,
        "subject": request.subject or "",
        "metadata": mask_metadata(request.metadata, request.input),
        "coded": request.coded,
        "input": request.input,
        "addresses": addresses_in(request.input),
        "request_hash": _hash_of(request),
        "open": request.open,
        "test": request.test,
        "expires_at": request.expires_at,
    }
    if request.coded:
        fields["version"] = catalog().newest_version(request.workflow)
    if request.open:
        fields["heard_at"] = timezone.now()
    try:
        run, created = Run.objects.get_or_create(run_id=request.run_id, defaults=fields)
    except IntegrityError:
        if teams.current() is None:
            raise
        raise IdTaken(f"The id {request.run_id} is taken. Choose another.") from None
    if created and RemovedRun.among([run.run_id]):
        raise Conflict(f"Run {run.run_id} has ended and was removed. Its id stays taken.")
    return run, created


def _hash_of(request: RunRequest) -> str:
    return digest(request.model_dump(exclude_defaults=True, exclude={"metadata"}))


def add_metadata(run: Run, later: dict[str, str], payload: Any) -> None:
    """Keep what is new in the metadata that comes with a later `payload`. The run is locked."""
    both = merged(run.metadata, mask_metadata(later, payload))
    if both != run.metadata:
        run.metadata = both
        run.save(update_fields=["metadata_pairs"])


@transaction.atomic
def add_step(run_id: str, request: StepRequest) -> tuple[Step, bool]:
    """Add a step to an open run. Returns the step, and whether this request made it."""
    run = find_run(run_id, lock=True)
    if step := run.steps.current().filter(step_id=request.step_id).first():
        if step.fingerprint != fingerprint(request):
            raise Conflict(f"Step {step.step_id} already exists with another tool or payload.")
        return step, False
    if run.status != RunStatus.RUNNING:
        raise RunStopped(f"Run {run_id} is {run.status} and takes no new step.")
    if run.stopping:
        raise RunStopped(f"Run {run_id} is stopping and takes no new step.")
    if not run.open:
        raise Conflict(f"Run {run_id} is not open.")
    position = next_position(run)
    if position >= MAX_STEPS:
        raise Conflict(f"A run has at most {MAX_STEPS:,} steps.")
    step = new_step(run, position, request)
    step.save()
    revise(run)
    return step, True


@transaction.atomic
def close_run(run_id: str) -> Run:
    """Say that no more steps will come. The run succeeds once those it has are accepted."""
    run = find_run(run_id, lock=True)
    if run.open and run.guarded:
        raise Conflict(f"Run {run_id} is guarded, and ends when its agent leaves the guard.")
    if run.open:
        run.open = False
        goes_on = run.status == RunStatus.RUNNING and not run.stopping
        if goes_on and not run.steps.unfinished().exists():
            runs.finish_closed(run)
        revise(run)
    return run


def find_run(run_id: str, *, lock: bool = False) -> Run:
    """The run with this id or, failing that, the latest of a reported task with it."""
    name = storable_text(run_id)
    all_runs = Run.objects.defer("input")
    if lock:
        all_runs = all_runs.select_for_update(no_key=True)
    reported = all_runs.reported().filter(task_id=name)
    run = all_runs.filter(run_id=name).first() or reported.last()
    if run is None:
        raise NotFound(f"There is no run {storable_text(run_id, 128)!r}.")
    return run


def revise(run: Run) -> None:
    """Note an outside agent's change, which a worker that holds the run must not miss."""
    run.revision += 1
    run.heard_at = timezone.now()
    if not run.guarded:  # its agent is back, with or without a guard
        run.wanted_since = None
    was_idle = run.status in IN_PROGRESS and run.waiting_since is None
    if was_idle:
        run.waiting_since = timezone.now()
        if run.lease is None:
            run.due_at = Now()
            announce_work()
    run.save(
        update_fields=["open", "revision", "heard_at", "wanted_since", "waiting_since", "due_at"]
    )

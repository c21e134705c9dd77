"""What an agent asks of a run: to start it, to add a step, to close it."""

from datetime import datetime
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone
from pydantic import ValidationError

from evidence import bulk, finding, teams
from evidence.catalog import catalog
from evidence.context.metadata import current_trace, merged
from evidence.errors import Conflict, Invalid, NotFound, RunStopped, problems
from evidence.masking import mask_metadata
from evidence.models import IN_PROGRESS, RemovedRun, Run, RunStatus, Step
from evidence.requests import RunRequest, StepRequest
from evidence.signals import announce_work
from evidence.steps import addresses_in, fingerprint, new_step, next_position
from evidence.transitions import new_rows, runs
from evidence.transitions.statements import execute
from evidence.values import MAX_STEPS, digest, storable_text

_REVISE = """
    UPDATE evidence_run SET
        open = %(open)s, revision = %(revision)s, heard_at = %(heard_at)s,
        wanted_since = %(wanted_since)s, waiting_since = %(waiting_since)s,
        due_at = CASE WHEN %(is_due)s THEN statement_timestamp() ELSE due_at END
    WHERE id = %(run)s
"""


class IdTaken(Conflict):
    """A run that is out of reach has this id. A guard knows the code."""

    code = "other_run"


class Submitted(NamedTuple):
    """What came of a request for a run."""

    run: Run
    created: bool  # by this request
    new_steps: list[Step]  # as they were stored, without their `pk`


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
    return submit(request).run


def submit(request: RunRequest) -> Submitted:
    """Start a run, unless the same request has started it before."""
    (submitted,) = _submit([request])
    return submitted


@transaction.atomic
def submit_all(requests: list[RunRequest]) -> list[Submitted]:
    """As `submit` for each of these, whose ids differ. If one is refused, none is started."""
    return _submit(requests)


def start_for_a_guard(request: RunRequest, *, due_at: datetime) -> bool:
    """Start an idle run, unless there is one with this id. Returns whether it is new."""
    run = _new_run(request, due_at=due_at)
    new_rows.store_runs([run], [])
    if run.pk is None:
        _earlier_run(request)
    return run.pk is not None


def _submit(requests: list[RunRequest]) -> list[Submitted]:
    asked = [_unsaved(request) for request in requests]
    startable = [each for each in asked if not _lacks_code(each.run)]
    steps = [step for each in startable for step in each.new_steps]
    new_rows.store_runs([each.run for each in startable], steps)
    if any(each.run.pk for each in asked):
        announce_work()
    return [_outcome(each, request) for each, request in zip(asked, requests, strict=True)]


def _unsaved(request: RunRequest) -> Submitted:
    run = _new_run(request, waiting_since=timezone.now())
    steps = [new_step(run, position, step) for position, step in enumerate(request.steps or [])]
    return Submitted(run, created=True, new_steps=steps)


def _new_run(request: RunRequest, **fields: Any) -> Run:
    teams.require_workflow(request.workflow)
    run = bulk.new(
        Run,
        run_id=request.run_id,
        workflow=request.workflow,
        subject=request.subject or "",
        coded=request.coded,
        input=request.input,
        addresses=addresses_in(request.input),
        request_hash=_hash_of(request),
        open=request.open,
        test=request.test,
        expires_at=request.expires_at,
        **fields,
    )
    run.metadata = mask_metadata(request.metadata, request.input)
    if request.coded:
        run.version = catalog().newest_version(request.workflow)
    if request.open:
        run.heard_at = timezone.now()
    return run


def _lacks_code(run: Run) -> bool:
    return run.coded and run.workflow not in catalog().workflows


def _outcome(asked: Submitted, request: RunRequest) -> Submitted:
    """A run that was not stored is a repeat of an earlier request, or is refused."""
    if asked.run.pk:
        return asked
    if _lacks_code(asked.run) and not Run.objects.filter(run_id=request.run_id).exists():
        advice = "give steps or set open"
        raise Invalid("workflow", f"no Python workflow is named {request.workflow!r}; {advice}")
    earlier = _earlier_run(request)
    if earlier.request_hash != asked.run.request_hash:
        raise Conflict(f"Run {earlier.run_id} already exists with another body.")
    return Submitted(earlier, created=False, new_steps=[])


def _earlier_run(request: RunRequest) -> Run:
    """The run that has taken the request's id."""
    if run := Run.objects.filter(run_id=request.run_id).first():
        return run
    if RemovedRun.among([request.run_id]):
        raise Conflict(f"Run {request.run_id} has ended and was removed. Its id stays taken.")
    raise IdTaken(f"The id {request.run_id} is taken. Choose another.")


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
    if step := finding.current_step(run, request.step_id):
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
    new_rows.store_step(step)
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
        if run.goes_on and not run.steps.unfinished().exists():
            runs.finish_closed(run)
        revise(run)
    return run


def find_run(run_id: str, *, lock: bool = False) -> Run:
    """The run with this id or, failing that, the latest of a reported task with it."""
    if run := finding.run_named(run_id, lock=lock):
        return run
    reported = Run.objects.defer("input").reported().filter(task_id=storable_text(run_id))
    if lock:
        reported = reported.select_for_update(no_key=True)
    run = reported.last()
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
    is_due = was_idle and run.lease is None
    execute(
        _REVISE,
        run=run.pk,
        open=run.open,
        revision=run.revision,
        heard_at=run.heard_at,
        wanted_since=run.wanted_since,
        waiting_since=run.waiting_since,
        is_due=is_due,
    )
    if is_due:
        announce_work()

"""What a deploy does to runs: which it would stop, and how the code of a stopped one differs."""

from collections.abc import Iterator

from deadletters import edits, stopped_runs
from deadletters.models import BatchAction, Letter, LetterStatus
from deadletters.plans import EditFate
from evidence.engine import dry_run
from evidence.letters import Failure
from evidence.models import Run, RunStatus, StopReason

STEPS_SHOWN = 10
LINES_SHOWN = 40  # for each step
LONGEST_LINE = 2000


def runs_to_check() -> Iterator[Run]:
    """Those that a worker will carry on, by itself or after a replay."""
    runs = Run.objects.not_reported().filter(status__in=[RunStatus.RUNNING, RunStatus.DEAD])
    return runs.order_by("pk").iterator(chunk_size=100)


def breakage(run: Run) -> Failure | None:
    """Why this code would stop the run, unless the run has stopped for that already."""
    letter = Letter.objects.filter(run=run, status=LetterStatus.PENDING_REVIEW).first()
    if letter is None:
        return dry_run.failure_of(run, asked_anew=set())
    failure = dry_run.failure_of(run, asked_anew=_left_to_the_code(letter))
    if failure and failure.reason == letter.reason:
        return None
    return failure


def _left_to_the_code(letter: Letter) -> set[int]:
    """The step rows in whose place, after a plain replay, mended code may ask for other calls."""
    plan = stopped_runs.with_steps(letter).plan(BatchAction.REPLAY)
    called = [line for line in plan.lines if line.tool]
    return {line.step.pk for line in called if not line.step.doubt and line.edit != EditFate.KEPT}


def difference(run: Run, failure: Failure) -> str:
    """The stored payloads against those that the code asks for now, masked, as a diff's lines."""
    if failure.reason != StopReason.WORKFLOW_CHANGED:
        return ""
    lines = []
    for step in run.steps.current().filter(step_id__in=failure.asked_now)[:STEPS_SHOWN]:
        changes = edits.diff(step.payload, failure.asked_now[step.step_id])
        lines.append(f"{step.step_id}:")
        lines += [line[:LONGEST_LINE] for line in changes[:LINES_SHOWN]]
        if len(changes) > LINES_SHOWN:
            lines.append(f"… and {len(changes) - LINES_SHOWN:,} more lines")
    if len(failure.asked_now) > STEPS_SHOWN:
        lines.append(f"… and {len(failure.asked_now) - STEPS_SHOWN:,} more steps")
    return "\n".join(lines)

"""Which agent's process may make a run's calls: the one that holds it, by heartbeat.

A hold is apart from a worker's lease, since a worker may make some of the same run's calls.
"""

from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from evidence import finding, leases, live_calls, teams
from evidence.config import config
from evidence.errors import NotFound
from evidence.guard.messages import HeartbeatRequest
from evidence.letters import Failure
from evidence.models import IN_PROGRESS, Run, RunStatus, Step, StepStatus, StopReason
from evidence.transitions import runs
from evidence.transitions.statements import execute
from evidence.values import storable_text

_RENEW = """
    WITH renewed AS (
        UPDATE evidence_run
        SET held_until = now() + make_interval(secs => %(seconds)s), heard_at = now()
        WHERE id = ANY(ARRAY(
            SELECT id FROM evidence_run
            WHERE hold = ANY(%(holds)s::uuid[]) AND ended_at IS NULL AND held_until IS NOT NULL
            ORDER BY id FOR NO KEY UPDATE
        ))
        RETURNING hold, workflow, held_until
    ), still_serving AS ( -- an agent that is busy with its runs asks for no more
        UPDATE evidence_servingagent agent
        SET seen_at = now(), until = greatest(until, renewed.held_until)
        FROM renewed WHERE process = %(process)s AND agent.workflow = renewed.workflow
    )
    SELECT hold FROM renewed
"""


def lock(run_id: str) -> Run:
    """The run, locked for this transaction, without its input."""
    if run := finding.run_named(run_id, lock=True):
        return run
    raise NotFound(f"There is no run {storable_text(run_id, 128)!r}.")


def grant(run: Run, hold: UUID, *, holder: str) -> None:
    """Let a process hold a locked run."""
    run.guarded = True
    run.hold = hold
    run.holder = holder
    run.wanted_since = None
    Run.objects.filter(pk=run.pk).update(
        guarded=True,
        hold=hold,
        holder=holder,
        lapses=run.lapses,
        held_until=Now() + timedelta(seconds=config().engine.hold),
        heard_at=Now(),
        wanted_since=None,
        offered_until=None,
    )
    run.refresh_from_db(fields=["held_until"])


def confirm(run: Run, hold: UUID) -> bool:
    """Whether the locked run is under this hold. One that lapsed unchallenged is taken back."""
    if run.hold != hold or run.status not in IN_PROGRESS:
        return False
    if not run.held and run.wanted_since:
        run.lapses = max(run.lapses - 1, 0)  # its process was only cut off
        grant(run, hold, holder=run.holder)
    return run.held


def release(run: Run) -> None:
    """The locked run is no longer held."""
    run.held_until = None
    run.save(update_fields=["hold", "held_until", "heard_at", "lapses"])


def renew(request: HeartbeatRequest) -> list[UUID]:
    """Extend an agent's holds, and return those that are lost."""
    seconds = config().engine.hold
    holds = request.holds
    if teams.current() is not None:
        own = Run.objects.filter(hold__in=holds, ended_at=None)
        holds = [hold for hold in own.values_list("hold", flat=True) if hold]
    rows = execute(_RENEW, holds=holds, process=request.agent.id, seconds=seconds)
    renewed = {hold for (hold,) in rows}
    if request.overdue:
        _note_still_calling(request.overdue)
    return [hold for hold in request.holds if hold not in renewed and not _take_back(hold)]


def leave_undo_to_agent(run: Run, undo: Step) -> None:
    """A worker has come to an undo that only the run's agent can make."""
    if Step.objects.unfinished().filter(pk=undo.pk).exists():
        runs.want_agent(run)
        leases.idle(run, seconds=config().engine.abandon_after)
    else:  # it has been made since the claim
        leases.release(run)


def seconds_until_abandoned(run: Run) -> float:
    """A run that a person has let go on waits for its agent however long that takes."""
    patience = config().engine.abandon_after
    sent_on_by_a_person = run.wanted_since and not run.lapses
    if run.held or sent_on_by_a_person or run.status != RunStatus.RUNNING or run.waits:
        return patience
    silence = timezone.now() - (run.heard_at or run.created_at)
    return patience - silence.total_seconds()


def abandonment(run: Run) -> Failure:
    """Why a guarded run stops that no process came back to."""
    seconds = f"{config().engine.abandon_after:g} seconds"
    if run.lapses:
        gone = f"Its agent went silent, and no process took the run up within {seconds}."
        return Failure(StopReason.ABANDONED, "not_taken_up", gone)
    paused = f"Its agent paused the run, and did not come back within {seconds}."
    return Failure(StopReason.ABANDONED, "paused", paused)


@transaction.atomic
def _take_back(hold: UUID) -> bool:
    lapsed = Run.objects.filter(hold=hold, ended_at=None).defer("input")
    run = lapsed.select_for_update(no_key=True).first()
    return run is not None and confirm(run, hold)


def _note_still_calling(tickets: list[UUID]) -> None:
    doubted = Step.objects.filter(evidence__ticket__in=tickets, status=StepStatus.UNKNOWN)
    live_calls.renew(doubted, seconds=config().engine.hold)

"""Who may change a run in progress: the holder of its lease.

A run's `due_at` is also the end of its lease, so one claim finds new work, due retries and the
runs of dead workers.
"""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from evidence.models import Run, RunStatus
from evidence.transitions.statements import columns_of, execute, read

_OF_THESE_WORKFLOWS = "(%(workflows)s::text[] IS NULL OR workflow = ANY(%(workflows)s))"

_CLAIM = f"""
    WITH due AS MATERIALIZED (
        SELECT id FROM evidence_run
        WHERE lane = %(lane)s AND due_at <= now() AND {_OF_THESE_WORKFLOWS}
        ORDER BY due_at LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE evidence_run SET
        lease = gen_random_uuid(), lane = '',
        crashes = least(crashes + (lease IS NOT NULL)::int, 100),
        due_at = now() + make_interval(secs => %(seconds)s)
    WHERE id = ANY(ARRAY(SELECT id FROM due))
    RETURNING {columns_of(Run)}
"""
_RENEW = """
    UPDATE evidence_run SET due_at = now() + make_interval(secs => %(seconds)s)
    WHERE id = ANY(ARRAY(
        SELECT id FROM evidence_run WHERE id = ANY(%(runs)s) AND lease = ANY(%(leases)s)
        FOR NO KEY UPDATE SKIP LOCKED
    ))
"""
_RELEASE = """
    UPDATE evidence_run SET
        lease = NULL, lane = %(lane)s, crashes = %(crashes)s, waiting_since = %(waiting_since)s,
        due_at = least(now() + make_interval(secs => %(seconds)s), %(latest)s::timestamptz)
    WHERE id = %(run)s
"""
_NEXT_DUE = f"""
    SELECT extract(epoch FROM min(due_at) - now())::float FROM evidence_run
    WHERE lane = '' AND due_at IS NOT NULL AND {_OF_THESE_WORKFLOWS}
"""


def claim(*, lane: str, limit: int, seconds: float, workflows: list[str] | None) -> list[Run]:
    """Lease the runs that are due in a lane. A lease that had lapsed counts as a crash."""
    return read(Run, _CLAIM, lane=lane, limit=limit, seconds=seconds, workflows=workflows)


def renew(runs: list[Run], seconds: float) -> None:
    """Extend the leases that still hold. It passes over a run that is locked just then."""
    run_ids = [run.pk for run in runs]
    leases = [run.lease for run in runs]
    execute(_RENEW, runs=run_ids, leases=leases, seconds=seconds)


def lock(run: Run) -> bool:
    """Lock the run for this transaction. False if its lease is lost."""
    leased = Run.objects.filter(pk=run.pk, lease=run.lease)
    return bool(leased.lock())


def release(run: Run, *, seconds: float = 0, lane: str = "") -> None:
    """Give up a locked run, which is due again in `seconds`, or queues in a `lane`."""
    run.waiting_since = run.waiting_since or timezone.now()
    latest: datetime | None = None
    if lane:  # there, the run that has waited longest goes first
        latest = run.waiting_since
    elif run.status == RunStatus.RUNNING:
        latest = run.expires_at
    execute(
        _RELEASE,
        run=run.pk,
        lane=lane,
        crashes=run.crashes,
        waiting_since=run.waiting_since,
        seconds=seconds,
        latest=latest,
    )


@transaction.atomic
def give_back(run: Run) -> None:
    """Release a run that has no call in flight, if its lease still holds."""
    if lock(run):
        release(run)


def idle(run: Run, *, seconds: float) -> None:
    """Give up a locked run in which no worker has anything to do until its agent acts."""
    due_at = Now() + timedelta(seconds=seconds)
    Run.objects.filter(pk=run.pk).update(lease=None, crashes=0, waiting_since=None, due_at=due_at)


def seconds_until_due(workflows: list[str] | None) -> float | None:
    """Until the next run outside the lanes is due, if there is one."""
    [(seconds,)] = execute(_NEXT_DUE, workflows=workflows)
    return seconds

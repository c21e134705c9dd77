"""Notices what no request announces: a lapsed hold, a hung call, a due stop, the end of a wait."""

import logging
import time

from evidence.database import UNREACHABLE, brief_transaction
from evidence.guard import gates, lapses
from evidence.models import Run
from evidence.transitions import runs
from evidence.transitions.statements import execute

logger = logging.getLogger(__name__)

EVERY = 0.5  # seconds
AT_ONCE = 50  # runs; the worker's loop has leases to renew as well
# Seconds for an agent to come and resend a call in doubt under its key, before a person is asked.
RESEND_WITHIN = 10

# Each query finds its runs, or with `run` checks one again under its lock.
_ONLY = "(%(run)s::bigint IS NULL OR run.id = %(run)s)"
_LAPSED = f"""
    SELECT id FROM evidence_run run
    WHERE hold IS NOT NULL AND ended_at IS NULL AND held_until < now() AND {_ONLY}
"""
_OVERDUE = f"""
    SELECT run.id FROM evidence_run run
    JOIN evidence_step step ON step.run_id = run.id
    JOIN evidence_attempt attempt ON attempt.step_id = step.id AND attempt.number = step.attempts
    WHERE run.hold IS NOT NULL AND run.ended_at IS NULL AND step.status = 'running'
        AND step.effect <> 'none' AND ticket IS NOT NULL AND deadline < now() AND {_ONLY}
"""
_STOPPING = f"""
    SELECT id FROM evidence_run run
    WHERE stopping IS NOT NULL AND {_ONLY}
        AND NOT EXISTS (SELECT FROM evidence_step WHERE run_id = run.id AND status = 'running')
"""
_NOT_RESENT = f"""
    SELECT id FROM evidence_run run
    WHERE wanted_since < now() - interval '{RESEND_WITHIN} seconds' AND lapses > 0 AND {_ONLY}
        AND EXISTS (
            SELECT FROM evidence_step
            WHERE run_id = run.id AND doubt AND declared IS NOT NULL AND NOT superseded
        )
"""
_WAITED = f"""
    SELECT run.id FROM evidence_run run JOIN evidence_step step ON step.run_id = run.id
    WHERE waiting AND declared IS NOT NULL AND wake_at <= now() AND {_ONLY}
"""
_DUTIES = {
    _LAPSED: lapses.end_hold,
    _OVERDUE: lapses.end_overdue,
    _STOPPING: runs.finish_stopping,
    _NOT_RESENT: lapses.stop_in_doubt,
    _WAITED: gates.end_due_waits,
}


class Watch:
    """Each worker keeps one."""

    def __init__(self) -> None:
        self._next = 0.0

    def look(self) -> None:
        """Deal with what is due. Call it at will: it looks only every so often."""
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + EVERY
            sweep()


def sweep() -> None:
    """Deal with what is due now."""
    for query in _DUTIES:
        for (run_id,) in execute(f"{query} LIMIT {AT_ONCE}", run=None):
            try:
                _deal_with(run_id, query)
            except UNREACHABLE:
                raise
            except Exception:  # one bad run must not keep the others from their turn
                logger.exception("The engine failed on run number %s", run_id)


@brief_transaction()
def _deal_with(run_id: int, query: str) -> None:
    unlocked = Run.objects.select_for_update(no_key=True, skip_locked=True)
    run = unlocked.filter(pk=run_id).first()
    if run and execute(query, run=run_id):
        _DUTIES[query](run)

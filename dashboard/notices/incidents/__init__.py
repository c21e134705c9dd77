"""What needs a person right now. Nothing here looks at how alerts are worded or delivered.

An incident begins on a sign of trouble and ends only on evidence. So each function is given the
keys of the incidents that have begun, and asks more before it lets one of those go.
"""

from dashboard.notices.incidents import approvals, engine, letters, outages, sources
from dashboard.notices.incidents.base import Incident

__all__ = ["Incident", "current_incidents"]


def current_incidents(open_keys: set[str]) -> list[Incident]:
    """Those that begin now, and those of `open_keys` that have not ended."""
    failing = outages.by_provider(open_keys)
    return [
        *failing.values(),
        *sources.undrained(open_keys),
        *letters.causes(open_keys),
        *letters.failed_compensations(open_keys),
        *letters.contradicted_verdicts(),
        *letters.stopped_batches(),
        *letters.old_letters(),
        *approvals.late_approvals(),
        *engine.late_steps(open_keys, failing_providers=list(failing)),
        *engine.missing_workers(open_keys),
        *engine.missing_agents(),
    ]

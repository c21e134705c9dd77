"""A database that was restored has forgotten what its runs did after the backup."""

from django.db.models import Q
from django.utils import timezone

from evidence import policy, providers
from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.letters import RESTORED, Failure
from evidence.models import LIVE, Event, EventKind, Run, RunStatus, Step, StopReason
from evidence.tools.base import Tool

WHY = "The database was restored from a backup. This step may have happened since that was made."


def doubt_the_unfinished() -> int:
    """Mark each run that could have gone on. Returns how many there are."""
    unfinished = Run.objects.filter(LIVE | Q(status=RunStatus.DISCARDED))
    return unfinished.update(restored_at=timezone.now())


def may_have_run(run: Run, step_id: str, tool: Tool) -> bool:
    """Of a marked run, each effect may have, until a person says that it did not."""
    if run.restored_at is None or tool.effect == "none":
        return False
    verdicts = Event.objects.filter(step__run=run, step__step_id=step_id, kind=EventKind.VERDICT)
    return not verdicts.filter(at__gt=run.restored_at).exists()


def risk_of_repeat(run: Run, step: Step, tool: Tool) -> Failure | None:
    """Why a call of this step could repeat its effect. One that may have run is now in doubt."""
    code = "key_window_closed"
    why = "An earlier attempt may have been applied, and a resend is no longer safe."
    if may_have_run(run, step.step_id, tool):
        step.doubt = True
        step.first_called_at = step.first_called_at or run.created_at
        code = RESTORED
        why = WHY
    if policy.may_send(step, tool):
        return None
    return Failure(StopReason.UNKNOWN_OUTCOME, code, why, step)


def providers_to_pause() -> list[str]:
    """All of them, and any that agents declared only after the backup.

    Without the configuration, its providers could not be held back, and that is an error.
    """
    only_guarded_runs = Run.objects.exists() and not Run.objects.filter(guarded=False).exists()
    if not catalog().providers and not only_guarded_runs:
        raise ConfigError("There is no provider to pause. Name your nixie.toml in NIXIE_CONFIG.")
    return [*providers.names(), providers.UNDECLARED]

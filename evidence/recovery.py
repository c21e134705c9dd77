"""A database that was restored has forgotten what its runs did after the backup."""

from django.db.models import Q
from django.utils import timezone

from evidence.catalog import catalog
from evidence.errors import ConfigError
from evidence.models import LIVE, Event, EventKind, Run, RunStatus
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


def providers_to_pause() -> list[str]:
    """All of them. Without any, nothing could be held back, and that is an error."""
    if not catalog().providers:
        raise ConfigError("There is no provider to pause. Name your nixie.toml in NIXIE_CONFIG.")
    return list(catalog().providers)

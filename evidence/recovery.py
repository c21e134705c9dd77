"""A database that was restored has forgotten what its runs did after the backup."""

from django.db.models import Q
from django.utils import timezone

from evidence.models import LIVE, Event, EventKind, Run, RunStatus, Step
from evidence.tools.base import Tool

WHY = "The database was restored from a backup. This step may have happened since that was made."


def doubt_the_unfinished() -> int:
    """Mark each run that could have gone on. Returns how many there are."""
    return Run.objects.filter(LIVE | Q(status=RunStatus.DISCARDED)).update(
        restored_at=timezone.now()
    )


def may_have_run(step: Step, tool: Tool) -> bool:
    """Of a marked run, each effect may have, until a person says that it did not."""
    verdicts = Event.objects.filter(
        step__run=step.run, step__step_id=step.step_id, kind=EventKind.VERDICT
    )
    return tool.effect != "none" and not verdicts.filter(at__gt=step.run.restored_at).exists()

"""Where a run queues, without a thread, while its next call cannot be made.

A lane is named after the provider that has no room for the call, the tool that only other workers
may call, or the workflow that is paused. A run outside any lane has the empty name.
"""

from django.db import transaction
from django.db.models.functions import Now

from evidence.models import Run, RunStatus
from evidence.tools.base import Tool
from evidence.transitions.statements import execute

TOOL_PREFIX = "tool "
WORKFLOW_PREFIX = "workflow "

# Steps from one name to the next in the index, however many runs each lane has.
_OCCUPIED = """
    WITH RECURSIVE occupied(lane) AS (
        SELECT min(lane) FROM evidence_run WHERE due_at IS NOT NULL AND lane > ''
        UNION ALL
        SELECT (
            SELECT min(run.lane) FROM evidence_run run
            WHERE run.due_at IS NOT NULL AND run.lane > occupied.lane
        )
        FROM occupied WHERE occupied.lane IS NOT NULL
    )
    SELECT lane FROM occupied WHERE lane IS NOT NULL
"""


def of_provider(tool: Tool) -> str:
    """The lane for a call that its provider cannot take yet."""
    return tool.provider


def of_tool(tool: Tool) -> str:
    """The lane for a call that waits for a worker which may make it. No provider has a space."""
    return f"{TOOL_PREFIX}{tool.name}"[:128]


def of_workflow(name: str) -> str:
    """The lane of a paused workflow. A Provider row of the same name holds its pause."""
    return f"{WORKFLOW_PREFIX}{name}"


def occupied() -> list[str]:
    """The lanes in which runs are queueing."""
    return [lane for (lane,) in execute(_OCCUPIED)]


@transaction.atomic
def release_expired() -> None:
    """Take runs past their deadline out of the lanes, so that a worker stops them."""
    queued = Run.objects.filter(lane__gt="", due_at__isnull=False, status=RunStatus.RUNNING)
    expired = queued.filter(expires_at__lte=Now()).select_for_update(skip_locked=True)
    run_ids = list(expired.values_list("pk", flat=True))
    Run.objects.filter(pk__in=run_ids).update(lane="")

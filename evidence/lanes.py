"""Where a run queues, without a thread, while its next call cannot be made.

A lane is named after the provider that has no room for the call, the tool that only other workers
may call, the workflow whose code only other workers have, or the workflow that is paused. A run
outside any lane has the empty name.
"""

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from evidence.catalog import catalog
from evidence.models import Run, RunStatus
from evidence.tools.base import Tool
from evidence.transitions.statements import execute

TOOL_PREFIX = "tool "
CODE_PREFIX = "code of "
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
    return of_tool_named(tool.name)


def of_tool_named(name: str) -> str:
    """The same, for a tool that this process may not know."""
    return f"{TOOL_PREFIX}{name}"[:128]


def of_code(workflow: str, version: str = "") -> str:
    """The lane for a run that waits for a worker which has its workflow's code."""
    return f"{CODE_PREFIX}{workflow} {version}".strip()[:128]


def known_here() -> set[str]:
    """The lanes of the providers, tools and workflows in this process's configuration."""
    known = set(catalog().providers)
    for workflow, versions in catalog().workflows.items():
        known |= {of_code(workflow), *(of_code(workflow, version) for version in versions)}
    for name, tool in catalog().tools.items():  # for a source, the two differ
        known |= {of_tool(tool), of_tool_named(name)}
    return known


def of_workflow(name: str) -> str:
    """The lane of a paused workflow. A Provider row of the same name holds its pause."""
    return f"{WORKFLOW_PREFIX}{name}"


def occupied() -> list[str]:
    """The lanes in which runs are queueing."""
    return [lane for (lane,) in execute(_OCCUPIED)]


def release_expired() -> None:
    """Take runs past their deadline out of the lanes, so that a worker stops them."""
    release(Run.objects.filter(lane__gt="", status=RunStatus.RUNNING, expires_at__lte=Now()))


@transaction.atomic
def release(runs: QuerySet[Run]) -> int:
    """Take these runs out of their lanes, so that any worker looks at them. Returns how many."""
    queued = runs.filter(due_at__isnull=False).select_for_update(skip_locked=True)
    return Run.objects.filter(pk__in=queued.values("pk")).update(lane="")

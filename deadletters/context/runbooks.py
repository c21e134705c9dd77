"""Finds the runbooks that bear on something. Each function gives addresses by what they are for.

That is "tool NAME", "source NAME" or "workflow NAME", the most particular first.
"""

from typing import Any

from django.db.models import QuerySet

from deadletters.models import Cause, Letter
from evidence.catalog import catalog
from evidence.masking import mask_text
from evidence.models import Step
from evidence.tools.base import Tool
from evidence.tools.sources.base import Source

Runbooks = dict[str, str]

MOST_CAUSES = 5  # that are looked at, of many letters


def of_workflow(name: str) -> Runbooks:
    """The workflow's own, if it has one."""
    return _named(f"workflow {name}", catalog().runbook_of(name))


def of_provider(name: str) -> Runbooks:
    """Those of the provider's tools and sources."""
    found: Runbooks = {}
    for tool in catalog().tools.values():
        if tool.provider == name:
            found |= _of_tool(tool)
    return found


def of_step(step: Step) -> Runbooks:
    """Those of its tool and its workflow."""
    return _of_tool(catalog().tool_of(step)) | of_workflow(step.run.workflow)


def of_letter(letter: Letter) -> Runbooks:
    """Those of the tool that failed, of the run's source and of its workflow."""
    declared = None
    if letter.step_id:
        declared = Step.objects.filter(pk=letter.step_id).values_list("declared", flat=True).first()
    return _of_failure(letter.cause, declared, letter.run.source)


def of_cause(cause: Cause) -> Runbooks:
    """As for its latest letter, whose step has what an agent last declared of a guarded tool."""
    letters = cause.letters.order_by("created_at")
    latest = letters.values_list("step__declared", "run__source").last()
    declared, source = latest or (None, cause.provider)
    return _of_failure(cause, declared, source)


def of_letters(letters: QuerySet[Letter]) -> Runbooks:
    """Those of the newest few of their causes."""
    causes = Cause.objects.filter(pk__in=letters.values("cause")).order_by("-pk")
    found: Runbooks = {}
    for cause in causes[:MOST_CAUSES]:
        found |= of_cause(cause)
    return found


def _of_failure(cause: Cause, declared: dict[str, Any] | None, source: str) -> Runbooks:
    tool = catalog().tool_of(Step(tool=cause.tool, declared=declared)) if cause.tool else None
    return _of_tool(tool) | _of_tool(catalog().source(source)) | of_workflow(cause.workflow)


def _of_tool(tool: Tool | None) -> Runbooks:
    if tool is None:
        return {}
    kind = "source" if isinstance(tool, Source) else "tool"
    return _named(f"{kind} {tool.name}", tool.runbook)


def _named(what: str, url: str | None) -> Runbooks:
    if not url:
        return {}
    return {what: mask_text(url)}

"""Template filters for a run's metadata and links, and for runbooks."""

from typing import Any
from urllib.parse import urlencode

from django import template

from deadletters.context import links, runbooks
from deadletters.filters import METADATA_PREFIX
from evidence.masking import MASK, mask_metadata
from evidence.models import Run

register = template.Library()

register.filter("links", links.of_run)
register.filter("step_runbooks", runbooks.of_step)
register.filter("letter_runbooks", runbooks.of_letter)
register.filter("cause_runbooks", runbooks.of_cause)
register.filter("workflow_runbooks", runbooks.of_workflow)


@register.filter
def metadata_entries(run: Run) -> list[dict[str, Any]]:
    """Each name and value, with the query that finds its like unless the value is masked."""
    entries = []
    for name, value in mask_metadata(run.metadata).items():
        query = "" if MASK in value else urlencode({METADATA_PREFIX + name: value})
        entries.append({"name": name, "value": value, "query": query})
    return entries


@register.filter
def pairs(mapping: dict[str, str] | None) -> list[tuple[str, str]]:
    """Its items. In a template, `.items` would be the value of a key with that name."""
    return list((mapping or {}).items())


@register.filter
def metadata_filters(chosen: dict[str, str]) -> dict[str, str]:
    """Those of a list's filters that each name an entry of metadata."""
    return {name: value for name, value in chosen.items() if name.startswith(METADATA_PREFIX)}

"""The part of a report that is about models."""

from typing import Any

from dashboard.costs import totals
from dashboard.measures.series import Span

LISTED = 5


def facts(span: Span, before: Span) -> dict[str, Any] | None:
    """What a report keeps. None if no model was called in either period."""
    now = totals.overall(span)
    earlier = totals.overall(before)
    if not any(spend.calls for spend in [*now.values(), *earlier.values()]):
        return None
    return {
        "totals": [
            {"of": name, "now": now[name].as_json(), "before": earlier[name].as_json()}
            for name in now
        ],
        "workflows": [
            {"name": row.workflow, "spend": row.spend.as_json()}
            for row in totals.by_workflow(span)[:LISTED]
        ],
        "causes": [
            {"name": row.title, "spend": row.spend.as_json()}
            for row in totals.by_cause(span)[:LISTED]
        ],
        "prompts": [
            {
                "name": row.name,
                "workflow": row.workflow,
                "calls": vars(row.failed),
                "runs": vars(row.failed_runs),
            }
            for row in totals.by_prompt(span)[:LISTED]
            if row.failed.part or row.failed_runs.part
        ],
    }

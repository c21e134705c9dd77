"""Template filters for the parts of other pages that are about cost."""

from typing import Any

from django import template

from dashboard.costs import totals
from deadletters.spending import estimates, runs
from deadletters.spending.amounts import Spend

register = template.Library()

_TOTALS = {"total": "All calls", "failed_calls": "Failed calls", "failed_runs": "Runs that failed"}
_LISTS = {"workflows": "Model cost by workflow", "causes": "The dearest failures"}

register.filter("run_spend", runs.of)
register.filter("cause_spend", totals.of_cause)
register.filter("replay_estimate", estimates.of)


@register.filter("spend")
def stored_spend(stored: dict[str, Any]) -> Spend:
    """An amount that a report has kept."""
    return Spend.from_json(stored)


@register.filter
def tokens(spend: Spend) -> str:
    """Its tokens in words."""
    if not spend.has_tokens:
        return "tokens unknown" if spend.no_usage else "no tokens"
    cached = {"from a cache": spend.cache_read_tokens, "into a cache": spend.cache_write_tokens}
    taken_in = f"{spend.input_tokens:,} tokens in{_parts(cached)}"
    given_out = f"{spend.output_tokens:,} out{_parts({'reasoning': spend.reasoning_tokens})}"
    least = "at least " if spend.no_usage else ""
    return f"{least}{taken_in}, {given_out}"


@register.filter
def total_title(name: str) -> str:
    """What one of a report's totals is of."""
    return _TOTALS[name]


@register.filter
def dearest(costs: dict[str, Any]) -> list[tuple[str, list[tuple[str, Spend]]]]:
    """A report's lists of what cost most, each under its heading. An empty one is left out."""
    return [
        (heading, [(row["name"], Spend.from_json(row["spend"])) for row in costs[section]])
        for section, heading in _LISTS.items()
        if costs[section]
    ]


def _parts(counts: dict[str, Any]) -> str:
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    return f" ({', '.join(parts)})" if parts else ""

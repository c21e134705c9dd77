"""Tokens, cost and failing prompts for Prometheus."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db.models import Max
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from dashboard.measures.rollups import QUARTER_DAY
from dashboard.models import CauseRollup, PromptRollup
from deadletters.spending.amounts import sums
from evidence.masking import mask_text

EXPORTED_FOR = timedelta(days=7)  # after its last call; or old prompts would pile up for good

_OF_CALLS = {
    "calls": ("model_calls", "Calls of models, retries too."),
    "no_usage": ("model_calls_without_usage", "Calls that reported no tokens."),
    "no_price": ("model_calls_without_price", "Calls with tokens whose price is not known."),
    "known_usd": ("model_cost_dollars", "What the calls with usage and a price cost."),
    "input_tokens": ("model_input_tokens", "Input tokens, with those that were cached."),
    "output_tokens": ("model_output_tokens", "Output tokens, with those for reasoning."),
    "cache_read_tokens": ("model_cache_read_tokens", "Input tokens read from a cache."),
    "cache_write_tokens": ("model_cache_write_tokens", "Input tokens written to a cache."),
    "reasoning_tokens": ("model_reasoning_tokens", "Output tokens for reasoning."),
}
_OF_RUNS = {
    "runs": ("prompt_runs", "Runs that used a prompt version with a model."),
    "failed_runs": ("prompt_failed_runs", "Those of them that failed afterwards."),
}
_OF_FAILURES = {
    "known_usd": ("failure_cost_dollars", "What runs had spent on models when they failed."),
    "no_usage": ("failure_calls_without_usage", "Their calls that reported no tokens."),
    "no_price": ("failure_calls_without_price", "Their calls whose price is not known."),
}


class Costs(Collector):
    """Counters, which leave out test runs and the demo's made-up history."""

    def collect(self) -> Iterator[Metric]:
        """Those of calls, of the runs that used each prompt, and of failures."""
        prompt = ["workflow", "provider", "model", "prompt_version"]
        yield from _counters(PromptRollup, _OF_CALLS, labels=[*prompt, "outcome"])
        yield from _counters(PromptRollup, _OF_RUNS, labels=prompt)
        yield from _counters(CauseRollup, _OF_FAILURES, labels=["workflow", "provider", "cause"])


def _counters(
    table: Any, counters: dict[str, tuple[str, str]], *, labels: list[str]
) -> Iterator[Metric]:
    cells = table.objects.filter(grain=QUARTER_DAY, sample_data=False)
    groups = cells.values(*labels).annotate(**sums(*counters), latest=Max("start"))
    recent = list(groups.filter(latest__gte=timezone.now() - EXPORTED_FOR))
    values = [[mask_text(str(group[label])) for label in labels] for group in recent]
    for column, (name, about) in counters.items():
        kind = Gauge if column == "no_price" else Counter  # it falls when a price is added
        family = kind(f"nixie_{name}", about, labels=labels)
        for group, its_values in zip(recent, values, strict=True):
            family.add_metric(its_values, group[f"all_{column}"])
        yield family

"""The measures for Prometheus: totals for what happens, and gauges for what is sampled."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Count, Max, Sum
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from dashboard.measures.definitions import MEASURES, Kind, Measure
from dashboard.measures.rollups import QUARTER_DAY
from dashboard.models import Rollup
from evidence.heartbeats import presence


class Measures(Collector):
    def collect(self) -> Iterator[Metric]:
        for measure in MEASURES.values():
            yield _family(measure)
        for role in ("worker", "scheduler"):
            yield Gauge(f"nixie_{role}s", f"How many {role}s are alive.", presence(role).alive)


def _family(measure: Measure) -> Metric:
    name, about = f"nixie_{measure.name}" + "_seconds" * (measure.unit == " s"), measure.about
    labels = ["workflow", "provider"]
    if measure.line not in ("", "provider"):
        labels.append(measure.line)
    columns = ["workflow", "provider", "line"][: len(labels)]
    family: Any
    if measure.sampled:
        family = Gauge(name, about, labels=labels)
        rows = measure.rows(timezone.now()).values_list(*(f"its_{column}" for column in columns))
        figures = rows.annotate(Max("its_value") if measure.kind == Kind.OLDEST else Count("pk"))
    else:
        cells = Rollup.objects.filter(grain=QUARTER_DAY, measure=measure.name, sample_data=False)
        figures = cells.values_list(*columns).annotate(Sum("count"))
        if measure.kind == Kind.COUNT:
            family = Counter(name, about, labels=labels)
        else:  # the sum divided by the count is the mean, or the share
            family = SummaryMetricFamily(name, about, labels=labels)
            figures = figures.annotate(Sum("total"))
    for row in figures:
        family.add_metric(row[: len(labels)], *row[len(labels) :])
    return family

"""The measures for Prometheus: totals for what happens, and gauges for what is sampled."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Count, Max, Min, Sum
from django.utils import timezone
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from dashboard.measures import sources
from dashboard.measures.definitions import MEASURES, Kind, Measure, with_few_lines
from dashboard.measures.rollups import MOST_LINES, QUARTER_DAY
from dashboard.models import Rollup
from evidence.heartbeats import presence
from evidence.models import Approval


class Measures(Collector):
    """Reads the database at each scrape, so every web process gives the same figures."""

    def collect(self) -> Iterator[Metric]:
        """A family for each measure, the unanswered calls, and the live workers and schedulers."""
        for measure in MEASURES.values():
            if measure.sampled:
                yield _gauge(measure)
            elif measure.kind == Kind.COUNT:
                yield _counter(measure)
            else:
                yield _summary(measure)
        yield from _approvals()
        yield from _sources()
        for role in ("worker", "scheduler"):
            yield Gauge(f"nixie_{role}s", f"How many {role}s are alive.", presence(role).alive)


def _approvals() -> Iterator[Metric]:
    real = Approval.objects.answerable().filter(step__run__test=False)
    now = timezone.now()
    facts = real.aggregate(size=Count("pk"), oldest=Min("asked_at", default=now))
    waited = (now - facts["oldest"]).total_seconds()
    yield Gauge("nixie_approvals", "How many calls wait for approval.", facts["size"])
    yield Gauge("nixie_approval_age_seconds", "How long the oldest of them has waited.", waited)


def _sources() -> Iterator[Metric]:
    """A depth that is not known has no sample."""
    labels = ["source"]
    up = Gauge("nixie_source_up", "Whether its dead-letter queue is being drained.", labels=labels)
    depth = Gauge("nixie_source_depth", "How many messages that queue holds.", labels=labels)
    drained = Counter("nixie_source_drained", "Messages that became letters.", labels=labels)
    for state in sources.queues():
        name = [state.source.name]
        up.add_metric(name, state.is_read)
        drained.add_metric(name, state.drain.taken)
        if state.is_read:
            depth.add_metric(name, state.depth)
    yield from (up, depth, drained)


def _gauge(measure: Measure) -> Metric:
    family = Gauge(_name(measure), measure.about, labels=list(_labels(measure)))
    columns = [f"its_{column}" for column in _labels(measure).values()]
    figure = Max("its_value") if measure.kind == Kind.OLDEST else Count("pk")
    rows = measure.rows(timezone.now())
    if measure.has_endless_lines:
        rows = with_few_lines(rows, MOST_LINES)
    for *labels, value in rows.values_list(*columns).annotate(figure):
        family.add_metric(labels, value)
    return family


def _counter(measure: Measure) -> Metric:
    family = Counter(_name(measure), measure.about, labels=list(_labels(measure)))
    for *labels, count in _rollups(measure).annotate(Sum("count")):
        family.add_metric(labels, count)
    return family


def _summary(measure: Measure) -> Metric:
    """The sum divided by the count is the mean, or the share."""
    family = SummaryMetricFamily(_name(measure), measure.about, labels=list(_labels(measure)))
    for *labels, count, total in _rollups(measure).annotate(Sum("count"), Sum("total")):
        family.add_metric(labels, count_value=count, sum_value=total)
    return family


def _name(measure: Measure) -> str:
    if measure.in_seconds:
        return f"nixie_{measure.name}_seconds"
    return f"nixie_{measure.name}"


def _labels(measure: Measure) -> dict[str, str]:
    """Each label's name, and the column that holds its value."""
    labels = {"workflow": "workflow", "provider": "provider"}
    if measure.line and measure.line not in labels:
        labels[measure.line] = "line"
    return labels


def _rollups(measure: Measure) -> Any:
    """The real rollups of the grain that is kept for good, grouped by the labels."""
    cells = Rollup.objects.filter(grain=QUARTER_DAY, measure=measure.name, sample_data=False)
    return cells.values_list(*_labels(measure).values())

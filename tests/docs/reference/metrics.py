"""The metrics, from the collectors behind /metrics. It needs a database."""

from dashboard.views.measures import COLLECTORS
from tests.docs.reference.markdown import code, codes, described, table


def generate():
    rows = []
    for collector in COLLECTORS:
        for family in collector.collect():
            name = f"{family.name}_total" if family.type == "counter" else family.name
            labels = codes(family._labelnames)  # a family without samples has them nowhere else
            rows.append([code(name), family.type, labels, described(name, family.documentation)])
    yield table(["Metric", "Type", "Labels", "Meaning"], rows)

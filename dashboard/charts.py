"""Plotly figures from the rollups. A time without data is a gap, never a zero."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import plotly.graph_objects as go
from django.contrib.postgres.aggregates import BoolOr
from django.db.models import DateTimeField, F, Func, Max, Sum, Value
from django.utils import timezone

from dashboard.models import Rollup

RANGES = {
    "1h": (timedelta(hours=1), timedelta(minutes=1)),  # the span, and one point's share of it
    "6h": (timedelta(hours=6), timedelta(minutes=5)),
    "24h": (timedelta(days=1), timedelta(minutes=20)),
}
EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Chart:
    slug: str
    title: str
    about: str
    times: list[datetime]
    lines: dict[str, list[float | None]]
    unit: str
    sample_until: datetime | None  # where made-up history ends

    @property
    def figure(self) -> str:
        # Plotly knows no time zones, so it is given the viewer's wall clock.
        x = [_wall(time) for time in self.times]
        lines = [
            go.Scatter(x=x, y=y, name=name, mode="lines+markers", marker_size=4, line_width=1.75)
            for name, y in self.lines.items()
        ]
        figure = go.Figure(lines, layout={"template": {}})
        figure.update_layout(
            margin={"l": 8, "r": 8, "t": 8, "b": 8},
            hovermode="x unified",
            showlegend=len(lines) > 1 or self.unit == "%",
            legend={"orientation": "h", "y": 1, "yanchor": "bottom"},
            xaxis={"type": "date", "tickformat": "%H:%M", "showgrid": False, "automargin": True},
            yaxis={"rangemode": "tozero", "ticksuffix": self.unit, "automargin": True},
        )
        if self.sample_until:
            figure.add_shape(
                {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"},
                x0=x[0],
                x1=_wall(self.sample_until),
                fillcolor="rgba(128,128,128,0.1)",
                line_width=0,
                label={"text": "Demo data", "textposition": "top left"},
            )
        return figure.to_json()


def queue_age(span: str) -> Chart:
    about = "How long the oldest waiting run had waited."
    return _chart("queue_age", "Queue age", about, span, " s", lambda cell: cell["most"])


def retry_rate(span: str) -> Chart:
    about = "The share of each provider's calls that were retries."
    return _chart(
        "retry_rate",
        "Retry rate by provider",
        about,
        span,
        "%",
        lambda cell: 100 * cell["sum"] / cell["n"],
    )


def _chart(
    measure: str, title: str, about: str, span: str, unit: str, value: Callable[[Any], float]
) -> Chart:
    length, step = RANGES[span]
    now = timezone.now()
    last = now - (now - EPOCH) % step
    times = [last - back * step for back in reversed(range(length // step))]
    point = Func(
        Value(step), F("minute"), Value(EPOCH), function="date_bin", output_field=DateTimeField()
    )
    cells = (
        Rollup.objects.filter(measure=measure, minute__gte=times[0], count__gt=0)
        .values("provider", point=point)
        .annotate(n=Sum("count"), sum=Sum("total"), most=Max("peak"), sample=BoolOr("sample_data"))
        .order_by("provider")
    )
    values: dict[str, dict[datetime, float]] = defaultdict(dict)
    for cell in cells:
        values[cell["provider"] or title][cell["point"]] = round(value(cell), 1)
    lines = {name: [line.get(time) for time in times] for name, line in values.items()}
    sample_until = max((cell["point"] for cell in cells if cell["sample"]), default=None)
    return Chart(measure, title, about, times, lines, unit, sample_until)


def _wall(time: datetime) -> str:
    return timezone.localtime(time).strftime("%Y-%m-%d %H:%M")

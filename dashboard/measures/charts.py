"""A series as a plotly figure and as a table, each with links to the rows behind it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from html import escape
from typing import Any
from urllib.parse import urlencode

from django.utils import timezone

from dashboard.measures.definitions import MEASURES, Kind
from dashboard.measures.series import Series, Span, series
from evidence.values import dumps, storable_text


@dataclass(frozen=True)
class Chart:
    series: Series

    @property
    def address(self) -> str:
        """Of the measure's own page, for the same span."""
        span = self.series.span
        return self._link(since=span.since.isoformat(), until=span.until.isoformat())

    @property
    def table(self) -> list[tuple[datetime, list[tuple[float | None, str]]]]:
        """Newest first: the time, and each line's value and link."""
        return [
            (time, [(line.values[at], self._point(time, line.key)) for line in self.series.lines])
            for at, time in reversed(list(enumerate(self.series.span.times)))
        ]

    @property
    def figure(self) -> str:
        """Plain data: building it from plotly's classes would take most of the page's time."""
        measure, span, lines = self.series.measure, self.series.span, self.series.lines
        times = [_wall(time) for time in span.times]
        style: dict[str, Any] = {"type": "bar"}
        if measure.kind not in (Kind.COUNT, Kind.LEVEL):
            style = {"mode": "lines+markers", "marker": {"size": 4}, "line": {"width": 1.75}}
        data = [
            {
                "x": times,
                "y": [value and round(value, 3) for value in line.values],
                "name": escape(storable_text(line.name, 48), quote=False),  # plotly reads some HTML
                "meta": urlencode({"line": line.key}),
                **style,
            }
            for line in lines
        ]
        layout: dict[str, Any] = {
            "margin": dict.fromkeys("lrtb", 8),
            "barmode": "stack",
            "showlegend": lines[0].key != "" or len(lines) > 1,
            "legend": {"orientation": "h", "y": -0.14, "yanchor": "top", "traceorder": "normal"},
            "xaxis": {"type": "date", "showgrid": False, "automargin": True},
            "yaxis": {"rangemode": "nonnegative", "ticksuffix": measure.unit, "automargin": True},
            "meta": [self._point(time) for time in span.times],
        }
        half = timedelta(seconds=span.step / 2)
        layout["xaxis"]["range"] = [_wall(span.since - half), _wall(span.times[-1] + half)]
        short = span.until - span.since <= timedelta(days=1)
        layout["xaxis"]["tickformat"] = "%H:%M" if short else "%e %b"
        layout["xaxis"]["hoverformat"] = "%e %b %H:%M"
        layout["yaxis"]["autorangeoptions"] = {"include": [0, 0.01 if measure.unit == " s" else 1]}
        if self.series.sample_until:
            shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
            shade |= {"x0": _wall(span.since - half), "x1": _wall(self.series.sample_until + half)}
            shade |= {"fillcolor": "rgba(128,128,128,0.1)", "line": {"width": 0}}
            layout["shapes"] = [
                shade | {"label": {"text": "Demo data", "textposition": "top left"}}
            ]
        return dumps({"data": data, "layout": layout})

    def _point(self, time: datetime, line: str = "") -> str:
        until = time + timedelta(seconds=self.series.span.step)
        return self._link("rows/", since=time.isoformat(), until=until.isoformat(), line=line)

    def _link(self, page: str = "", **query: str) -> str:
        query |= {"workflow": self.series.span.workflow, "provider": self.series.span.provider}
        given = {name: value for name, value in query.items() if value}
        return f"/measures/{self.series.measure.name}/{page}?{urlencode(given)}"


def charts(span: Span, *names: str) -> list[Chart]:
    return [Chart(series(MEASURES[name], span)) for name in names or MEASURES]


def _wall(time: datetime) -> str:
    """Plotly knows no time zones, so it is given the viewer's wall clock."""
    return timezone.localtime(time).strftime("%Y-%m-%d %H:%M:%S")

"""A series as a plotly figure and as a table, each with links to the rows behind it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from html import escape
from typing import Any
from urllib.parse import urlencode

from django.utils import timezone

from dashboard.measures.definitions import MEASURES, Kind
from dashboard.measures.series import Line, Series, Span, series
from evidence.prefix import with_prefix
from evidence.values import dumps, storable_text


@dataclass(frozen=True)
class Chart:
    """What a page needs to show one series."""

    series: Series

    DIGITS = 3  # that are kept of a value

    @property
    def address(self) -> str:
        """The address of the measure's own page, for the same span in the same steps."""
        span = self.series.span
        return self._link(
            rows=False,
            since=span.since.isoformat(),
            until=span.until.isoformat(),
            step=str(span.step),
        )

    @property
    def table(self) -> list[tuple[datetime, list[tuple[float | None, str]]]]:
        """Newest first: the time, and each line's value and link."""
        rows = []
        for index, time in enumerate(self.series.span.times):
            point = self._point(time)
            cells = [(line.values[index], f"{point}&{_query(line)}") for line in self.series.lines]
            rows.append((time, cells))
        rows.reverse()
        return rows

    @property
    def figure(self) -> str:
        """Plotly's JSON. Building it from plotly's classes would take most of the page's time."""
        times = [_wall(time) for time in self.series.span.times]
        traces = [self._trace(line, times) for line in self.series.lines]
        return dumps({"data": traces, "layout": self._layout()})

    def _trace(self, line: Line, times: list[str]) -> dict[str, Any]:
        trace = {
            "x": times,
            "y": [None if value is None else round(value, self.DIGITS) for value in line.values],
            "name": escape(storable_text(line.name, 48), quote=False),  # plotly reads some HTML
            "meta": _query(line),
        }
        if self.series.measure.kind in (Kind.COUNT, Kind.LEVEL):
            return {**trace, "type": "bar"}
        return {**trace, "mode": "lines+markers", "marker": {"size": 4}, "line": {"width": 1.75}}

    def _layout(self) -> dict[str, Any]:
        lines = self.series.lines
        layout = {
            "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
            "barmode": "stack",
            "showlegend": lines[0].key != "" or len(lines) > 1,
            "legend": {"orientation": "h", "y": -0.14, "yanchor": "top", "traceorder": "normal"},
            "xaxis": self._time_axis(),
            "yaxis": self._value_axis(),
            "meta": [self._point(time) for time in self.series.span.times],
        }
        if self.series.sample_until:
            layout["shapes"] = [self._demo_shade(self.series.sample_until)]
        return layout

    def _time_axis(self) -> dict[str, Any]:
        span = self.series.span
        within_a_day = span.until - span.since <= timedelta(days=1)
        return {
            "type": "date",
            "showgrid": False,
            "automargin": True,
            "range": self._edges(span.times[-1]),
            "tickformat": "%H:%M" if within_a_day else "%e %b",
            "hoverformat": "%e %b %H:%M",
        }

    def _value_axis(self) -> dict[str, Any]:
        measure = self.series.measure
        lowest_top = 0.01 if measure.in_seconds else 1
        return {
            "rangemode": "nonnegative",
            "ticksuffix": measure.unit,
            "automargin": True,
            "autorangeoptions": {"include": [0, lowest_top]},
        }

    def _demo_shade(self, last_point: datetime) -> dict[str, Any]:
        left, right = self._edges(last_point)
        return {
            "type": "rect",
            "yref": "paper",
            "y0": 0,
            "y1": 1,
            "layer": "below",
            "x0": left,
            "x1": right,
            "fillcolor": "rgba(128,128,128,0.1)",
            "line": {"width": 0},
            "label": {"text": "Demo data", "textposition": "top left"},
        }

    def _edges(self, last_point: datetime) -> list[str]:
        """From the first point to this one, and half a step beyond: bars are centred on points."""
        span = self.series.span
        half = timedelta(seconds=span.step / 2)
        return [_wall(span.since - half), _wall(last_point + half)]

    def _point(self, time: datetime) -> str:
        """The address of the rows behind one point."""
        span = self.series.span
        until = min(time + timedelta(seconds=span.step), span.until)
        return self._link(rows=True, since=time.isoformat(), until=until.isoformat())

    def _link(self, *, rows: bool, **query: str) -> str:
        query |= {"workflow": self.series.span.workflow, "provider": self.series.span.provider}
        given = {name: value for name, value in query.items() if value}
        return f"{self._page(rows)}?{urlencode(given)}"

    def _page(self, rows: bool) -> str:
        page = with_prefix(f"/measures/{self.series.measure.name}/")
        return f"{page}rows/" if rows else page


def charts(span: Span, *names: str) -> list[Chart]:
    """The charts of the named measures, or of all."""
    return [Chart(series(MEASURES[name], span)) for name in names or MEASURES]


def _query(line: Line) -> str:
    """What narrows the rows behind a point to those of this line."""
    return urlencode({"line": line.key, "without": line.without}, doseq=True)


def _wall(time: datetime) -> str:
    """Plotly knows no time zones, so it is given the viewer's wall clock."""
    return timezone.localtime(time).strftime("%Y-%m-%d %H:%M:%S")

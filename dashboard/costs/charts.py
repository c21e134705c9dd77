"""The charts of cost and of failing prompts, and the calls behind their points."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import Case, F, Q, QuerySet, Sum, TextField, Value, When
from django.db.models.functions import Cast, Concat
from django.urls import reverse

from dashboard.costs import totals
from dashboard.costs.cells import OTHER_CAUSES
from dashboard.measures.charts import Chart
from dashboard.measures.definitions import OTHER_LINES, Kind, Measure, letters_in
from dashboard.measures.series import OTHERS, Line, Series, Span, cause_names, own_lines
from dashboard.models import CauseRollup, PromptRollup
from deadletters.models import ModelCall
from evidence.masking import mask_text
from evidence.prefix import with_prefix

DOLLARS = "$"
_BETWEEN = " · "


@dataclass(frozen=True, kw_only=True)
class CostMeasure(Measure):
    """A measure that is read from the rollups of cost."""

    table: Any = PromptRollup
    amount: Any  # an aggregate
    out_of: Any  # what a share is taken of; for a count, the calls that it is known for
    in_dollars: bool = False

    @property
    def unit(self) -> str:
        """As for any measure. The `figure` filter puts a dollar sign first."""
        return DOLLARS if self.in_dollars else super().unit


def _calls(now: datetime) -> QuerySet[ModelCall]:
    return ModelCall.objects.filter(run__test=False)


_PRICED = Sum(F("calls") - F("no_usage") - F("no_price"))
_ALL = [
    CostMeasure(
        name="failed_calls",
        title="Failed calls by prompt",
        about="The share of a prompt's calls that gave an error or invalid output.",
        kind=Kind.SHARE,
        line="prompt",
        rows=lambda now: _calls(now).filter(totals.FAILED_CALLS),
        amount=Sum("calls", filter=totals.FAILED_CALLS, default=0),
        out_of=Sum("calls"),
    ),
    CostMeasure(
        name="failed_runs",
        title="Failed runs by prompt",
        about="Of the runs that first used a prompt then, the share that has failed since.",
        kind=Kind.SHARE,
        line="prompt",
        rows=lambda now: _calls(now).filter(first=True, stopped_by__isnull=False),
        amount=Sum("failed_runs"),
        out_of=Sum("runs"),
    ),
    CostMeasure(
        name="spend",
        title="Model cost",
        about="What calls of models cost, by workflow.",
        kind=Kind.COUNT,
        line="workflow",
        rows=_calls,
        amount=Sum("known_usd"),
        out_of=_PRICED,
        in_dollars=True,
    ),
    CostMeasure(
        name="failures",
        title="Cost of failures",
        about="What runs had spent on models when they failed, by cause.",
        kind=Kind.COUNT,
        line="cause",
        rows=letters_in.rows,
        table=CauseRollup,
        amount=Sum("known_usd"),
        out_of=_PRICED,
        in_dollars=True,
    ),
    CostMeasure(
        name="input_tokens",
        title="Input tokens",
        about="By workflow, with those that were cached.",
        kind=Kind.COUNT,
        line="workflow",
        rows=_calls,
        amount=Sum("input_tokens"),
        out_of=Sum(F("calls") - F("no_usage")),
    ),
    CostMeasure(
        name="output_tokens",
        title="Output tokens",
        about="By workflow, with those for reasoning.",
        kind=Kind.COUNT,
        line="workflow",
        rows=_calls,
        amount=Sum("output_tokens"),
        out_of=Sum(F("calls") - F("no_usage")),
    ),
]
COST_MEASURES = {measure.name: measure for measure in _ALL}


@dataclass(frozen=True)
class CostChart(Chart):
    """A chart that says how many calls it had to leave out."""

    left_out: int = 0

    DIGITS = 6

    @property
    def caveat(self) -> str:
        """What a reader must know besides the measure's own words."""
        if not self.left_out:
            return ""
        return f"Calls left out as unknown: {self.left_out:,}."

    def _value_axis(self) -> dict[str, Any]:
        if self.series.measure.unit != DOLLARS:
            return super()._value_axis()
        return {
            "rangemode": "tozero",
            "tickprefix": DOLLARS,
            "exponentformat": "none",
            "automargin": True,
        }

    def _page(self, rows: bool) -> str:
        name = self.series.measure.name
        if not rows:
            return reverse("cost_chart", args=[name])
        if self.series.measure.line == "cause":
            return with_prefix(f"/measures/{letters_in.name}/rows/")
        return reverse("cost_calls", args=[name])


@dataclass
class _Sums:
    amount: float = 0
    out_of: int = 0
    calls: int = 0

    def value(self, kind: Kind, *, was_looking: bool) -> float | None:
        """Calls of which nothing is known leave a gap, and not a zero."""
        if kind == Kind.SHARE:
            return 100 * self.amount / self.out_of if self.out_of else None
        if self.out_of:
            return self.amount
        return 0 if was_looking and not self.calls else None


@dataclass
class _Table:
    """A measure's sums, by line and point."""

    names: dict[str, str]
    sums: dict[tuple[str, datetime], _Sums] = field(default_factory=lambda: defaultdict(_Sums))

    def add(self, cell: dict[str, Any]) -> None:
        key = cell["line"] if cell["line"] in self.names else OTHER_LINES
        sums = self.sums[key, cell["point"]]
        sums.amount += cell["amount"]
        sums.out_of += cell["out_of"]
        sums.calls += cell["all_calls"]


def chart(measure: CostMeasure, span: Span) -> CostChart:
    """One measure over a span."""
    groups = span.cells_in(measure.table).values(line=_line(measure), point=span.point)
    cells = list(
        groups.annotate(amount=measure.amount, out_of=measure.out_of, all_calls=Sum("calls"))
    )
    table = _Table(_line_names(measure, cells))
    for cell in cells:
        table.add(cell)

    lines: list[Line] = []
    for key, name in table.names.items():
        values = [
            table.sums[key, time].value(measure.kind, was_looking=time in span.samples)
            for time in span.times
        ]
        if key == OTHER_LINES:
            lines.append(Line(name, "", values, without=[line.key for line in lines]))
        else:
            lines.append(Line(name, key, values))
    if not any(cell["out_of"] for cell in cells):
        lines = []
    left_out = 0
    if measure.kind == Kind.COUNT:
        left_out = sum(cell["all_calls"] - cell["out_of"] for cell in cells)
    return CostChart(Series(measure, span, lines, span.made_up_until), left_out)


def calls_behind(measure: CostMeasure, now: datetime) -> Any:
    """The calls that a chart counts, each with the `line` that it is in."""
    model = Case(When(Q(model_kept=True), then="model"), default=Value(OTHER_LINES))
    prompt = Case(When(Q(prompt_kept=True), then="prompt_version"), default=Value(OTHER_LINES))
    return measure.rows(now).alias(line=_line(measure, model=model, prompt=prompt))


def _line(measure: Measure, *, model: Any = "model", prompt: Any = "prompt_version") -> Any:
    if measure.line == "prompt":
        return Concat(prompt, Value(_BETWEEN), model, output_field=TextField())
    return Cast(measure.line, TextField())


def _line_names(measure: Measure, cells: list[Any]) -> dict[str, str]:
    """The lines to draw, by key: the largest, and one for the others."""
    sizes: Counter[str] = Counter()
    for cell in cells:
        sizes[cell["line"]] += cell["amount"]
    shared = str(OTHER_CAUSES) if measure.line == "cause" else OTHER_LINES
    keys = own_lines(sizes, shared=shared)
    if measure.line == "cause":
        names = cause_names(keys)
    elif measure.line == "prompt":
        names = {key: _prompt_name(key) for key in keys}
    else:
        names = {key: key for key in keys}
    if len(sizes) > len(names):
        names[OTHER_LINES] = OTHERS
    return names


def _prompt_name(key: str) -> str:
    prompt_version, _, model = key.rpartition(_BETWEEN)
    return mask_text(totals.prompt_name(model, prompt_version))

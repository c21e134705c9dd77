"""What models cost and how prompts fare: the totals, each chart's table and the calls behind it."""

from datetime import timedelta

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from dashboard.costs import accounting, totals
from dashboard.costs.charts import COST_MEASURES, CostMeasure, calls_behind, chart
from dashboard.views.measures import choice_of, span_and_controls
from dashboard.views.paging import page_of
from deadletters.spending.amounts import Spend

LATE = timedelta(minutes=2)  # the page says so if its totals are older


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """The totals of a period, by prompt, workflow and cause."""
    span, controls = span_and_controls(request)
    progress = accounting.progress()
    context = {
        **totals.overall(span),
        "progress": progress,
        "is_late": progress is None or progress.until < timezone.now() - LATE,
        "prompts": totals.by_prompt(span),
        "workflows": totals.by_workflow(span),
        "causes": totals.by_cause(span),
        "most_rows": totals.MOST_ROWS,
        "charts": [chart(measure, span) for measure in COST_MEASURES.values()],
    }
    return render(request, "costs/index.html", controls | context)


@require_safe
def show(request: HttpRequest, name: str) -> HttpResponse:
    """One chart, with its figures as a table."""
    span, controls = span_and_controls(request)
    return render(request, "costs/chart.html", controls | {"chart": chart(_measure(name), span)})


@require_safe
def calls(request: HttpRequest, name: str) -> HttpResponse:
    """The calls behind a point of a chart."""
    measure = _measure(name)
    if measure.line == "cause":  # its points lead to letters
        raise Http404
    choice = choice_of(request)
    now = timezone.now()
    until = choice.until or now
    since = choice.since or until - timedelta(days=1)
    rows = choice.narrow(calls_behind(measure, now)).filter(at__gte=since, at__lt=until)
    page = page_of(request, rows.select_related("run").defer("run__input", "run__result"))
    context = {
        "measure": measure,
        "choice": choice,
        "since": since,
        "until": until,
        "page": page,
        "calls": [(call, Spend.of(call)) for call in page.items],
    }
    return render(request, "costs/calls.html", context)


def _measure(name: str) -> CostMeasure:
    if name not in COST_MEASURES:
        raise Http404
    return COST_MEASURES[name]

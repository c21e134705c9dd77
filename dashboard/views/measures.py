"""The charts, each one's table and the rows behind it, and the same figures for Prometheus."""

from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from dashboard.access.bearer import TokenAuth
from dashboard.costs.metrics import Costs
from dashboard.measures.charts import charts
from dashboard.measures.definitions import MEASURES, Measure
from dashboard.measures.metrics import Measures
from dashboard.measures.rollups import WAITS_KEPT
from dashboard.measures.rows import Choice, is_remembered, remembered, stored
from dashboard.measures.series import RANGES, Span, choices
from dashboard.views import forms
from dashboard.views.paging import page_of
from deadletters.filters import Page
from evidence.values import storable_text

COLLECTORS = [Measures(), Costs()]


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Every measure's chart."""
    span, controls = span_and_controls(request)
    return render(request, "measures/index.html", controls | {"charts": charts(span)})


@require_safe
def show(request: HttpRequest, name: str) -> HttpResponse:
    """One measure's chart, with its figures as a table."""
    span, controls = span_and_controls(request)
    chart = charts(span, _measure(name).name)[0]
    return render(request, "measures/measure.html", controls | {"chart": chart})


@require_safe
def rows(request: HttpRequest, name: str) -> HttpResponse:
    """The rows behind a point of a chart."""
    measure = _measure(name)
    choice = choice_of(request)
    from_rollups = is_remembered(measure, choice)
    if from_rollups:
        page = Page(remembered(measure, choice), next_cursor=None)
    else:
        page = page_of(request, stored(measure, choice))
    context = {
        "measure": measure,
        "choice": choice,
        "left_out": ", ".join(choice.without),
        "page": page,
        "from_rollups": from_rollups,
        "waits_kept": WAITS_KEPT,
    }
    return render(request, "measures/rows.html", context)


@login_not_required
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    """The measures for Prometheus, which sends a token in place of a sign-in."""
    actor = TokenAuth()(request)
    if not actor:
        return HttpResponse(
            "Send a viewer's token.\n",
            content_type="text/plain",
            status=401,
            headers={"WWW-Authenticate": "Bearer"},
        )
    actor.require("read letters")
    text = b"".join(generate_latest(collector) for collector in COLLECTORS)
    return HttpResponse(text, content_type=CONTENT_TYPE_LATEST)


def _measure(name: str) -> Measure:
    if name not in MEASURES:
        raise Http404
    return MEASURES[name]


def choice_of(request: HttpRequest) -> Choice:
    """The part of a chart that the request asks about."""
    chosen = forms.read(forms.Period, request.GET)
    without = [storable_text(line, 300) for line in request.GET.getlist("without")]
    fields = ("since", "until", "workflow", "provider", "line")
    return Choice(**{field: chosen[field] for field in fields}, without=without)


def span_and_controls(request: HttpRequest) -> tuple[Span, dict[str, Any]]:
    """The span that the request asks for, and the context for the controls that change it."""
    chosen = forms.read(forms.Period, request.GET)
    filters = {"workflow": chosen["workflow"], "provider": chosen["provider"]}
    range_name = chosen["range"]
    if chosen["since"] and chosen["until"] and not range_name:
        step = chosen["step"] or 0
        span = Span.between(chosen["since"], chosen["until"], points=72, step=step, **filters)
    else:
        range_name = range_name or "24h"
        span = Span.latest(range_name, **filters)
    options = {field: _options(field, selected) for field, selected in filters.items()}
    return span, {"span": span, "range": range_name, "ranges": RANGES, "options": options}


def _options(field: str, selected: str) -> list[str]:
    """What a filter's menu offers. It has the selected name even if no figure does."""
    names = {*choices(field), selected}
    names.discard("")
    return sorted(names)

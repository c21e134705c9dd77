"""The charts, each one's table and the rows behind it, and the same figures for Prometheus."""

from datetime import timedelta
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from dashboard.measures.charts import charts
from dashboard.measures.definitions import MEASURES, Measure
from dashboard.measures.metrics import Measures
from dashboard.measures.series import RANGES, Span, choices
from dashboard.views import forms
from dashboard.views.common import page_of, read
from dashboard.web.api import TokenAuth


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    span, context = _chosen(request)
    return render(request, "measures/index.html", context | {"charts": charts(span)})


@require_safe
def show(request: HttpRequest, name: str) -> HttpResponse:
    span, context = _chosen(request)
    chart = charts(span, _measure(name).name)[0]
    return render(request, "measures/measure.html", context | {"chart": chart})


@require_safe
def rows(request: HttpRequest, name: str) -> HttpResponse:
    measure, chosen, now = _measure(name), read(forms.Period, request.GET), timezone.now()
    then = min(chosen["until"] or now, now) if measure.name == "backlog" else now
    found = measure.rows(then)
    if not measure.sampled:
        since = chosen["since"] or now - timedelta(days=1)
        found = found.filter(its_time__gte=since, its_time__lt=chosen["until"] or now)
    narrowed = {name: chosen[name] for name in ("workflow", "provider", "line") if chosen[name]}
    found = found.filter(**{f"its_{name}": value for name, value in narrowed.items()})
    columns = (f"its_{name}" for name in ("time", "run", "workflow", "provider", "line", "value"))
    page = page_of(request, found.values_list("pk", *columns, named=True))
    context = {"measure": measure, "chosen": chosen, "narrowed": narrowed, "then": then}
    return render(request, "measures/rows.html", context | {"page": page})


@login_not_required
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not (actor := TokenAuth()(request)):
        asks = {"WWW-Authenticate": "Bearer"}
        return HttpResponse("Send a viewer's token.\n", "text/plain", status=401, headers=asks)
    actor.require("read letters")
    return HttpResponse(generate_latest(Measures()), CONTENT_TYPE_LATEST)


def _measure(name: str) -> Measure:
    if name not in MEASURES:
        raise Http404
    return MEASURES[name]


def _chosen(request: HttpRequest) -> tuple[Span, dict[str, Any]]:
    chosen = read(forms.Period, request.GET)
    filters = {name: chosen[name] for name in ("workflow", "provider")}
    if chosen["since"] and chosen["until"] and not chosen["range"]:
        span = Span.between(chosen["since"], chosen["until"], points=72, **filters)
    else:
        chosen["range"] = chosen["range"] or "24h"
        span = Span.latest(chosen["range"], **filters)
    options = {name: sorted({*choices(name), value} - {""}) for name, value in filters.items()}
    return span, {"span": span, "range": chosen["range"], "ranges": RANGES, "options": options}

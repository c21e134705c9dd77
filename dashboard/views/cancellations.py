"""Cancelling runs: first a page that shows which, and what each has done."""

from collections import Counter
from typing import Any

from django.contrib import messages
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import effects, forms, run_lines
from dashboard.views.acting import actor
from dashboard.views.forms import read
from deadletters import cancellations
from evidence.models import Run, Step, StepStatus


@require_safe
def preview(request: HttpRequest) -> HttpResponse:
    """The runs with these `ids`, or those that match this `filter`. Its form names each one."""
    context: dict[str, Any] = {"limit": cancellations.MAX_RUNS}
    if not request.GET:  # as when a form's address is opened from the history
        return redirect("runs")
    if "ids" in request.GET:
        ids = forms.ids(request.GET.getlist("ids"), most=cancellations.MAX_RUNS)
        selection = cancellations.among(Run.objects.filter(pk__in=ids))
    else:
        context["filter"] = QueryDict(request.GET.get("filter", "")).dict()
        selection = cancellations.matching(context["filter"])
    runs = selection.runs
    context |= {
        "selection": selection,
        "lines": run_lines.of(runs),
        "workflows": Counter(run.workflow for run in runs).most_common(8),
        "with_effects": _having(runs, Q(status=StepStatus.ACCEPTED) & ~Q(effect="none")).count(),
        "in_flight": _having(runs, Q(status=StepStatus.RUNNING)).count(),
    }
    if len(runs) == 1:
        context |= {"run": runs[0], "world": effects.so_far(runs[0]), "trace_known": True}
    return render(request, "runs/cancel.html", context)


@require_POST
def confirm(request: HttpRequest) -> HttpResponse:
    """Cancel the runs that the preview showed, and no others."""
    person = actor(request)
    reason = read(forms.Why, request.POST)["reason"]
    ids = forms.ids(request.POST.get("runs", "").split(), most=cancellations.MAX_RUNS)
    run_ids = list(Run.objects.filter(pk__in=ids).order_by("pk").values_list("run_id", flat=True))
    if len(run_ids) == 1:
        run = cancellations.cancel(run_ids[0], actor=person, reason=reason)
        messages.success(request, f"{run.name} is cancelled.")
        return redirect(run)
    left = cancellations.cancel_each(run_ids, actor=person, reason=reason)
    messages.success(request, f"Cancelled: {len(run_ids) - len(left):,} of {len(ids):,} runs.")
    if left:
        first = next(iter(left.values()))
        messages.info(request, f"Left alone: {len(left):,}, which had changed meanwhile. {first}")
    return redirect(f"{reverse('letters')}?reason=cancelled")


def _having(runs: list[Run], step: Q) -> QuerySet[Run]:
    such_a_step = Exists(Step.objects.filter(step, run=OuterRef("pk")))
    return Run.objects.filter(such_a_step, pk__in=[run.pk for run in runs])

"""Runs, and the search across them for what one customer got."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.counts import Count
from dashboard.views import effects, forms, providers, run_lines, sequence, values, waits
from dashboard.views.acting import operator
from dashboard.views.forms import read
from dashboard.views.paging import filters_of, page_of, tabs
from deadletters import doubts
from deadletters.effects import untraced
from deadletters.filters import MAX_FILTER, RUN_STATUSES, RunFilter, run_is
from evidence.errors import Invalid
from evidence.guard import agents
from evidence.models import Event, Run, RunStatus
from evidence.submissions import find_run
from evidence.values import storable_text


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """The list of runs."""
    chosen = filters_of(request.GET)
    context: dict[str, Any] = {"chosen": chosen}
    try:
        page = page_of(request, RunFilter.select(chosen).defer("input", "result"))
    except Invalid as error:
        return render(request, "runs/list.html", context | {"error": str(error)}, status=422)
    narrowed = {name: value for name, value in chosen.items() if name != "status"}
    of_any_status = RunFilter.select(narrowed)

    def having(status: str) -> QuerySet[Run]:
        return of_any_status.filter(run_is(status))

    running = Count(having(RunStatus.RUNNING).count())
    lines = run_lines.of(page.items)
    context |= {
        "page": page,
        "lines": lines,
        "tabs": tabs(RUN_STATUSES, having, known={RunStatus.RUNNING: running}),
        "query": urlencode(chosen),
        "any_to_cancel": any(line.can_be_cancelled for line in lines),
        "no_runs": not Run.objects.exists(),
    }
    return render(request, "runs/list.html", context)


@require_safe
def show(request: HttpRequest, run_id: str) -> HttpResponse:
    """One run, with its steps and letters."""
    run = find_run(run_id)
    context = {
        "run": run,
        "letters": run.letters.order_by("-pk").defer("completed_steps", "traceback")[:20],
        "world": effects.so_far(run),
        "trace_known": not untraced([run]),
        "sequence": sequence.window(run, request.GET.get("steps", "")),
        "contradictions": Event.objects.filter(step__run=run, needs_review=True).defer("result"),
        "input": sequence.input_of(run),
        "standing": run_lines.of([run])[0],
        "signals": waits.signals_of(run),
    }
    if run.result is not None:
        context["result"] = values.shown(run.result)
    if run.status == RunStatus.RUNNING:
        tools = set(run.steps.unfinished().values_list("tool", flat=True))
        context["troubled"] = providers.holding_up(tools=tools, workflows=[run.workflow])
    if run.wanted_since:
        context["agents"] = agents.presence(run.workflow)
    return render(request, "runs/run.html", context)


@require_safe
def step(request: HttpRequest, run_id: str, pk: int) -> HttpResponse:
    """One step, with all of its payload and, on request, of its result."""
    run = find_run(run_id)
    row = sequence.whole_row(
        get_object_or_404(run.steps, pk=pk), whole_result="result" in request.GET
    )
    return render(request, "runs/step.html", {"run": run, "sequence": {"rows": [row]}})


@require_safe
def whole_input(request: HttpRequest, run_id: str) -> HttpResponse:
    """All of what the run was started with, or was reported with."""
    run = find_run(run_id)
    return render(request, "runs/input.html", {"run": run, "input": values.whole(run.input)})


@require_POST
def review(request: HttpRequest, run_id: str, pk: int) -> HttpResponse:
    """Take a contradiction off the overview."""
    person = operator(request)
    find_run(run_id)  # or else 404
    doubts.review_evidence(pk, actor=person, **read(forms.Why, request.POST))
    messages.success(request, "The evidence is marked as reviewed.")
    return redirect(find_run(run_id))


@require_safe
def search(request: HttpRequest) -> HttpResponse:
    """The effects of the runs that concern one address, subject or id."""
    text = storable_text(request.GET.get("q", "").strip(), MAX_FILTER)
    if not text:
        return render(request, "runs/search.html", {"q": text})
    customer = effects.customer(text, cursor=request.GET.get("cursor"))
    context = {"q": text, "customer": customer, "page": customer.had.runs}
    return render(request, "runs/search.html", context)

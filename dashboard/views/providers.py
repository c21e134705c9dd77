"""The providers: how each is doing, and the switches that pause one, or a workflow."""

from collections.abc import Collection

from django.contrib import messages
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from dashboard.measures.series import choices
from dashboard.views import forms
from dashboard.views.acting import operator
from dashboard.views.forms import read
from deadletters import providers, tallies, workflows
from evidence import lanes, teams
from evidence.catalog import catalog
from evidence.config import config
from evidence.models import Provider, Run, Step, StepStatus
from evidence.providers import UNDECLARED, paused_workflows, states
from evidence.teams import tools as team_tools


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Each provider, with its tools and the work that depends on it."""
    in_flight = _counts(Step.objects.filter(status=StepStatus.RUNNING), by="provider")
    queued = _counts(Run.objects.filter(lane__gt="", due_at__isnull=False), by="lane")
    letters = tallies.by_provider()
    tools = team_tools.within_reach().values()
    shown = providers.within_reach()
    rows = [
        {
            "name": name,
            "state": state,
            "tools": [tool for tool in tools if tool.provider == name],
            "in_flight": in_flight.get(name, 0),
            "queued": queued.get(name, 0),
            "letters": letters[name],
        }
        for name, state in states().items()
        if name in shown
    ]
    paused = paused_workflows()
    if reach := teams.current():
        known = set(reach.workflows)
    else:
        known = {*catalog().workflows, *config().workflows, *choices("workflow")}
    context = {
        "providers": rows,
        "undeclared": UNDECLARED,
        "paused_workflows": [
            {"name": name, "queued": queued.get(lanes.of_workflow(name), 0)} for name in paused
        ],
        "known_workflows": sorted(known.difference(paused)),
    }
    return render(request, "providers.html", context)


@require_POST
def pause(request: HttpRequest, name: str) -> HttpResponse:
    """Let no call go to this provider."""
    providers.pause(name, actor=operator(request), **read(forms.Why, request.POST))
    messages.success(request, f"{name} is paused. Its steps wait.")
    return redirect("providers")


@require_POST
def resume(request: HttpRequest, name: str) -> HttpResponse:
    """Let the calls that have waited go out."""
    providers.resume(name, actor=operator(request), **read(forms.Why, request.POST))
    messages.success(request, f"{name} is resumed.")
    return redirect("providers")


@require_POST
def pause_workflow(request: HttpRequest) -> HttpResponse:
    """Let no run of a workflow begin a call."""
    given = read(forms.Workflow, request.POST)
    workflows.pause(given["workflow"], actor=operator(request), reason=given["reason"])
    messages.success(request, f"The workflow {given['workflow']} is paused. Its steps wait.")
    return redirect("providers")


@require_POST
def resume_workflow(request: HttpRequest) -> HttpResponse:
    """Let its runs go on."""
    given = read(forms.Workflow, request.POST)
    workflows.resume(given["workflow"], actor=operator(request), reason=given["reason"])
    messages.success(request, f"The workflow {given['workflow']} is resumed.")
    return redirect("providers")


def holding_up(*, tools: Collection[str], workflows: Collection[str]) -> list[Provider]:
    """For templates/parts/troubled.html: the pauses and breakers that such calls would meet."""
    names = {tool.provider for name, tool in catalog().tools.items() if name in tools}
    names.update(
        Provider.objects.filter(declared=True, name__in=tools).values_list("name", flat=True)
    )
    names.update(lanes.of_workflow(name) for name in workflows)
    unavailable = Q(paused=True) | Q(open_until__gt=timezone.now())
    return list(Provider.objects.filter(unavailable, name__in=names).order_by("name"))


def _counts(rows: QuerySet, *, by: str) -> dict[str, int]:
    return dict(rows.order_by().values_list(by).annotate(Count("pk")))

"""The providers: how each is doing, and the switch that pauses one."""

from django.contrib import messages
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import forms
from dashboard.views.acting import operator
from dashboard.views.forms import read
from deadletters import providers
from deadletters.models import Letter, LetterStatus
from evidence.catalog import catalog
from evidence.models import Run, Step, StepStatus
from evidence.providers import UNDECLARED, states


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """Each provider, with its tools and the work that depends on it."""
    in_flight = _counts(Step.objects.filter(status=StepStatus.RUNNING), by="provider")
    queued = _counts(Run.objects.filter(lane__gt="", due_at__isnull=False), by="lane")
    letters = _counts(
        Letter.objects.filter(status=LetterStatus.PENDING_REVIEW), by="cause__provider"
    )
    rows = [
        {
            "name": name,
            "state": state,
            "tools": [tool for tool in catalog().tools.values() if tool.provider == name],
            "in_flight": in_flight.get(name, 0),
            "queued": queued.get(name, 0),
            "letters": letters.get(name, 0),
        }
        for name, state in states().items()
    ]
    return render(request, "providers.html", {"providers": rows, "undeclared": UNDECLARED})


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


def _counts(rows: QuerySet, *, by: str) -> dict[str, int]:
    return dict(rows.order_by().values_list(by).annotate(Count("pk")))

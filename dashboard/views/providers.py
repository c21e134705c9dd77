from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import forms
from dashboard.views.acting import operator
from dashboard.views.forms import read
from deadletters import desk
from deadletters.models import Letter, LetterStatus
from evidence import providers
from evidence.catalog import catalog
from evidence.models import Run, Step, StepStatus


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    in_flight = Step.objects.filter(status=StepStatus.RUNNING).order_by().values_list("provider")
    queued = Run.objects.filter(lane__gt="", due_at__isnull=False).values_list("lane")
    pending = Letter.objects.filter(status=LetterStatus.PENDING_REVIEW).values_list(
        "cause__provider"
    )
    counts = {
        name: dict(rows.annotate(Count("pk")))
        for name, rows in {"in_flight": in_flight, "queued": queued, "letters": pending}.items()
    }
    rows = [
        {
            "name": name,
            "state": state,
            "tools": [tool for tool in catalog().tools.values() if tool.provider == name],
            **{label: found.get(name, 0) for label, found in counts.items()},
        }
        for name, state in providers.states().items()
    ]
    return render(request, "providers.html", {"providers": rows})


@require_POST
def set_paused(request: HttpRequest, name: str, paused: bool) -> HttpResponse:
    desk.set_paused(name, paused, actor=operator(request), **read(forms.Why, request.POST))
    messages.success(request, f"{name} is {'paused. Its steps wait' if paused else 'resumed'}.")
    return redirect("providers")

"""The first page: what needs a person, and whether the engine is running."""

from typing import Any

from django.contrib import messages
from django.db.models import Count, Min, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.costs import totals
from dashboard.measures import queue, sources, staffing, unanswered
from dashboard.measures.charts import charts
from dashboard.measures.series import RANGES, Span
from dashboard.notices import channels
from dashboard.views import forms
from dashboard.views.acting import operator
from deadletters import causes, providers, tallies
from deadletters.models import Batch, BatchStatus, Letter, LetterStatus
from evidence import lanes
from evidence.guard import agents
from evidence.heartbeats import presence
from evidence.models import Event, Provider, Run


@require_safe
def show(request: HttpRequest) -> HttpResponse:
    """The counts, the notices, the largest causes and two charts."""
    range_name = request.GET.get("range", "")
    if range_name not in RANGES:
        range_name = "1h"
    pending = Letter.objects.filter(status=LetterStatus.PENDING_REVIEW)
    to_review = tallies.total()
    times = pending.order_by("created_at").values_list("created_at", flat=True)
    context = {
        "to_review": to_review,
        "oldest_letter": times.first() if to_review.letters else None,
        "causes": causes.open_causes(limit=3),
        "workers": staffing.current(),
        "agents": agents.presences(),
        "schedulers": presence("scheduler"),
        "queue": queue.waiting().aggregate(count=Count("pk"), oldest=Min("waiting_since")),
        "oldest_approval": unanswered.oldest_asked_at(),
        "no_runs": not Run.objects.exists(),
        "range": range_name,
        "ranges": RANGES,
        "charts": charts(Span.latest(range_name), "queue_age", "retry_rate"),
    }
    return render(request, "overview.html", context | _notices(pending))


@require_POST
def forget_worker(request: HttpRequest) -> HttpResponse:
    """Stops waiting for a silent worker."""
    actor = operator(request)
    staffing.forget(forms.read(forms.Worker, request.POST)["name"], actor=actor)
    messages.success(request, "That worker is no longer expected.")
    return redirect("overview")


def _notices(pending: QuerySet[Letter]) -> dict[str, Any]:
    """The troubles that the page names one by one, above its figures."""
    failed_compensations = (
        pending.exclude(compensation_error="")
        .select_related("run")
        .only("doubt", "run__run_id", "run__task_id", "run__test")
    )
    contradictions = (
        Event.objects.filter(needs_review=True)
        .select_related("step__run")
        .only("step__step_id", "step__run__run_id", "step__run__task_id")
    )
    standing_still = [BatchStatus.AWAITING_APPROVAL, BatchStatus.HALTED, BatchStatus.PAUSED]
    is_known = Q(name__in=providers.within_reach()) | Q(name__startswith=lanes.WORKFLOW_PREFIX)
    known = Provider.objects.filter(is_known).order_by("name")
    return {
        "failed_compensations": failed_compensations[:5],
        "contradictions": contradictions[:5],
        "batches": Batch.objects.filter(status__in=standing_still).defer("options")[:10],
        "troubled": known.filter(Q(paused=True) | Q(open_until__isnull=False)),
        "undrained": [state for state in sources.queues() if not state.is_read],
        "suspect_prompts": totals.suspect_prompts(Span.latest("1h"))[:3],
        "channels": channels.within_reach(),
        "failing": channels.failing(),
    }

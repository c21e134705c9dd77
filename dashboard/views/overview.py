from django.db.models import Count, Min, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.measures.charts import charts
from dashboard.measures.definitions import waiting_runs
from dashboard.measures.series import RANGES, Span
from dashboard.notices import outbox
from deadletters import causes
from deadletters.models import Batch, BatchStatus, Letter, LetterStatus
from evidence.catalog import catalog
from evidence.heartbeats import presence
from evidence.models import Event, Provider, Run


@require_safe
def show(request: HttpRequest) -> HttpResponse:
    span = request.GET.get("range", "")
    span = span if span in RANGES else "1h"
    pending = Letter.objects.filter(status=LetterStatus.PENDING_REVIEW)
    active = [BatchStatus.AWAITING_APPROVAL, BatchStatus.HALTED, BatchStatus.PAUSED]
    contradictions = Event.objects.filter(needs_review=True).select_related("step__run")
    failed = pending.exclude(compensation_error="").select_related("run")
    configured = Provider.objects.filter(name__in=catalog().providers).order_by("name")
    context = {
        "letters": pending.aggregate(
            count=Count("pk"),
            in_doubt=Count("pk", filter=Q(doubt=True)),
            with_effects=Count("pk", filter=Q(effects__gt=0)),
            oldest=Min("created_at"),
        ),
        "failed_compensations": failed.only(
            "compensation_error", "run__run_id", "run__task_id", "run__test"
        )[:5],
        "contradictions": contradictions.only(
            "step__step_id", "step__run__run_id", "step__run__task_id"
        )[:5],
        "batches": Batch.objects.filter(status__in=active).defer("options")[:10],
        "troubled": configured.filter(Q(paused=True) | Q(open_until__isnull=False)),
        "causes": causes.open_causes(3),
        "workers": presence("worker"),
        "schedulers": presence("scheduler"),
        "queue": waiting_runs().aggregate(count=Count("pk"), oldest=Min("waiting_since")),
        "channels": outbox.channels(),
        "failing": outbox.failing(),
        "no_runs": not Run.objects.exists(),
        "range": span,
        "ranges": RANGES,
        "charts": charts(Span.latest(span), "queue_age", "retry_rate"),
    }
    return render(request, "overview.html", context)

"""The audit log, and exports."""

from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from dashboard.views.common import filters_of, page_of
from deadletters import exports
from deadletters.filters import AuditFilter, LetterFilter
from evidence.errors import Invalid
from evidence.models import Run

ACTIONS = {
    "letter.replay": "Replays",
    "letter.resolve": "Verdicts",
    "letter.compensat": "Compensations",
    "letter.discard": "Discards",
    "letter.restore": "Discards taken back",
    "letter.evidence": "Doubt cleared by evidence",
    "file.import": "Imports",
    "batch.": "Batches and approvals",
    "rule.": "Rules",
    "schedule.": "Report schedules",
    "retention.": "Retention",
    "provider.": "Providers",
    "database.": "Restored backups",
    "user.": "Accounts",
    "token.": "Tokens",
}


@require_safe
def audit(request: HttpRequest) -> HttpResponse:
    chosen = filters_of(request.GET)
    context: dict[str, Any] = {"chosen": chosen, "actions": ACTIONS}
    try:
        context["page"] = page_of(request, AuditFilter.select(chosen))
    except Invalid as error:
        return render(request, "audit.html", context | {"error": str(error)}, status=422)
    named = Run.objects.filter(run_id__in={entry.run_id for entry in context["page"].items})
    context["tests"] = set(named.filter(test=True).values_list("run_id", flat=True))
    return render(request, "audit.html", context)


@require_safe
def export(request: HttpRequest, what: str, form: str) -> StreamingHttpResponse:
    chosen = filters_of(request.GET)
    if what == "audit":
        parts = exports.entries(AuditFilter.select(chosen), form)
    else:
        parts = exports.letters(LetterFilter.select(chosen), form)
    name = f"nixie-{what}-{timezone.localdate()}.{form}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(parts, exports.CONTENT_TYPES[form], headers=headers)

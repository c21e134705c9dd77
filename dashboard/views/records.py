"""The audit log, and exports."""

from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from dashboard.views.paging import filters_of, page_of
from deadletters import exports
from deadletters.filters import AuditFilter, LetterFilter
from evidence.errors import Invalid
from evidence.models import Run

# The audit page's menu. Each key is the start of the actions that it selects.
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
    """The audit log, filtered and paged."""
    chosen = filters_of(request.GET)
    context: dict[str, Any] = {"chosen": chosen, "actions": ACTIONS}
    try:
        page = page_of(request, AuditFilter.select(chosen))
    except Invalid as error:
        return render(request, "audit.html", context | {"error": str(error)}, status=422)
    run_ids = {entry.run_id for entry in page.items}
    test_runs = Run.objects.filter(run_id__in=run_ids, test=True)
    context["page"] = page
    context["tests"] = set(test_runs.values_list("run_id", flat=True))
    return render(request, "audit.html", context)


@require_safe
def export(request: HttpRequest, what: str, form: str) -> StreamingHttpResponse:
    """Streams the letters or audit entries that match. `form` is "csv" or "jsonl"."""
    chosen = filters_of(request.GET)
    if what == "audit":
        parts = exports.entries(AuditFilter.select(chosen), form)
    else:
        parts = exports.letters(LetterFilter.select(chosen), form)
    name = f"nixie-{what}-{timezone.localdate()}.{form}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingHttpResponse(parts, content_type=exports.CONTENT_TYPES[form], headers=headers)

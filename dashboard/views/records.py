"""The audit log, and exports."""

from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from dashboard.views.paging import filters_of, page_of
from deadletters import exports
from deadletters.filters import AuditFilter, LetterFilter
from deadletters.models import AuditEntry, Note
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
    "approval.": "Approvals of calls",
    "run.cancel": "Cancellations",
    "batch.": "Batches and second operators",
    "rule.": "Rules",
    "schedule.": "Report schedules",
    "retention.": "Retention",
    "person.": "Erasures",
    "provider.": "Providers",
    "workflow.": "Workflows",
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
    context["page"] = page
    context["lines"] = _lines(page.items)
    return render(request, "audit.html", context)


def _lines(entries: list[AuditEntry]) -> list[dict[str, Any]]:
    """Each entry with its run and its note, unless retention has removed them."""
    runs = Run.objects.only("run_id", "task_id", "test")
    by_run_id = runs.in_bulk({entry.run_id for entry in entries}, field_name="run_id")
    notes = Note.objects.in_bulk({entry.detail.get("note") for entry in entries} - {None})
    return [
        {
            "entry": entry,
            "run": by_run_id.get(entry.run_id),
            "note": notes.get(entry.detail.get("note")),
        }
        for entry in entries
    ]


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

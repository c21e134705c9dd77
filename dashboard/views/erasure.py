"""Erasing a person: first a preview. The subject is always posted, so that no log has it."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.erasure import erasing, finding, wording
from dashboard.views import forms
from dashboard.views.acting import actor
from deadletters import audit
from evidence.errors import Invalid
from evidence.models import Run

SHOWN = 10  # of the runs


@require_http_methods(["GET", "HEAD", "POST"])
def preview(request: HttpRequest) -> HttpResponse:
    """The form, and after a POST what an erasure would do."""
    admin = actor(request)
    admin.require("erase people")
    context: dict[str, Any] = {"out_of_reach": wording.OUT_OF_REACH}
    if request.method == "POST":
        found = finding.find(request.POST.get("subject", ""), actor=admin)
        latest = Run.objects.filter(pk__in=sorted(found.runs)[-SHOWN:]).defer("input", "result")
        theirs = set(found.theirs)
        context |= {
            "found": found,
            "anything": any(found.counts.values()),
            "left": wording.left(found),
            "open_work": [(work.run, wording.why_open(work)) for work in found.open_work],
            "latest": [(run, run.pk in theirs) for run in latest.order_by("-pk")],
        }
    return render(request, "erasure.html", context)


@require_POST
def confirm(request: HttpRequest) -> HttpResponse:
    """Erase, if the person's runs are still those of the preview."""
    admin = actor(request)
    admin.require("erase people")
    reason = audit.checked_reason(forms.read(forms.Why, request.POST)["reason"])
    previewed = request.POST.get("previewed")
    if not previewed:
        raise Invalid("previewed", "look at the preview first")
    subject = request.POST.get("subject", "")
    found = erasing.erase(subject, actor=admin, reason=reason, previewed=previewed)
    counts = [f"{wording.COUNTS[name]}: {count:,}." for name, count in found.counts.items()]
    messages.success(request, " ".join(["Erased.", *counts]))
    for line in wording.left(found):
        messages.info(request, line)
    return redirect("erasure")

"""Lists of letters and causes, and the notes and claims on them."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import forms
from dashboard.views.acting import operator
from dashboard.views.forms import read
from dashboard.views.paging import filters_of, page_of, tabs
from deadletters import causes, desk
from deadletters.filters import LetterFilter
from deadletters.models import Cause, Letter, LetterStatus
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.models import Run, StopReason

CAUSES_IN_INBOX = 6
MOST_CAUSES = 100


@require_safe
def letters(request: HttpRequest) -> HttpResponse:
    given = filters_of(request.GET)
    context = listing(request, given)
    if given in ({}, {"status": LetterStatus.PENDING_REVIEW}) and not request.GET.get("cursor"):
        found = causes.open_causes(CAUSES_IN_INBOX + 1)
        context |= {"causes": found[:CAUSES_IN_INBOX], "more_causes": len(found) > CAUSES_IN_INBOX}
    return render(request, "letters/list.html", context, status=422 if context["error"] else 200)


@require_safe
def all_causes(request: HttpRequest) -> HttpResponse:
    found = causes.open_causes(MOST_CAUSES)
    return render(
        request, "letters/causes.html", {"causes": found, "cut": len(found) == MOST_CAUSES}
    )


@require_safe
def cause(request: HttpRequest, pk: int) -> HttpResponse:
    subject = get_object_or_404(Cause, pk=pk)
    context = listing(request, filters_of(request.GET) | {"cause": str(pk)})
    context |= {"cause": subject, "summary": causes.summarise([pk])[0]}
    return render(request, "letters/cause.html", context, status=422 if context["error"] else 200)


def listing(request: HttpRequest, given: dict[str, str]) -> dict[str, Any]:
    """One page of letters, and the counts of each status under the same filter."""
    chosen = {"status": LetterStatus.PENDING_REVIEW.value, **given}
    narrowed = {name: value for name, value in chosen.items() if name != "status"}
    context = {
        "chosen": chosen,
        "query": urlencode(chosen),
        "narrowed": narrowed,
        "reasons": StopReason.choices,
        "tools": sorted(catalog().tools),
        "error": "",
    }
    try:
        of_any_status = LetterFilter.select(narrowed)
        found = of_any_status & LetterFilter.select({"status": chosen["status"]})
        found = found.select_related("run", "cause")
        page = page_of(request, found.defer("run__input", "completed_steps", "traceback"))
    except Invalid as error:
        return context | {"error": str(error)}
    counted = tabs(of_any_status, LetterStatus.choices)
    return context | {
        "page": page,
        "tabs": counted,
        "matching": counted[0]["count"] if chosen["status"] == LetterStatus.PENDING_REVIEW else 0,
        "no_runs": not page.items and not Run.objects.exists(),
    }


@require_POST
def work_on(request: HttpRequest, model: type[Letter] | type[Cause], pk: int) -> HttpResponse:
    """Claim, release, or leave a note."""
    actor, data = operator(request), read(forms.Claim, request.POST)
    subject: Any = get_object_or_404(model, pk=pk)
    if data["do"] == "note":
        desk.add_note(subject, actor=actor, text=data["text"])
    elif data["do"] == "claim":
        desk.claim(subject, actor=actor, take_from=data["take_from"])
    else:
        desk.release(subject, actor=actor)
    return redirect(subject)

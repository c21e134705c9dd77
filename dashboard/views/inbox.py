"""Lists of letters and causes, and the notes and claims on them."""

from typing import Any
from urllib.parse import urlencode

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import forms, letter_tabs
from dashboard.views.acting import operator
from dashboard.views.forms import read
from dashboard.views.paging import filters_of, page_of
from deadletters import causes, claims
from deadletters.context import ownership
from deadletters.filters import LetterFilter, SettledLetterFilter, with_runs_and_causes
from deadletters.models import OPEN, AuditEntry, Cause, Letter, LetterStatus
from evidence import teams
from evidence.errors import Invalid
from evidence.models import Run, StopReason
from evidence.teams import tools as team_tools

CAUSES_IN_INBOX = 6
MOST_CAUSES = 100
LATEST_ASSIGNMENTS = 3
_HEAVY_FIELDS = ["completed_steps", "traceback", "difference"]


@require_safe
def letters(request: HttpRequest) -> HttpResponse:
    """The inbox. Its first page, unfiltered, also shows the largest causes."""
    given = filters_of(request.GET)
    context: dict[str, Any] = {}
    unfiltered = given in ({}, {"status": LetterStatus.PENDING_REVIEW})
    if unfiltered and not request.GET.get("cursor"):
        largest = causes.open_causes(CAUSES_IN_INBOX + 1)
        context["causes"] = largest[:CAUSES_IN_INBOX]
        context["more_causes"] = len(largest) > CAUSES_IN_INBOX
    return _listing(request, "letters/list.html", given, context)


@require_safe
def all_causes(request: HttpRequest) -> HttpResponse:
    """The causes that have letters to review, largest first."""
    largest = causes.open_causes(MOST_CAUSES)
    context = {"causes": largest, "cut": len(largest) == MOST_CAUSES}
    return render(request, "letters/causes.html", context)


@require_safe
def cause(request: HttpRequest, pk: int) -> HttpResponse:
    """One cause, with its letters."""
    subject = get_object_or_404(Cause, pk=pk)
    summary = causes.summarise(pk)
    given = filters_of(request.GET) | {"cause": str(pk)}
    context: dict[str, Any] = {"cause": subject, "summary": summary}
    assignments = AuditEntry.objects.filter(target=subject.audit_target, action="cause.assign")
    context["history"] = assignments.order_by("-pk")[:LATEST_ASSIGNMENTS]
    if subject.reason == StopReason.WORKFLOW_CHANGED:
        to_review = Letter.objects.filter(cause=subject, status=LetterStatus.PENDING_REVIEW)
        context["example"] = to_review.order_by("pk").last()
    return _listing(request, "letters/cause.html", given, context)


@require_POST
def work_on(request: HttpRequest, model: type[Letter] | type[Cause], pk: int) -> HttpResponse:
    """Claim, release, or leave a note."""
    actor = operator(request)
    asked = read(forms.Claim, request.POST)
    subject: Any = get_object_or_404(model, pk=pk)
    if asked["do"] == "note":
        claims.add_note(subject, actor=actor, text=asked["text"])
    elif asked["do"] == "claim":
        claims.claim(subject, actor=actor, take_from=asked["take_from"])
    else:
        claims.release(subject, actor=actor)
    return redirect(subject)


@require_POST
def assign(request: HttpRequest, pk: int) -> HttpResponse:
    """Set what was edited of a cause's owner and ticket. A colleague may have set the other."""
    actor = operator(request)
    asked = read(forms.Assignment, request.POST)
    subject = get_object_or_404(Cause, pk=pk)
    edited = {
        name: asked[name] for name in ("owner", "ticket") if asked[name] != asked[f"shown_{name}"]
    }
    return redirect(ownership.assign(subject, actor=actor, **edited))


def _listing(
    request: HttpRequest, template: str, given: dict[str, str], context: dict[str, Any]
) -> HttpResponse:
    """One page of letters, and the counts of each status under the same filter."""
    chosen = {"status": LetterStatus.PENDING_REVIEW.value, **given}
    narrowed = {name: value for name, value in chosen.items() if name != "status"}
    context |= {
        "chosen": chosen,
        "query": urlencode(chosen),
        "narrowed": narrowed,
        "reasons": StopReason.choices,
        "tools": sorted(team_tools.within_reach()),
    }
    try:
        among_open = LetterFilter.select(narrowed)
        among_settled = SettledLetterFilter.select(narrowed) if "q" in narrowed else among_open
        of_status = LetterFilter.select({"status": chosen["status"]})
        if chosen["status"] in OPEN:
            listed = among_open & of_status.filter(pk__gte=_oldest(chosen["status"]))
        else:
            listed = among_settled & of_status.filter(pk__lte=_newest(chosen["status"]))
        light = with_runs_and_causes(listed).defer(*_HEAVY_FIELDS)
        page = page_of(request, light)
    except Invalid as error:
        return render(request, template, context | {"error": str(error)}, status=422)
    counted = letter_tabs.counted(
        among_open, among_settled, narrowed, page_is_last=not page.next_cursor
    )
    context |= {"page": page, "tabs": counted}
    context["no_runs"] = not page.items and not Run.objects.exists()
    if chosen["status"] == LetterStatus.PENDING_REVIEW:
        context["matching"] = counted[0]["count"]
        context["any_in_doubt"] = page.items and listed.filter(doubt=True).exists()
    return render(request, template, context)


def _oldest(status: str) -> RawSQL:
    """Where a list of open letters ends, so that a short one need not pass all the settled ones."""
    return teams.over_all_work(_ids_of(status)[:1])


def _newest(status: str) -> RawSQL:
    """Where a list of settled letters starts, so that it need not pass an outage's open ones."""
    return teams.over_all_work(_ids_of(status).reverse()[:1])


def _ids_of(status: str) -> QuerySet:
    """Given a range and this order, PostgreSQL has to take the index by status."""
    letters = Letter.objects.filter(status__range=(status, status))
    return letters.order_by("status", "pk").values("pk")

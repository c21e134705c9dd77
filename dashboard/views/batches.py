"""Batches: their list, a preview, and the page on which one is steered."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from dashboard.views import forms, providers, refusals, run_lines
from dashboard.views.acting import actor, operator
from dashboard.views.forms import read
from dashboard.views.paging import history_of, page_of
from deadletters import edits
from deadletters.batches import controls, listings, previews, settling, waits
from deadletters.batches.totals import Totals
from deadletters.blockers import Blocker, Code
from deadletters.models import Batch, BatchAction, BatchItem, BatchStatus, ItemState, Letter
from deadletters.plans import Options
from evidence.errors import Invalid, Refusal
from evidence.models import Provider
from evidence.providers import paused_workflows
from evidence.values import is_id


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """The batches that were confirmed."""
    confirmed = Batch.objects.exclude(status=BatchStatus.PREVIEW).defer("options")
    return render(request, "batches/list.html", {"page": page_of(request, confirmed)})


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    """Freeze the chosen letters in a new batch, and lead to its page."""
    person = operator(request)
    chosen = read(forms.Preview, request.POST)
    if chosen["action"] == BatchAction.RESOLVE:  # which first needs the provider's list
        letters_only = request.POST.copy()
        for name in ("action", "csrfmiddlewaretoken"):
            letters_only.pop(name, None)
        return redirect(f"{reverse('settle')}?{letters_only.urlencode()}")
    letters, scope = _chosen_letters(request.POST)
    options = forms.options(request.POST)
    batch = previews.preview(chosen["action"], letters, actor=person, scope=scope, options=options)
    return redirect(batch)


@require_http_methods(["GET", "HEAD", "POST"])
def settle(request: HttpRequest) -> HttpResponse:
    """Asks for a provider's list, and previews the verdicts that it bears out."""
    if request.GET:
        letters, scope = _chosen_letters(request.GET)
    else:
        letters, scope = previews.by_filter({})
    if request.method != "POST":
        letters = previews.in_doubt(letters)
        context = {
            "scope": scope,
            "count": letters.count(),
            "providers": settling.providers_in_doubt(letters),
        }
        return render(request, "batches/settle.html", context)
    person = operator(request)
    evidence = settling.Evidence(_listing(request), **read(forms.Settle, request.POST))
    return redirect(previews.preview_verdicts(letters, evidence, actor=person, scope=scope))


@require_safe
def show(request: HttpRequest, pk: int) -> HttpResponse:
    """One batch."""
    return _page(request, controls.find(pk))


@require_POST
def control(request: HttpRequest, pk: int) -> HttpResponse:
    """Confirm, approve, pause, resume or stop."""
    person = operator(request)
    do = request.POST.get("do")
    try:
        if do == "confirm":
            batch = controls.confirm(pk, actor=person, **read(forms.Confirm, request.POST))
        elif do in controls.CONTROLS:
            batch = controls.CONTROLS[do](pk, actor=person, **read(forms.Why, request.POST))
        else:
            raise Invalid("do", "is not something that a batch can do")
    except Refusal as refusal:
        response = _page(request, controls.find(pk), refusal)
        response.status_code = refusal.status
        return response
    return redirect(batch)


def _listing(request: HttpRequest) -> listings.Listing:
    pasted = request.POST.get("list", "")
    file = request.FILES.get("file")
    if file is None:
        return listings.from_text(pasted)
    if pasted.strip():
        raise Invalid("list", "either paste it or choose a file, not both")
    return listings.from_file(file)


def _chosen_letters(given: QueryDict) -> tuple[QuerySet[Letter], str]:
    chosen = read(forms.Chosen, given)
    ticked = given.getlist("ids")
    if chosen["of"] == "batch":  # the same frozen set, with other options
        earlier = controls.find(chosen["batch"] or 0)
        return Letter.objects.filter(batch_items__batch=earlier), earlier.scope
    if chosen["of"] == "selected":
        return previews.by_ids([int(pk) for pk in ticked if is_id(pk)])
    if filters := QueryDict(chosen["filter"]).dict():
        return previews.by_filter(filters)
    raise Invalid("filter", "is missing")


def _page(request: HttpRequest, batch: Batch, refusal: Refusal | None = None) -> HttpResponse:
    counts = controls.progress(batch)
    state = request.GET.get("state", "")
    if state not in ("", *counts):
        raise Invalid("state", f"must be one of {', '.join(counts)}")
    totals = Totals.from_json(batch.totals)
    page = page_of(request, _items(batch, state))
    context = {
        "batch": batch,
        "options": Options(**batch.options),
        "totals": totals,
        "waits": waits.of(batch),
        "held": totals.held.total(),
        "untraced": Blocker(Code.UNTRACED) in totals.held or batch.options.get("may_repeat"),
        "states": [
            {"value": value, "label": label, "count": counts[value]}
            for value, label in ItemState.choices
            if counts[value]
        ],
        "counts": counts,
        "size": sum(counts.values()),
        "state": state,
        "page": page,
        "items": [_row(item) for item in page.items],
        "approval": totals.needs_approval,
        "cannot_approve": controls.cannot_approve(batch, actor(request)),
        "is_own": controls.is_own(batch, actor(request)),
        "of_anothers_rule": controls.is_of_anothers_rule(batch),
        "history": history_of(batch.audit_target),
        "refusal": refusal and refusals.in_words(refusal),
        "typed": request.POST,
    }
    if batch.status in (BatchStatus.PREVIEW, BatchStatus.AWAITING_APPROVAL):
        context |= _for_a_decision(batch, totals)
    return render(request, "batches/batch.html", context)


def _items(batch: Batch, state: str) -> QuerySet[BatchItem]:
    items = batch.items.select_related("letter__run", "letter__next").only(
        "batch",
        "state",
        "wave",
        "blocker",
        "refusal",
        "verdicts",
        "letter__status",
        "letter__doubt",
        "letter__reason",
        "letter__next__reason",
        "letter__run__status",
        "letter__next__previous",
        "letter__next__status",
        "letter__next__doubt",
        "letter__run__run_id",
        "letter__run__task_id",
        "letter__run__subject",
        "letter__run__test",
    )
    if state:
        return items.filter(state=state)
    return items


def _row(item: BatchItem) -> dict[str, Any]:
    """An item that failed leads to the letter that it left, and says what became of that."""
    row: dict[str, Any] = {
        "item": item,
        "letter": item.letter,
        "note": controls.note_of(item),
        "pill": {"state": item.state, "label": item.get_state_display()},
    }
    if item.state == ItemState.RUN_WAITS:
        row["note"] = f"Its run is now {run_lines.of([item.letter.run])[0].status}."
    if item.state not in (ItemState.FAILED, ItemState.DOUBT):
        return row
    left = getattr(item.letter, "next", item.letter)  # a failed compensation keeps its letter
    row["letter"] = left
    if left.said_no and left is not item.letter:
        row["pill"]["label"] = left.get_reason_display()
    if not left.pending:
        row["note"] = f"{left.get_status_display()} since."
    if item.state == ItemState.DOUBT and not left.doubt:
        row["pill"] = {"state": "settled", "label": "Was in doubt"}
    return row


def _for_a_decision(batch: Batch, totals: Totals) -> dict[str, Any]:
    """What a person should see before they confirm or approve."""
    context: dict[str, Any] = {"undecided": True, "troubled": _holding_up(batch, totals)}
    if planned := controls.only_plan(batch):
        context["stopped"] = planned.stopped
        context["plan"] = planned.plan
        context["diff"] = edits.diff_of(planned.stopped, planned.plan.options)
    return context


def _holding_up(batch: Batch, totals: Totals) -> list[Provider]:
    workflows = []
    if batch.action == BatchAction.REPLAY or totals.going_on:
        for name in paused_workflows():
            if batch.items.filter(letter__cause__workflow=name).exists():
                workflows.append(name)
    return providers.holding_up(tools=list(totals.calls), workflows=workflows)

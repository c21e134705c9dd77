from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import forms
from dashboard.views.acting import actor, operator
from dashboard.views.forms import read
from dashboard.views.paging import filters_of, page_of
from deadletters import batches, edits
from deadletters.models import AuditEntry, Batch, BatchStatus, ItemState, Letter
from evidence import providers
from evidence.catalog import catalog
from evidence.errors import Invalid, Refusal


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    confirmed = Batch.objects.exclude(status=BatchStatus.PREVIEW).defer("options")
    return render(request, "batches/list.html", {"page": page_of(request, confirmed)})


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    acting, data = operator(request), read(forms.Preview, request.POST)
    if data["of"] == "batch":  # the same frozen set, with other options
        earlier = batches.find(data["batch"] or 0)
        letters, scope = Letter.objects.filter(batch_items__batch=earlier), earlier.scope
    elif data["of"] == "selected":
        ids = [int(pk) for pk in request.POST.getlist("ids") if pk.isdecimal() and len(pk) < 19]
        letters, scope = batches.selection(ids, {})
    elif given := filters_of(QueryDict(data["filter"])):
        letters, scope = batches.selection(None, given)
    else:
        raise Invalid("filter", "is missing")
    options = forms.options(request.POST)
    return redirect(
        batches.preview(data["action"], letters, actor=acting, scope=scope, options=options)
    )


@require_safe
def show(request: HttpRequest, pk: int) -> HttpResponse:
    return _page(request, batches.find(pk))


@require_POST
def control(request: HttpRequest, pk: int) -> HttpResponse:
    acting, do = operator(request), request.POST.get("do")
    try:
        if do == "confirm":
            batches.confirm(pk, actor=acting, **read(forms.Confirm, request.POST))
        elif do in batches.CONTROLS:
            batches.CONTROLS[do](pk, actor=acting, **read(forms.Why, request.POST))
        else:
            raise Invalid("do", "is not something that a batch can do")
    except Refusal as refusal:
        return _page(request, batches.find(pk), refusal)
    return redirect(batches.find(pk))


def _page(request: HttpRequest, batch: Batch, refusal: Refusal | None = None) -> HttpResponse:
    counts, state = batches.progress(batch), request.GET.get("state", "")
    if state not in ("", *counts):
        raise Invalid("state", f"must be one of {', '.join(counts)}")
    items = batch.items.select_related("letter__run").only(
        "batch",
        "state",
        "wave",
        "note",
        "letter__run__run_id",
        "letter__run__task_id",
        "letter__run__subject",
        "letter__run__test",
    )
    undecided = batch.status in (BatchStatus.PREVIEW, BatchStatus.AWAITING_APPROVAL)
    plan = batches.only_plan(batch) if undecided else None
    called = {
        tool.provider for name, tool in catalog().tools.items() if name in batch.totals["calls"]
    }
    context = {
        "batch": batch,
        "totals": batch.totals,
        "held": sum(batch.totals["held"].values()),
        "untraced": batches.UNTRACED in batch.totals["held"] or batch.options.get("may_repeat"),
        "troubled": [
            s.row
            for name, s in providers.states().items()
            if name in called and (s.barred or s.row.paused)
        ]
        if undecided
        else [],
        "undecided": undecided,
        "states": [
            {"value": value, "label": label, "count": counts[value]}
            for value, label in ItemState.choices
            if counts[value]
        ],
        "counts": counts,
        "size": sum(counts.values()),
        "state": state,
        "page": page_of(request, items.filter(state=state) if state else items),
        "plan": plan,
        "diff": plan and edits.diff_of(plan),
        "approval": batches.approval_needed(batch),
        "cannot_approve": batches.cannot_approve(batch, actor(request)),
        "history": AuditEntry.objects.filter(target=str(batch)).order_by("-pk")[:30],
        "refusal": refusal,
        "typed": request.POST,
    }
    return render(request, "batches/batch.html", context, status=refusal.status if refusal else 200)

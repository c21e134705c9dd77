"""The calls that wait for a person's yes, and the requests for a second operator."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.html import format_html
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import HttpResponseClientRefresh

from dashboard.measures import unanswered
from dashboard.views import calls, effects, forms, providers, sequence
from dashboard.views.acting import actor, operator
from dashboard.views.choices import EDITABLE_CHARACTERS
from dashboard.views.forms import read
from deadletters import approvals, edits
from deadletters.batches.totals import Totals
from deadletters.effects import Effect, State, customer_of
from deadletters.models import Batch, BatchStatus
from evidence.access import Actor
from evidence.errors import Invalid, NotFound, Refusal
from evidence.masking import mask
from evidence.models import Approval, ApprovalStatus, Step
from evidence.steps import validated_payload
from evidence.values import digest
from evidence.waiting.approvals import may_have_happened

PAGE_SIZE = 25  # each call is shown in full
REQUESTS_SHOWN = 50
ANSWERS_SHOWN = 10
CUSTOMERS_RUNS = 10
_ON_THE_WAY = (State.WAITING, State.WILL_BE_RETRIED)
_DONE = {"approve": "approved", "decline": "declined"}


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """The oldest first. Nothing moves on an open page, lest a thumb land on another call."""
    after = read(forms.After, request.GET)["after"] or 0
    following = list(
        unanswered.oldest_first().filter(pk__gt=after).values_list("pk")[: PAGE_SIZE + 1]
    )
    ids = [pk for (pk,) in following[:PAGE_SIZE]]
    context: dict[str, Any] = {"requests": _requests(), "version": digest(ids)[:16], "ids": ids}
    if request.headers.get("HX-Request"):
        seen = request.GET.get("seen")
        if ids and not seen:  # the page was empty
            return HttpResponseClientRefresh()
        context["changed"] = seen and seen != context["version"]
        return render(request, "approvals/index.html", context)
    listed = Approval.objects.filter(pk__in=ids).select_related("step__run")
    context["lines"] = [
        {"approval": approval, **_about(approval.step, whole=False)}
        for approval in listed.defer("step__run__input")
    ]
    if len(following) > PAGE_SIZE:
        context["later"] = ids[-1]
    context["answered"] = _latest_answers()
    return render(request, "approvals/index.html", context)


@require_safe
def show(request: HttpRequest, pk: int) -> HttpResponse:
    """One call, with all that bears on the answer."""
    approval = approvals.get(pk)
    step = approval.step
    context: dict[str, Any] = {"approval": approval, "run": step.run}
    if approval.shown_status != ApprovalStatus.PENDING:
        context["ending"] = approvals.how_it_ended(approval)
    elif not request.headers.get("HX-Request") and not may_have_happened(step):
        context |= _edit_form(step)
    customer = effects.customer(customer_of(step.run), limit=CUSTOMERS_RUNS)
    context |= _about(step, whole=True)
    context |= {
        "world": effects.so_far(step.run),
        "trace_known": True,
        "customer": customer,
        "alike": len([line for line in customer.theirs if _is_alike(line.effect, step)]),
        "sequence": sequence.window(step.run),
        "troubled": providers.holding_up(tools=[step.tool], workflows=[step.run.workflow]),
    }
    return render(request, "approvals/approval.html", context)


@require_POST
def preview_edit(request: HttpRequest, pk: int) -> HttpResponse:
    """What approving would now send. Changes nothing."""
    operator(request)
    step = approvals.get(pk).step
    context: dict[str, Any] = {}
    try:
        edit = edits.changed_payload(step, _typed_payload(request.POST), validated_payload)
    except Invalid as error:
        return render(request, "approvals/_buttons.html", {"edit_error": str(error)})
    if edit is not None:
        context = {"diff": edits.diff(step.payload, edit), "call": calls.shown(step, edit)}
    return render(request, "approvals/_buttons.html", context)


@require_POST
def answer(request: HttpRequest, pk: int) -> HttpResponse:
    """Approve or decline one call, and lead back to the others."""
    person = actor(request)
    given = read(forms.Answer, request.POST)
    payload = None
    if given["do"] == "approve" and "payload" in request.POST:
        payload = _typed_payload(request.POST)
    approval = _give(pk, person, payload=payload, **given)
    done = _DONE[given["do"]]
    if approval.edited:
        done += " with your edit"
    call = f"{approval.step.step_id} in {approval.step.run.name}"
    link = format_html('<a href="{}">{}</a>', approval.get_absolute_url(), call)
    messages.success(request, format_html("{} is {}.", link, done))
    return redirect("approvals")


@require_POST
def answer_several(request: HttpRequest) -> HttpResponse:
    """One answer to the ticked calls. One that someone else has answered spoils no other."""
    person = actor(request)
    given = read(forms.Answer, request.POST)
    ticked = forms.ids(request.POST.getlist("ids"), most=PAGE_SIZE)
    too_late: list[Refusal] = []
    for pk in ticked:
        try:
            _give(pk, person, **given)
        except (approvals.AlreadyEnded, NotFound) as refusal:
            too_late.append(refusal)
    if len(too_late) == len(ticked):
        raise too_late[0]
    done = _DONE[given["do"]].capitalize()
    messages.success(request, f"{done}: {len(ticked) - len(too_late)} of {len(ticked)}.")
    for late in too_late:
        messages.info(request, str(late))
    return redirect("approvals")


def _give(pk: int, person: Actor, *, do: str, reason: str, payload: Any = None) -> Approval:
    if do == "approve":
        return approvals.approve(pk, actor=person, reason=reason, payload=payload)
    return approvals.decline(pk, actor=person, reason=reason)


def _typed_payload(typed: QueryDict) -> Any:
    """An empty box must not pass for "no edit"."""
    payload = read(forms.Edit, typed)["payload"]
    if payload is None:
        raise Invalid("payload", "is empty; undo that, or clear the form to get the original back")
    return payload


def _about(step: Step, *, whole: bool) -> dict[str, Any]:
    """The context of templates/approvals/_asked.html."""
    return {
        "step": step,
        "call": calls.shown(step, step.payload, whole=whole),
        "may_repeat": step.waiting and may_have_happened(step),
    }


def _is_alike(effect: Effect, step: Step) -> bool:
    """Whether the step may give the customer a second time what this effect has, or soon will."""
    if effect.tool != step.tool or effect.step == step:
        return False
    return effect.stands or effect.unsettled or effect.state in _ON_THE_WAY


def _edit_form(step: Step) -> dict[str, Any]:
    payload = edits.pretty(mask(step.payload))
    if step.payload is None or len(payload) > EDITABLE_CHARACTERS:
        return {}
    return {"payload": payload}


def _requests() -> list[dict[str, Any]]:
    """The batches that wait for a second operator."""
    batches = Batch.objects.filter(status=BatchStatus.AWAITING_APPROVAL).defer("options")
    return [
        {"batch": batch, "because": Totals.from_json(batch.totals).needs_approval}
        for batch in batches.order_by("pk")[:REQUESTS_SHOWN]
    ]


def _latest_answers() -> list[Approval]:
    ended = Approval.objects.filter(ended_at__isnull=False).select_related("step__run")
    light = ended.defer("step__payload", "step__result", "step__run__input", "step__run__result")
    return list(light.order_by("-ended_at")[:ANSWERS_SHOWN])

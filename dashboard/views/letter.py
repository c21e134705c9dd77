"""One letter: what failed, what already happened, and what to do about it."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.html import format_html
from django.views.decorators.http import require_POST, require_safe

from dashboard.views import forms, sequence
from dashboard.views.acting import operator
from dashboard.views.forms import read
from dashboard.views.paging import filters_of
from deadletters import actions, batches, cases, causes, desk, edits, plans
from deadletters.cases import Case
from deadletters.filters import LetterFilter
from deadletters.models import AuditEntry, BatchStatus, Letter, LetterStatus
from deadletters.plans import Options
from evidence import proof, providers
from evidence.catalog import catalog
from evidence.engine import calls
from evidence.errors import Invalid, Refusal
from evidence.masking import mask
from evidence.models import Step, StopReason

EFFECTS_SHOWN = 8
STARTS_OFFERED = 200
EDITABLE_CHARACTERS = 200_000
DONE = {
    "replay": "is being replayed",
    "compensate": "is being compensated",
    "discard": "was discarded",
    "restore": "is back in review",
    "resolve": "was resolved",
}


@require_safe
def show(request: HttpRequest, pk: int) -> HttpResponse:
    # A link may choose where to start, but never what is sent.
    typed = QueryDict(urlencode({"from_step": request.GET.get("from_step", "")}))
    return _page(request, cases.get(pk), typed)


@require_POST
def replan(request: HttpRequest, pk: int) -> HttpResponse:
    """The replay plan for what the form now holds. Changes nothing."""
    operator(request)
    case = cases.get(pk)
    context = {"letter": case.letter, **_replay(case, request.POST)}
    return render(request, "letters/_replay_plan.html", context)


@require_POST
def act(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    try:
        asked = _carry_out(request, pk, action)
    except Refusal as refusal:
        return _refused(request, pk, action, refusal)
    if asked:
        messages.info(request, "Nothing has been done yet. A second operator must approve this.")
        return redirect(asked)
    letter = cases.get(pk).letter
    link = format_html('<a href="{}">{}</a>', letter.get_absolute_url(), letter.run.name)
    if letter.pending:  # there is more to do here
        done = DONE[action] if action != "resolve" else "is no longer in doubt, and waits for you"
        messages.success(request, format_html("{} {}.", link, done))
        return redirect(f"{letter.get_absolute_url()}?{urlencode({'list': _list(request)})}")
    following = _next_address(request, letter)
    next_up = " This is the next letter." if "list=" in following else ""
    messages.success(request, format_html("{} {}.{}", link, DONE[action], next_up))
    return redirect(following)


@require_POST
def ask_provider(request: HttpRequest, pk: int) -> HttpResponse:
    case = cases.get(pk)
    receipt = desk.ask_provider(case, actor=operator(request))
    if receipt.outcome == "accepted":
        messages.success(request, "The provider has it: the step did happen.")
    else:
        messages.info(request, f"{receipt.message} That proves nothing: the step stays in doubt.")
    return redirect(case.letter)


def _carry_out(request: HttpRequest, pk: int, action: str) -> Any:
    actor, data = operator(request), request.POST
    if action in ("replay", "compensate", "discard"):
        options = forms.options(data) if action == "replay" else None
        return batches.act(action, pk, actor=actor, options=options, **read(forms.Planned, data))
    fields = read(forms.Resolve if action == "resolve" else forms.Act, data)
    with cases.locked(pk, fields.pop("version")) as case:
        if action == "resolve":
            actions.resolve(case, actor=actor, then=fields.pop("then") or "continue", **fields)
        else:
            actions.restore(case, actor=actor, **fields)
    return None


def _refused(request: HttpRequest, pk: int, action: str, refusal: Refusal) -> HttpResponse:
    """The letter as it is now, with the reason and with everything that was typed."""
    response = _page(request, cases.get(pk), request.POST, refusal=str(refusal), tried=action)
    response.status_code = refusal.status
    return response


def _list(request: HttpRequest) -> str:
    """The filter of the list that the operator came from."""
    return request.GET.get("list", "")[:2000]


def _next_address(request: HttpRequest, letter: Letter) -> str:
    given = filters_of(QueryDict(_list(request))) | {"status": LetterStatus.PENDING_REVIEW.value}
    try:
        # The same run may have failed again already; that is not "the next" one.
        waiting = LetterFilter.select(given).exclude(run=letter.run_id).only("pk").order_by("-pk")
    except Invalid:
        return "/dead-letters/"
    if following := waiting.filter(pk__lt=letter.pk).first() or waiting.first():
        return f"{following.get_absolute_url()}?{urlencode({'list': urlencode(given)})}"
    return "/dead-letters/"


def _page(request: HttpRequest, case: Case, typed: QueryDict, **extra: str) -> HttpResponse:
    letter, doubt = case.letter, case.in_doubt
    effects = [
        step.pk
        for step in case.steps
        if step.had_effect and not step.undoes_id and (step.tool or not case.run.task_id)
    ]
    seen = request.GET.get("seen")
    context = {
        "letter": letter,
        "run": case.run,
        "case": case,
        "typed": typed,
        "list": _list(request),
        "changed": seen and seen != str(letter.version) and case.conflict("This letter changed."),
        "world": sequence.rows(
            Step.objects.filter(pk__in=effects[-EFFECTS_SHOWN:] + ([doubt.pk] if doubt else []))
        ),
        "more_effects": max(len(effects) - EFFECTS_SHOWN, 0),
        "sequence": sequence.window(case.run, request.GET.get("steps", "")),
        "history": AuditEntry.objects.filter(target=str(letter)).order_by("-pk")[:30],
        "successor": Letter.objects.filter(previous=letter).only("pk").first(),
        "input": case.run.input is not None
        and sequence.text(sequence.previews([case.run.input])[0]),
    }
    if letter.pending and not request.headers.get("HX-Request"):  # a refresh leaves forms alone
        context |= _choices(case, typed, extra.get("tried"))
    return render(request, "letters/letter.html", context | extra)


def _choices(case: Case, typed: QueryDict, tried: str | None) -> dict[str, Any]:
    letter, doubt, editable = case.letter, case.in_doubt, plans.editable_step(case)
    compensation = plans.compensation_plan(case)
    payload = edits.pretty(mask(editable.payload)) if editable else ""
    advice = causes.advice(letter.cause, letter.created_at, providers.states())
    if doubt:
        suggested, advice = "resolve", causes.ADVICE[StopReason.UNKNOWN_OUTCOME]
    elif case.undoing:
        suggested, advice = "compensate", "Finish the compensation. Nothing is undone twice."
    else:
        suggested = "replay"
        if letter.reason == StopReason.UNKNOWN_OUTCOME:
            advice = "The doubt is settled. Replay to go on, or compensate to undo what was done."
    if (bar := _replay_bar(case)) == plans.NO_SOURCE and not doubt:
        advice = "Deal with it in the system that it came from, then discard it here."
    asked = letter.batch_items.filter(batch__status=BatchStatus.AWAITING_APPROVAL, state="waiting")
    return {
        "advice": advice,
        "opened": tried or suggested,
        "requests": [item.batch for item in asked.select_related("batch")],
        "doubt": doubt and _doubt(case, doubt),
        "replay_bar": bar,
        "starts": [step for step in case.forward if step.status == "accepted"][-STARTS_OFFERED:],
        "cure": plans.cure(case),
        "editable": editable if len(payload) <= EDITABLE_CHARACTERS else None,
        "payload": typed.get("payload", payload),
        "compensation": compensation,
        "compensation_approval": actions.approval_needed(compensation),
        "discard": plans.discard_plan(case),
        **_replay(case, typed),
    }


def _replay_bar(case: Case) -> str:
    """Why no choice in the form could make a replay possible."""
    blocked = plans.replay_plan(case, Options(resend=True)).blocked
    return blocked if blocked in (plans.DOUBT, plans.EMPTIED, plans.NO_SOURCE) else ""


def _replay(case: Case, typed: QueryDict) -> dict[str, Any]:
    try:
        plan = plans.replay_plan(case, edits.checked(case, forms.options(typed)))
    except Invalid as error:
        return {"plan": plans.replay_plan(case, Options()), "plan_error": str(error)}
    return {"plan": plan, "diff": edits.diff_of(plan), "approval": actions.approval_needed(plan)}


def _doubt(case: Case, step: Step) -> dict[str, Any]:
    tool = catalog().tools.get(step.tool)
    terms = tool.search_terms(step.payload, calls.context(step, tool)) if tool else {}
    return {
        "step": step,
        "terms": mask([terms, step.payload])[0]
        | ({"Task": case.run.task_id} if case.run.task_id else {}),
        "goes_on": not case.run.task_id or step.step_id in cases.OWN,
        "can_ask": proof.can_ask(step),
        "safe_until": plans.resend_safe_until(step),
        "too_early": actions.too_early_to_reject(step),
        "cannot_continue": actions.cannot_continue(case),
        "schema": tool and tool.output_schema and edits.pretty(tool.output_schema),
        "undo": plans.undo_tool(step),
        "id_suffices": hasattr(tool, "id_field"),
        "needs_result": _needs_result(step),
    }


def _needs_result(step: Step) -> bool:
    """Whether an undo or the output schema needs the provider's answer."""
    try:
        if tool := catalog().tools.get(step.tool):
            tool.check_result(None)
    except ValueError:
        return True
    return bool(plans.undo_tool(step))

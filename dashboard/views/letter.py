"""One letter: what failed, what already happened, and what an operator then does about it."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.html import format_html
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import HttpResponseClientRefresh

from dashboard.views import choices, effects, forms, refusals, sequence
from dashboard.views.acting import operator
from dashboard.views.forms import read
from dashboard.views.paging import filters_of, history_of
from deadletters import actions, doubts, queue_messages, stopped_runs, verdicts, wording
from deadletters.batches import single
from deadletters.filters import LetterFilter
from deadletters.kinds import StoppedRun
from deadletters.models import Batch, BatchAction, Letter, LetterStatus
from evidence.errors import Invalid, Refusal
from evidence.guard import agents
from evidence.receipts import Outcome
from evidence.reconciliation import lookups

# What a letter "is", once each action has gone through
DONE = {
    "replay": "is being replayed",
    "compensate": "is being compensated",
    "discard": "was discarded",
    "restore": "is back in review",
    "resolve": "was resolved",
}


@require_safe
def show(request: HttpRequest, pk: int) -> HttpResponse:
    """The letter's page. A link may choose where a replay starts, but never what is sent."""
    typed = QueryDict(urlencode({"from_step": request.GET.get("from_step", "")}))
    stopped = stopped_runs.get(pk)
    settled_as = request.GET.get("settled")  # the version that a page without choices shows
    if request.headers.get("HX-Request") and settled_as not in (None, str(stopped.letter.version)):
        return HttpResponseClientRefresh()
    return _page(request, stopped, typed)


@require_POST
def replan(request: HttpRequest, pk: int) -> HttpResponse:
    """The replay plan for what the form now holds. Changes nothing."""
    operator(request)
    stopped = stopped_runs.get(pk)
    context = {"letter": stopped.letter, "stopped": stopped}
    context |= choices.replay_plan(stopped, request.POST)
    return render(request, "letters/_replay_plan.html", context)


@require_POST
def act(request: HttpRequest, pk: int, action: str) -> HttpResponse:
    """Take one of the actions in DONE, and lead on to whatever is next."""
    try:
        request_for_approval = _carry_out(request, pk, action)
    except Refusal as refusal:
        return _refused(request, pk, action, refusal)
    if request_for_approval:
        messages.info(request, "Nothing has been done yet. A second operator must approve this.")
        return redirect(request_for_approval)
    letter = stopped_runs.get(pk).letter
    if letter.pending:
        return _stay(request, letter, action)
    return _move_on(request, letter, action)


@require_POST
def ask_provider(request: HttpRequest, pk: int) -> HttpResponse:
    """Look the step in doubt up now."""
    stopped = stopped_runs.get(pk)
    step_id = request.POST.get("step_id", "")
    receipt = doubts.ask_provider(stopped, actor=operator(request), step_id=step_id)
    if receipt.outcome == Outcome.ACCEPTED:
        messages.success(request, "The provider has it: the step did happen.")
    elif receipt.code == lookups.ASKED:
        messages.info(request, receipt.message)
    else:
        messages.info(request, f"{receipt.message} That proves nothing: the step stays in doubt.")
    return redirect(stopped.letter)


def _carry_out(request: HttpRequest, pk: int, action: str) -> Batch | None:
    actor = operator(request)
    if action == "resolve":
        verdict = forms.verdict(request.POST)
        with stopped_runs.locked(pk, verdict.pop("version")) as stopped:
            verdicts.give(stopped, actor=actor, **verdict)
        return None
    if action == "restore":
        signed = read(forms.Act, request.POST)
        with stopped_runs.locked(pk, signed["version"]) as stopped:
            actions.undo_discard(stopped, actor=actor, reason=signed["reason"])
        return None
    options = None
    if action == BatchAction.REPLAY:
        options = forms.options(request.POST)
    return single.act(action, pk, actor=actor, options=options, **read(forms.Planned, request.POST))


def _refused(request: HttpRequest, pk: int, action: str, refusal: Refusal) -> HttpResponse:
    """The letter as it is now, with the reason and with everything that was typed."""
    stopped = stopped_runs.get(pk)
    if request.POST.get("keep_sent"):  # a replay with a form of its own
        action = "keep"
    response = _page(
        request, stopped, request.POST, refusal=refusals.in_words(refusal), tried=action
    )
    response.status_code = refusal.status
    return response


def _stay(request: HttpRequest, letter: Letter, action: str) -> HttpResponse:
    """There is more to do on this letter."""
    done = DONE[action]
    if action == "resolve" and letter.doubt:
        done = "has your verdict, and another step is still in doubt"
    elif action == "resolve":
        done = "is no longer in doubt, and waits for you"
    messages.success(request, format_html("{} {}.", _link(letter), done))
    return redirect(f"{letter.get_absolute_url()}?{urlencode({'list': _list_filter(request)})}")


def _move_on(request: HttpRequest, letter: Letter, action: str) -> HttpResponse:
    """To the next letter of the list that the operator came from, or else to the inbox."""
    done = format_html("{} {}.", _link(letter), DONE[action])
    given = filters_of(QueryDict(_list_filter(request)))
    given["status"] = LetterStatus.PENDING_REVIEW.value
    following = _next_letter(letter, given)
    if following is None:
        messages.success(request, done)
        return redirect("letters")
    messages.success(request, format_html("{} This is the next letter.", done))
    return redirect(f"{following.get_absolute_url()}?{urlencode({'list': urlencode(given)})}")


def _link(letter: Letter) -> str:
    return format_html('<a href="{}">{}</a>', letter.get_absolute_url(), letter.run.name)


def _list_filter(request: HttpRequest) -> str:
    return request.GET.get("list", "")[:2000]


def _next_letter(letter: Letter, given: dict[str, str]) -> Letter | None:
    try:
        listed = LetterFilter.select(given)
    except Invalid:
        return None
    # The same run may have failed again already; that is not "the next" one.
    waiting = listed.exclude(run=letter.run_id).only("pk").order_by("-pk")
    return waiting.filter(pk__lt=letter.pk).first() or waiting.first()


def _page(
    request: HttpRequest,
    stopped: StoppedRun,
    typed: QueryDict,
    *,
    refusal: str = "",
    tried: str = "",
) -> HttpResponse:
    letter = stopped.letter
    context: dict[str, Any] = {
        "letter": letter,
        "run": stopped.run,
        "stopped": stopped,
        "typed": typed,
        "refusal": refusal,
        "tried": tried,
        "list": _list_filter(request),
        "changed": _change_since_seen(request, letter),
        "world": effects.so_far(stopped.run),
        "sequence": sequence.window(stopped.run, request.GET.get("steps", "")),
        "history": history_of(letter.audit_target),
        "successor": Letter.objects.filter(previous=letter).only("pk").first(),
        "copies": queue_messages.possible_copies(letter),
        "input": sequence.input_of(stopped.run),
    }
    if stopped.has_agent:
        context["agents"] = agents.presence(stopped.run.workflow)
    if letter.pending and request.headers.get("HX-Request"):  # a refresh leaves forms alone
        context["advice"] = choices.advice(stopped)
    elif letter.pending:
        context |= choices.offered(stopped, typed, tried=tried)
    return render(request, "letters/letter.html", context)


def _change_since_seen(request: HttpRequest, letter: Letter) -> str:
    seen = request.GET.get("seen")
    if not request.headers.get("HX-Request") or not seen or seen == str(letter.version):
        return ""
    return wording.with_last_action("This letter changed.", letter)

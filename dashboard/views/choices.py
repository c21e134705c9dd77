"""What a letter's page offers an operator to do, and what it advises."""

from datetime import timedelta
from typing import Any

from django.http import QueryDict
from django.utils import timezone

from dashboard.views import forms, sequence, values
from deadletters import causes, divergences, doubts, edits, plans, queue_messages, wording
from deadletters.blockers import Blocker, Code
from deadletters.kinds import StoppedRun
from deadletters.models import BatchAction, BatchStatus, ItemState
from deadletters.plans import Options
from evidence import calls, live_calls, providers
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.masking import mask
from evidence.models import DivergenceVerdict, Step, StopReason
from evidence.reconciliation import lookups
from evidence.tools.base import Tool

STARTS_OFFERED = 200
DOUBTS_OFFERED = 20  # at a time
EDITABLE_CHARACTERS = 1_000_000  # a browser's text box crawls beyond this

# No choice in the replay form gets past these.
_FINAL = (Code.DOUBT, Code.DIVERGED, Code.EMPTIED, Code.NO_SOURCE, Code.NOT_WHOLE, Code.NO_WORKFLOW)


def offered(stopped: StoppedRun, typed: QueryDict, *, tried: str) -> dict[str, Any]:
    """The context of the forms. `tried` is the action that was just refused, if one was."""
    if tried == "keep":  # what was typed there is no choice of the other forms
        typed = QueryDict()
    replay_blocker = _final_replay_blocker(stopped)
    suggested, words = _suggestion(stopped, replay_blocker)
    requests = stopped.letter.batch_items.filter(
        batch__status=BatchStatus.AWAITING_APPROVAL, state=ItemState.WAITING
    )
    return {
        "advice": words,
        "opened": tried or suggested,
        "requests": [item.batch for item in requests.select_related("batch")],
        "doubts": [_verdict_form(stopped, step, typed) for step in stopped.doubts[:DOUBTS_OFFERED]],
        "divergence": _divergence_form(stopped),
        "replay_blocker": replay_blocker,
        "keep": _keep_plan(stopped),
        "starts": _starts(stopped),
        "ask_again": stopped.step_to_ask_again(),
        "compensation": stopped.plan(BatchAction.COMPENSATE),
        "discard": stopped.plan(BatchAction.DISCARD),
        **_edit_form(stopped, typed),
        **replay_plan(stopped, typed),
    }


def advice(stopped: StoppedRun) -> str:
    """What to do now. It follows the provider, so an open page asks for it again."""
    _action, words = _suggestion(stopped, _final_replay_blocker(stopped))
    return words


def replay_plan(stopped: StoppedRun, typed: QueryDict) -> dict[str, Any]:
    """The plan for what the replay form holds; or the plain one, with what is wrong in the form."""
    try:
        options = edits.checked(stopped, forms.options(typed))
        plan = stopped.plan(BatchAction.REPLAY, options)
    except Invalid as error:
        return {"plan": stopped.plan(BatchAction.REPLAY), "plan_error": str(error)}
    return {"plan": plan, "diff": edits.diff_of(stopped, options)}


def _starts(stopped: StoppedRun) -> list[Step]:
    """The steps from which a replay may start, besides the checkpoint."""
    misfit = stopped.misfit
    starts = [step for step in stopped.forward if step.accepted or step is misfit]
    return starts[-STARTS_OFFERED:]


def _keep_plan(stopped: StoppedRun) -> plans.Plan | None:
    if not stopped.letter.keepable:
        return None
    options = Options(keep_sent=True)
    if stopped.run.expired:  # its form asks for a new deadline, which no plan's hash covers
        options.expires_at = timezone.now() + timedelta(days=1)
    return stopped.plan(BatchAction.REPLAY, options)


def _final_replay_blocker(stopped: StoppedRun) -> Blocker | None:
    blocker = stopped.plan(BatchAction.REPLAY, Options(resend=True)).blocker
    if blocker and blocker.code in _FINAL:
        return blocker
    return queue_messages.order_blocker(stopped.letter)


def _suggestion(stopped: StoppedRun, replay_blocker: Blocker | None) -> tuple[str, str]:
    """The action whose form is open, and the advice above it."""
    letter = stopped.letter
    if stopped.undo_in_doubt:
        return "resolve", "Check with the provider whether the undo happened, then resolve it."
    if stopped.doubts:
        return "resolve", causes.ADVICE[StopReason.UNKNOWN_OUTCOME]
    if stopped.divergence:
        return "resolve", causes.ADVICE[StopReason.DIVERGED]
    if letter.said_no and not stopped.undoing:
        if stopped.plan(BatchAction.COMPENSATE).blocker:
            return "discard", causes.NOTHING_TO_UNDO
        return "compensate", causes.ADVICE[StopReason(letter.reason)]
    if replay_blocker and replay_blocker.code in (Code.NO_SOURCE, Code.NOT_WHOLE):
        return "replay", "Deal with it in the system that it came from, then discard it here."
    if replay_blocker and replay_blocker.code == Code.OUT_OF_ORDER:
        return "replay", "Replay the letters of its group as a batch, which keeps their order."
    if letter.keepable and not stopped.undoing:
        return "keep", causes.ONLY_REWORDED
    if stopped.undoing:
        return "compensate", "Finish the compensation. Nothing is undone twice."
    if letter.reason in (StopReason.UNKNOWN_OUTCOME, StopReason.DIVERGED):
        return "replay", causes.DOUBT_SETTLED
    paused = providers.paused_workflows()
    if stopped.misfit and letter.cause.workflow not in paused:
        return "replay", causes.NOT_KEEPABLE
    return "replay", causes.advice(letter.cause, letter.created_at, providers.states(), paused)


def _edit_form(stopped: StoppedRun, typed: QueryDict) -> dict[str, Any]:
    step = stopped.editable_step()
    if step is None:
        return {}
    payload = edits.pretty(mask(step.payload))
    if len(payload) > EDITABLE_CHARACTERS:
        return {"too_large_to_edit": step, "edit_limit": EDITABLE_CHARACTERS}
    return {"editable": step, "payload": typed.get("payload", payload)}


def _divergence_form(stopped: StoppedRun) -> dict[str, Any] | None:
    divergence = stopped.divergence
    if divergence is None:
        return None
    likeliest_first = [step.pk for step in divergences.candidates(stopped)[:DOUBTS_OFFERED]]
    earlier = sequence.rows(Step.objects.filter(pk__in=likeliest_first))
    blocker = divergences.go_on_blocker(stopped, DivergenceVerdict.SAME)
    return {
        "tool": divergence.tool,
        "asked": values.whole(divergence.payload),
        "earlier": sorted(earlier, key=lambda row: likeliest_first.index(row.step.pk)),
        "cannot_continue": blocker and wording.cannot_go_on(blocker),
    }


def _verdict_form(stopped: StoppedRun, step: Step, typed: QueryDict) -> dict[str, Any]:
    if typed.get("step_id") not in (step.step_id, None):  # that was typed for another step
        typed = QueryDict()
    tool = catalog().tool_of(step)
    go_on_blocker = stopped.go_on_blocker(step)
    return {
        "step": step,
        "typed": typed,
        "is_last": len(stopped.doubts) == 1 and not stopped.divergence,
        "tried_again": stopped.left_behind_by(step),
        "terms": _search_terms(step, tool) | stopped.search_terms(),
        "goes_on": stopped.verdict_can_resume(step),
        "takes_result": stopped.verdict_takes_result(step),
        "may_be_cut_off": live_calls.may_be_cut_off(step),
        "can_ask": lookups.can_ask(step),
        "safe_until": plans.resend_safe_until(step),
        "too_early": doubts.rejection_blocker(step),
        "cannot_continue": go_on_blocker and wording.cannot_go_on(go_on_blocker),
        "schema": tool and tool.output_schema and edits.pretty(tool.output_schema),
        "undo": plans.undo_tool(step),
        "id_suffices": hasattr(tool, "id_field"),
        "needs_result": _needs_result(step, tool),
    }


def _search_terms(step: Step, tool: Tool | None) -> dict[str, str]:
    if tool is None:
        return {}
    terms = tool.search_terms(step.payload, calls.context(step, tool))
    masked_terms, _ = mask([terms, step.payload])  # together, as a term may quote a secret
    return masked_terms


def _needs_result(step: Step, tool: Tool | None) -> bool:
    """Whether an undo or the output schema needs the provider's answer."""
    if tool is None:
        return False
    try:
        tool.check_result(None)
    except ValueError:
        return True
    return bool(plans.undo_tool(step))

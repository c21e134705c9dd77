"""Which stored step an agent's call is, if any: the `diverged` rule.

A resumed run starts from its top, and every stored step is *unmet* until it is asked for again. A
model does not repeat itself, so a call that matches no step may be an unmet effect in other words.
Then the run stops, and a person says which it is. That verdict binds the tool's next unmatched
call, on every later resume too.
"""

from django.db.models import Q, QuerySet

from evidence import finding, submissions
from evidence.guard.messages import CallRequest
from evidence.letters import NOT_RESENT, Failure
from evidence.models import Divergence, DivergenceVerdict, Run, Step, StepStatus, StopReason
from evidence.steps import fingerprint, first_key, new_step
from evidence.transitions import steps
from evidence.transitions.statements import execute
from evidence.values import MAX_STEPS, digest

_FACTS = """
    SELECT
        (SELECT coalesce(max(position) + 1, 0) FROM evidence_step WHERE run_id = %(run)s),
        EXISTS (SELECT FROM evidence_step WHERE idempotency_key = %(key)s),
        EXISTS (SELECT FROM evidence_step WHERE run_id = %(run)s AND tool = %(tool)s AND unmet)
            OR EXISTS (SELECT FROM evidence_divergence WHERE run_id = %(run)s)
"""


def recorded(run: Run, request: CallRequest) -> Step | None:
    """The step that answered this very call before the run ended, by itself or by a verdict."""
    step = finding.current_step(run, request.step_id)
    if step and step.fingerprint == fingerprint(request):
        return step
    if verdict := run.divergences.filter(asked_as=_asked_as(request)).first():
        return _current(run, verdict)
    return None


def step_for(run: Run, request: CallRequest) -> Step | Failure:
    """The stored step that answers this call, or a new one, unsaved; or why the run must stop."""
    if request.met:
        run.steps.filter(unmet=True, call_id__in=request.met).update(unmet=False)
    same_id = finding.current_step(run, request.step_id)
    if same_id and same_id.fingerprint == fingerprint(request):
        return _meet(same_id)
    key = first_key(run, request.step_id)
    position, id_was_used, resumed = execute(_FACTS, run=run.pk, key=key, tool=request.tool)[0]
    if position >= MAX_STEPS:
        too_long = f"A run has at most {MAX_STEPS:,} steps."
        return Failure(StopReason.WORKFLOW_ERROR, "too_long", too_long)
    if resumed or same_id:
        return _unmatched(run, request, position, same_id)
    return _new(run, request, position, id_was_used=id_was_used)


def earlier_calls(run: Run, tool: str) -> QuerySet[Step]:
    """The tool's steps that a new call must not pass: they happened, may, or were edited."""
    happened = Q(status=StepStatus.ACCEPTED, undone_at=None)
    by_a_worker_yet = Q(declared=None) & ~Q(status=StepStatus.REJECTED)
    counts = happened | Q(doubt=True) | Q(edited=True, refusal=None) | by_a_worker_yet
    return run.steps.current().filter(counts, tool=tool, undoes=None).exclude(effect="none")


def _meet(step: Step) -> Step:
    if step.unmet or step.provisional:
        Step.objects.filter(pk=step.pk).update(unmet=False, provisional=False)
        step.unmet = False
        step.provisional = False
    return step


def _unmatched(
    run: Run, request: CallRequest, position: int, same_id: Step | None
) -> Step | Failure:
    """A call in a resumed run that is no stored step's, or that has one's id and other words."""
    asked_as = _asked_as(request)
    verdicts = list(run.divergences.filter(tool=request.tool).exclude(verdict=""))
    for verdict in verdicts:
        if verdict.asked_as == asked_as:  # it is asked for once more, in the same hold
            return _meet(_current(run, verdict))
    if same_id and same_id.status == StepStatus.RUNNING:
        twice = f"{request.step_id!r} is used for two calls at once."
        return Failure(StopReason.WORKFLOW_ERROR, "bad_step", twice)

    earlier = _unmet_effects(run, request, same_id)
    if not earlier:
        return _new(run, request, position, id_was_used=True)
    for verdict in verdicts:
        if step := _bound_by(verdict, run, request, position, earlier):
            verdict.step = step
            verdict.asked_as = asked_as
            verdict.save()
            return _meet(step)
    return _diverge(run, request, earlier)


def _asked_as(request: CallRequest) -> str:
    return digest([request.step_id, fingerprint(request)])


def _unmet_effects(run: Run, request: CallRequest, same_id: Step | None) -> list[Step]:
    """The likeliest first: the step with the same id, or with the same payload."""
    unmet = Q(unmet=True)
    if same_id:
        unmet |= Q(pk=same_id.pk)
    tools = {request.tool, (same_id or request).tool}
    earlier = [step for tool in tools for step in earlier_calls(run, tool).filter(unmet)]
    asked = fingerprint(request)
    return sorted(earlier, key=lambda step: (step != same_id, step.fingerprint != asked))


def _bound_by(
    verdict: Divergence, run: Run, request: CallRequest, position: int, earlier: list[Step]
) -> Step | None:
    if verdict.asked_as:  # it has bound another call in this hold
        return None
    if verdict.step is not None and verdict.step.step_id in {step.step_id for step in earlier}:
        return _current(run, verdict)
    never_happened = verdict.step is None or not verdict.step.had_effect
    if verdict.verdict == DivergenceVerdict.NEW and never_happened:
        step = _new(run, request, position, id_was_used=True)
        step.save()
        submissions.revise(run)  # it may be a worker's to call
        return step
    return None


def _current(run: Run, verdict: Divergence) -> Step:
    """An edit or a repeat may have replaced the row that the verdict names."""
    assert verdict.step
    step = run.steps.filter(step_id=verdict.step.step_id).latest("generation")
    step.run = run
    return step


def _diverge(run: Run, request: CallRequest, earlier: list[Step]) -> Failure:
    for step in earlier:
        if step.doubt:
            why = "It may have been applied, and the agent now asks for another call in its place."
            return Failure(StopReason.UNKNOWN_OUTCOME, NOT_RESENT, why, step)
    Divergence.objects.create(run=run, tool=request.tool, payload=request.payload)
    why = f"The resumed agent asks for a {request.tool} that may be an earlier one, reworded."
    return Failure(StopReason.DIVERGED, "diverged", why, earlier[0])


def _new(run: Run, request: CallRequest, position: int, *, id_was_used: bool) -> Step:
    after = None
    if id_was_used:
        same_id = run.steps.filter(step_id=request.step_id)
        after = same_id.order_by("generation").last()
        steps.drop_waits(same_id)
        steps.retire(same_id.current())
    call_id = request.call_id or ""
    return new_step(run, position, request, after, declared=request.settings, call_id=call_id)

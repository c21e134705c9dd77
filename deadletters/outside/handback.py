"""Reported work on its way back to its source, and the source's word on how it ended."""

from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from deadletters import audit, cases
from deadletters.cases import OUTCOME, REPLAY, UNDO, ReportedCase
from deadletters.models import BatchAction, Letter, LetterStatus
from deadletters.plans import Mark, Plan
from evidence import proof
from evidence.access import Actor, nixie
from evidence.errors import NotFound
from evidence.models import (
    LIVE,
    Attempt,
    Event,
    EventKind,
    Run,
    RunStatus,
    StepStatus,
    StopReason,
)
from evidence.receipts import Outcome
from evidence.runs import Failure, end_run, stop_run
from evidence.steps import conclude, own_step, try_again
from evidence.values import digest

NO_REPORT = "It was handed back, but its source has not reported how it ended."


def prepare(plan: Plan) -> dict[str, Any]:
    """Leave the run one step to take: the call to its source. Returns facts for the audit log."""
    case, call = plan.case, plan.lines[-1]
    assert isinstance(case, ReportedCase)
    name, envelope = call.step.step_id, _envelope(plan, case)
    earlier = case.row(name)
    keep = earlier and (
        call.mark == Mark.RESENDS
        or (earlier.fingerprint == digest(envelope) and not case.accepted(name))
        or (name == UNDO and case.accepted(UNDO))
    )
    over = ~Q(status=StepStatus.ACCEPTED) | Q(step_id__in=cases.OWN)
    case.run.steps.filter(over).exclude(pk=earlier.pk if keep and earlier else 0).update(
        superseded=True
    )
    edited = plan.options.payload is not None
    if not (keep and earlier):
        fields = {"payload": envelope, "fingerprint": digest(envelope), "tool": call.tool}
        own_step(case.run, name, edited=edited or bool(earlier and earlier.edited), **fields).save()
    elif not case.accepted(name):
        try_again(earlier)
    return {
        "source": case.run.source,
        "from_step": plan.options.from_step,
        "repeats": [line.step.step_id for line in plan.repeats],
        "undoes": [line.step.step_id for line in plan.marked(Mark.UNDOES)],
        "edited": edited or None,
    }


def succeeded(key: str, *, actor: Actor) -> Run:
    """The source says that the replay under this key ran to its end. It may say so twice."""
    actor.require("submit runs")
    step = proof.referred_to(key, step_id=REPLAY)
    if step is None:
        raise NotFound("No replay has this key.")
    with transaction.atomic():
        run = Run.objects.select_for_update(no_key=True).get(pk=step.run_id)
        step, letter = run.steps.get(pk=step.pk), run.letters.latest("pk")
        if step.events.filter(external_id=key).exists():
            return run
        verdicts = Event.objects.filter(step__run=run, step__gte=step.pk, kind=EventKind.VERDICT)
        resent = step.superseded and verdicts.filter(outcome=Outcome.REJECTED).exists()
        step.events.create(
            kind=EventKind.REPORT,
            source=step.provider,
            outcome=Outcome.ACCEPTED,
            message="The task succeeded.",
            external_id=key,
            needs_review=resent,
        )
        may_end = (RunStatus.RUNNING, RunStatus.HANDED_BACK, RunStatus.DEAD)
        if run.status in may_end and not hasattr(letter, "next"):
            _conclude_calls(run)
            end_run(run, status=RunStatus.SUCCEEDED)
            if letter.pending:
                cases.get(letter.pk).move(LetterStatus.RESOLVED)
                why = f"{run.source} reports that the task succeeded."
                audit.record(actor, "letter.evidence", target=letter, run_id=run.run_id, reason=why)
    return run


def failed_again(run: Run) -> None:
    """A new failure was reported of a task that is on its way back, or whose report is due."""
    _conclude_calls(run)
    end_run(run, status=RunStatus.HANDED_BACK)


def _conclude_calls(run: Run) -> None:
    """A report may overtake the call's receipt. It proves the call; an unsent one is dropped."""
    overtaken = {"outcome": Outcome.UNKNOWN, "message": "The source's report came first."}
    Attempt.objects.filter(step__run=run, ended_at=None).update(
        ended_at=timezone.now(), **overtaken
    )
    unsettled = run.steps.filter(step_id__in=[REPLAY, OUTCOME], superseded=False, closed_at=None)
    for step in unsettled:
        arrived = step.doubt or step.status == StepStatus.RUNNING
        conclude(step, StepStatus.ACCEPTED if arrived else StepStatus.REJECTED)
        step.save()


def overtaken_by(case: ReportedCase) -> Letter | None:
    task = Run.objects.filter(LIVE, task_id=case.run.task_id, source=case.run.source)
    return Letter.objects.filter(Q(previous=case.letter) | Q(run__in=task)).order_by("pk").last()


def overdue() -> QuerySet[Run]:
    return Run.objects.filter(report_due_at__lte=timezone.now())


def sweep() -> None:
    """A promised report that has not come is doubt."""
    due = overdue()
    for pk in due.values_list("pk", flat=True)[:1000]:
        with transaction.atomic():
            if run := due.select_for_update(skip_locked=True, no_key=True).filter(pk=pk).first():
                letter = run.letters.latest("pk")
                name = UNDO if letter.status == LetterStatus.COMPENSATING else OUTCOME
                run.steps.filter(step_id=name).update(superseded=True)
                step = own_step(run, name, doubt=True, first_called_at=run.ended_at)
                stop_run(run, Failure(StopReason.UNKNOWN_OUTCOME, "no_report", NO_REPORT, step))
                audit.record(nixie("engine"), "letter.no_report", target=letter, run_id=run.run_id)


def _envelope(plan: Plan, case: ReportedCase) -> dict[str, Any]:
    done, checkpoint = case.completed, case.letter.last_checkpoint or None
    if plan.options.from_step:
        done = done[: done.index(plan.options.from_step)]
        checkpoint = done[-1] if done else None
    trace: dict[str, Any] = {"completedSteps": done} if done or case.letter.trace_known else {}
    return {
        "type": BatchAction(plan.action).value,
        "taskId": case.run.task_id,
        "workflow": case.run.workflow,
        "originalPayload": case.payload if plan.options.payload is None else plan.options.payload,
        "executionTrace": trace | {"lastCheckpoint": checkpoint},
    }

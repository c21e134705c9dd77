"""How work ends that was handed back to its source: by the source's word, or without one."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from deadletters import actions, stopped_runs, transitions
from deadletters.kinds.reported import OUTCOME, REPLAY, UNDO
from deadletters.models import LetterStatus
from deadletters.outside import undos
from evidence.access import Actor, nixie
from evidence.errors import NotFound
from evidence.letters import NOT_REPORTED, Failure
from evidence.models import Event, EventKind, Run, Step, StepStatus, StopReason
from evidence.receipts import Outcome
from evidence.reconciliation import deliveries
from evidence.steps import own_step
from evidence.transitions import attempts, runs, steps

NO_REPORT = "It was handed back, but its source has not reported how it ended."


class UnknownReplayKey(NotFound):
    """The spools of the first release's clients match on this sentence, so it is fixed."""

    code = "unknown_replay_key"

    def __init__(self) -> None:
        super().__init__("No replay has this key.")


def succeeded(key: str, *, actor: Actor) -> Run:
    """The source says that the replay or undo under this key ran to its end, maybe twice."""
    actor.require("submit runs")
    if request := undos.request_with(key):
        return undos.succeeded(request, key, actor=actor)
    replay = deliveries.referred_to(key, step_id=REPLAY)
    if replay is None:
        raise UnknownReplayKey
    with transaction.atomic():
        run = Run.objects.select_for_update(no_key=True).get(pk=replay.run_id)
        replay = run.steps.get(pk=replay.pk)
        if not replay.events.filter(external_id=key).exists():
            _store_report(replay, key)
            _succeed(run, actor)
    return run


def succeeded_after_all(run: Run, actor: Actor) -> None:
    """A task that was given up for lost has run to its end. Needs the run's lock."""
    if not run.steps.filter(doubt=True, superseded=False).exists():
        _succeed(run, actor)


def results_sent(key: str) -> dict[str, Any]:
    """What the completed steps had returned, for the replay under this key."""
    replay = deliveries.referred_to(key, step_id=REPLAY)
    if replay is None or not replay.payload:
        return {}
    return replay.payload["executionTrace"].get("stepResults", {})


def failed_again(run: Run) -> None:
    """A new failure was reported of a task that is on its way back, or whose report is due."""
    _conclude_calls(run)
    runs.hand_back(run)


def replay_arrived(run: Run, actor: Actor) -> None:
    """Its replay has died again, which answers a letter that asks whether it was sent at all."""
    letter = run.letters.latest("pk")
    if letter.pending:
        _conclude_calls(run)
        runs.resume(run)
        transitions.resolve(stopped_runs.with_steps(letter))
        why = f"The replay did arrive: it has died again in {run.source}."
        actions.record(letter, actor, "evidence", reason=why)


def overdue() -> QuerySet[Run]:
    """The runs whose source has not sent the report that it promised."""
    return Run.objects.filter(report_due_at__lte=timezone.now())


def sweep() -> None:
    """A promised report that has not come is doubt."""
    due = overdue()
    for run_pk in due.values_list("pk", flat=True)[:1000]:
        with transaction.atomic():
            run = due.select_for_update(skip_locked=True, no_key=True).filter(pk=run_pk).first()
            if run:
                _stop_in_doubt(run)


def _store_report(replay: Step, key: str) -> None:
    verdicts_since = Event.objects.filter(
        step__run=replay.run_id, step__gte=replay.pk, kind=EventKind.VERDICT
    )
    # A person said that it had not run, and it was sent again.
    ran_twice = replay.superseded and verdicts_since.filter(outcome=Outcome.REJECTED).exists()
    replay.events.create(
        kind=EventKind.REPORT,
        source=replay.provider,
        outcome=Outcome.ACCEPTED,
        message="The task succeeded.",
        external_id=key,
        needs_review=ran_twice,
    )


def _succeed(run: Run, actor: Actor) -> None:
    letter = run.letters.latest("pk")
    reported_again = hasattr(letter, "next")
    if run.status not in runs.SUCCEED_ELSEWHERE.sources or reported_again:
        return
    if letter.status == LetterStatus.COMPENSATING:  # it is the undo that was handed back
        return
    _conclude_calls(run)
    runs.succeed_elsewhere(run)
    if letter.pending:
        transitions.resolve(stopped_runs.with_steps(letter))
        why = f"{run.source} reports that the task succeeded."
        actions.record(letter, actor, "evidence", reason=why)


def _conclude_calls(run: Run) -> None:
    """A report may overtake the call's receipt. It proves the call; an unsent one is dropped."""
    attempts.end_overtaken(run, "The source's report came first.")
    for step in run.steps.current().filter(step_id__in=[REPLAY, OUTCOME], closed_at=None):
        if step.doubt or step.status == StepStatus.RUNNING:
            steps.accept(step)
        else:
            steps.reject(step)
        step.save()


def _stop_in_doubt(run: Run) -> None:
    letter = run.letters.latest("pk")
    awaited = OUTCOME
    if letter.status == LetterStatus.COMPENSATING:
        awaited = UNDO
    steps.retire(run.steps.filter(step_id=awaited))
    step = own_step(run, awaited, doubt=True, first_called_at=run.ended_at)
    runs.stop(run, Failure(StopReason.UNKNOWN_OUTCOME, NOT_REPORTED, NO_REPORT, step))
    actions.record(letter, nixie("engine"), "no_report")

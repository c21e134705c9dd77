"""Makes a letter of a run whose executor cannot, as it has failed, hangs, or died with its process.

Nothing that the executor holds in memory is trusted: the run and its steps are read anew.
"""

import logging
from dataclasses import replace
from functools import partial

from django.db.models import F

from evidence import live_calls, policy
from evidence.database import brief_transaction, persistently
from evidence.letters import Failure
from evidence.models import Run, Step, StepStatus, StopReason
from evidence.receipts import Outcome, Receipt
from evidence.transitions import attempts, runs

logger = logging.getLogger(__name__)

ENGINE_FAILED = "engine_failed"
CODE_TIMEOUT = "code_timeout"
LOST = Receipt(
    Outcome.UNKNOWN, policy.WORKER_LOST, "The worker could not record the outcome of this call."
)


def engine_failed(run: Run, what: str, *, trace: str) -> None:
    """The first time, the run's lease lapses and it is tried again. The second time it stops."""
    message = f"Nixie's engine failed on this run: {what}"
    stop(run, Failure(StopReason.CRASHED, ENGINE_FAILED, message, trace=trace), only_suspects=True)


def stop(run: Run, failure: Failure, *, only_suspects: bool = False) -> None:
    """Stop the run at its next step, if its lease still holds. This never raises."""
    for at_a_step in (True, False):  # it may be that step which cannot be read
        try:
            persistently(partial(_stop, run, failure, only_suspects, at_a_step))
            return
        except Exception:
            logger.exception("No letter could be written for run %s", run.run_id)


@brief_transaction()
def _stop(claimed: Run, failure: Failure, only_suspects: bool, at_a_step: bool) -> None:
    leased = Run.objects.filter(pk=claimed.pk, lease=claimed.lease)
    run = leased.select_for_update(no_key=True).first()
    if run is None or (only_suspects and not run.crashes):
        return
    to_do = run.steps.unfinished().filter(declared=None, refusal=None, provisional=False)
    undos_first = F("undoes").desc(nulls_last=True)
    next_step = to_do.order_by(undos_first, "position").defer("payload", "result").first()
    for step in run.steps.filter(status=StepStatus.RUNNING, declared=None).defer("payload"):
        _end_attempt(run, step)
        next_step = step
    if at_a_step:
        failure = replace(failure, step=next_step)
    runs.stop(run, failure)


def _end_attempt(run: Run, step: Step) -> None:
    live_calls.note(step, until=step.evidence.get(number=step.attempts).deadline)
    policy.apply(step, LOST, tool=None, crashes=run.crashes)  # without a tool, no further try
    attempts.record_receipt(run, step, LOST)

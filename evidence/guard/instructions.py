"""The answers that tell a guarded agent what to do next. `messages.Instruction` is their shape."""

from typing import Any

from django.utils import timezone

from evidence.letters import Failure
from evidence.masking import safe_text, secrets_in
from evidence.models import IN_PROGRESS, Run, RunStatus, Step
from evidence.receipts import Outcome
from evidence.tools.waits import SLEEP, WAIT_FOR

Instruction = dict[str, Any]

GO_ON = {"action": "go_on"}
WAIT_FOR_A_WORKER = {"action": "wait", "seconds": 0.05}


def call(step: Step, *, seconds: float) -> Instruction:
    """The attempt is committed, and the call may start within `seconds`."""
    instruction = {"action": "call", "seconds": seconds, "edited": step.edited, **naming(step)}
    instruction["effect"] = step.effect  # nixie.toml may overrule what the agent declared
    if step.edited:
        instruction["payload"] = step.payload
    return instruction


def reuse(step: Step) -> Instruction:
    """The step has happened."""
    return {
        "action": "reuse",
        "result": step.result,
        "result_unknown": _is_result_unknown(step),
        "provider_message_id": step.provider_message_id or None,
        **naming(step),
    }


def raise_again(step: Step) -> Instruction:
    """The step was declined; or it was refused, and the code went on."""
    told = {name: step.refusal.get(name) for name in ("code", "message", "refusal")}
    return {"action": "raise", **told, **naming(step)}


def wait(seconds: float) -> Instruction:
    """The call cannot be made, or its result given, yet."""
    return {"action": "wait", "seconds": seconds}


def waiting(step: Step) -> Instruction:
    """The step waits for what may take days. The agent may ask again, or leave meanwhile."""
    waits_for = {SLEEP.name: "time", WAIT_FOR.name: "signal"}.get(step.tool, "approval")
    instruction = wait(0.25) | {"waits_for": waits_for, "step_id": step.step_id}
    if step.wake_at:
        instruction["ends_in"] = max((step.wake_at - timezone.now()).total_seconds(), 0)
    return instruction


def stop_for(run: Run, failure: Failure) -> Instruction:
    """This request has stopped the run."""
    secrets = secrets_in(failure.step and failure.step.payload)
    why = safe_text(failure.message, 500, secrets)
    label = failure.reason.label.lower()
    return _stop(failure.reason, f"Run {run.run_id} has stopped: {label}. {why}")


def stop(run: Run) -> Instruction:
    """The run had stopped before this request, or its hold is lost."""
    if run.status == RunStatus.SUCCEEDED:
        return _stop("run_ended", f"Run {run.run_id} has succeeded, and starts nothing new.")
    if run.stopping or run.status not in IN_PROGRESS:
        return _stop("run_stopped", why_stopped(run))
    return _stop("hold_lost", f"This process no longer holds run {run.run_id}.")


def why_stopped(run: Run) -> str:
    """What an agent's developer reads of a run that may not go on."""
    if run.stopping or run.status == RunStatus.DEAD:
        return f"Run {run.run_id} has stopped, and waits for an operator. Its letter says why."
    return f"Run {run.run_id} has stopped, and is {run.status}."


def result_lost(run: Run, step: Step) -> Instruction:
    """A run that has succeeded is asked for a result that it could not store."""
    why = f"Run {run.run_id} has succeeded, but the result of {step.tool} could not be stored."
    return _stop("run_ended", why)


def naming(step: Step) -> dict[str, Any]:
    """What an agent and its provider know the step's latest call by."""
    return {
        "step_id": step.step_id,
        "key": step.idempotency_key,
        "attempt": step.attempts,
        "reference": step.reference,
    }


def _is_result_unknown(step: Step) -> bool:
    """Only a verdict or later evidence says that it happened, and that gave no result."""
    if step.result is not None or not step.had_effect:
        return False
    return not step.evidence.filter(outcome=Outcome.ACCEPTED).exists()


def _stop(code: str, message: str) -> Instruction:
    return {"action": "stop", "code": code, "message": message}

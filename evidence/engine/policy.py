"""The outcome table: what follows from a receipt."""

import random
from datetime import timedelta

from django.utils import timezone

from evidence.models import Step, StepStatus, StopReason
from evidence.receipts import Outcome, Receipt
from evidence.steps import conclude
from evidence.tools.base import Tool
from evidence.values import storable_text

WORKER_LOST = "worker_lost"
MAX_CRASHES = 2  # the first earns one more try
MAX_RETRY_AFTER = 86400


def apply(
    step: Step, receipt: Receipt, tool: Tool | None, crashes: int
) -> float | StopReason | None:
    """Move `step` to its next state, unsaved.

    Returns None to go on, the seconds until the next try, or the reason to stop the run.
    `tool` is None only where a dead worker's tool has since left the configuration.
    """
    for name in ("model", "prompt_version"):  # a model's tool knows them where its caller did not
        setattr(
            step,
            name,
            getattr(step, name) or storable_text(str(receipt.detail.get(name) or ""), 128),
        )
    if receipt.outcome == Outcome.ACCEPTED:
        conclude(step, StepStatus.ACCEPTED)
        step.result, step.provider_message_id = receipt.result, receipt.provider_message_id
        return StopReason.INVALID_OUTPUT if receipt.bad_output else None

    # Doubt persists: a later error says nothing about an earlier attempt.
    step.doubt |= receipt.outcome == Outcome.UNKNOWN and step.effect != "none"
    if receipt.outcome == Outcome.REJECTED:
        reason = StopReason.REJECTED
        step.key_spent = bool(tool and tool.stores_refusals) and not (receipt.config or step.doubt)
    elif receipt.code == WORKER_LOST:
        reason = StopReason.CRASHED
    else:
        reason = StopReason.INVALID_OUTPUT if receipt.bad_output else StopReason.EXHAUSTED

    if tool and reason != StopReason.REJECTED and not receipt.final:
        delay = backoff(tool, step.tries, receipt.retry_after)
        has_tries = (
            crashes < MAX_CRASHES
            if reason == StopReason.CRASHED
            else step.tries < tool.max_attempts
        )
        if has_tries and may_send(step, tool, delay):
            step.status = StepStatus.RETRYABLE
            return delay
    conclude(step, StepStatus.UNKNOWN if step.doubt else StepStatus.REJECTED)
    return reason


def may_send(step: Step, tool: Tool, delay: float = 0) -> bool:
    """Whether a call, `delay` seconds from now, cannot repeat the effect."""
    if not step.doubt:
        return True
    until = tool.resend_safe_until(step.first_called_at) if step.effect == "idempotent" else None
    return until is not None and timezone.now() + timedelta(seconds=delay) < until


def backoff(tool: Tool, tries: int, retry_after: float | None) -> float:
    """Doubles from `backoff`, with up to a quarter added so that a crowd spreads out."""
    delay = min(tool.backoff * 2 ** min(tries - 1, 40), max(tool.max_backoff, tool.backoff))
    return max(delay, min(retry_after or 0, MAX_RETRY_AFTER)) * random.uniform(1, 1.25)

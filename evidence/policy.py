"""The outcome table: what follows from a receipt."""

import random
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from evidence.config import config
from evidence.models import Step, StopReason
from evidence.receipts import MAX_RETRY_AFTER, Outcome, Receipt
from evidence.tools.base import Tool
from evidence.transitions import steps
from evidence.values import storable_text

WORKER_LOST = "worker_lost"
AGENT_LOST = "agent_lost"
_CRASHES = (WORKER_LOST, AGENT_LOST)
MAX_CRASHES = 2  # the first earns one more try
MAX_CRASHES_OF_A_SUSPECT = 4


@dataclass(frozen=True)
class Next:
    """What the run does after a receipt. With neither field, it goes on."""

    retry_in: float | None = None  # seconds
    stop: StopReason | None = None

    @property
    def goes_on(self) -> bool:
        """Whether the run takes its next step now."""
        return self.retry_in is None and self.stop is None

    def is_refusal_of(self, step: Step) -> bool:
        """Whether the step certainly did not happen, for a reason that the run's code can read."""
        return self.stop == StopReason.REJECTED and not step.doubt and not step.undoes_id


GO_ON = Next()


def apply(step: Step, receipt: Receipt, tool: Tool | None, crashes: int) -> Next:
    """Move `step` to its next state, unsaved.

    `tool` is None only where a dead worker's tool has since left the configuration.
    """
    _note_model(step, receipt)
    if receipt.outcome == Outcome.ACCEPTED:
        return _accepted(step, receipt, tool)
    if receipt.result and step.partly_done:  # the latest word on the rest
        step.result = receipt.result
    # Doubt persists: a later error says nothing about an earlier attempt.
    if receipt.outcome == Outcome.UNKNOWN and step.effect != "none":
        step.doubt = True
    if receipt.outcome == Outcome.REJECTED:
        about_the_payload = not receipt.config and not step.doubt
        step.key_spent = tool is not None and tool.stores_refusals and about_the_payload
        return _give_up(step, StopReason.REJECTED)
    if tool and not receipt.final and _has_tries(step, receipt, tool, crashes):
        delay = backoff(tool, step.tries, receipt.retry_after)
        if may_send(step, tool, delay):
            steps.await_retry(step)
            return Next(retry_in=delay)
    if receipt.code in _CRASHES:
        return _give_up(step, StopReason.CRASHED)
    if receipt.bad_output:
        return _give_up(step, StopReason.INVALID_OUTPUT)
    return _give_up(step, StopReason.EXHAUSTED)


def most_deaths() -> int:
    """At how many deaths of its workers in a row a run stops, though none is proved its fault.

    Where workers run users' Python, a neighbour may be the cause: see `engine.suspects`.
    """
    if config().modules:
        return MAX_CRASHES_OF_A_SUSPECT
    return MAX_CRASHES


def may_send(step: Step, tool: Tool, delay: float = 0) -> bool:
    """Whether a call, `delay` seconds from now, cannot repeat the effect."""
    if not step.doubt:
        return True
    if step.effect != "idempotent":
        return False
    safe_until = tool.resend_safe_until(step.first_called_at)
    return safe_until is not None and timezone.now() + timedelta(seconds=delay) < safe_until


def backoff(tool: Tool, tries: int, retry_after: float | None) -> float:
    """Doubles from `backoff`, with up to a quarter added so that a crowd spreads out."""
    asked_for = min(retry_after or 0, MAX_RETRY_AFTER)
    return max(_doubled(tool, tries), asked_for) * random.uniform(1, 1.25)


def patience(tool: Tool) -> timedelta:
    """For how long a step that keeps failing is tried again."""
    return timedelta(seconds=sum(_doubled(tool, tries) for tries in range(1, tool.max_attempts)))


def _doubled(tool: Tool, tries: int) -> float:
    longest = max(tool.max_backoff, tool.backoff)
    return min(tool.backoff * 2 ** min(tries - 1, 40), longest)


def _note_model(step: Step, receipt: Receipt) -> None:
    """A model's tool knows the model and the prompt's version where its caller did not."""
    for name in ("model", "prompt_version"):
        if receipt.detail.get(name) and not getattr(step, name):
            setattr(step, name, storable_text(str(receipt.detail[name]), 128))


def _accepted(step: Step, receipt: Receipt, tool: Tool | None) -> Next:
    step.result = receipt.result
    step.provider_message_id = receipt.provider_message_id
    if receipt.unfinished and tool and step.tries < tool.max_attempts:
        steps.await_retry(step)
        return Next(retry_in=backoff(tool, step.tries, receipt.retry_after))
    steps.accept(step)
    if receipt.bad_output:
        return Next(stop=StopReason.INVALID_OUTPUT)
    return GO_ON


def _has_tries(step: Step, receipt: Receipt, tool: Tool, crashes: int) -> bool:
    if receipt.code == WORKER_LOST:
        return crashes < most_deaths()
    if receipt.code == AGENT_LOST:
        return crashes < MAX_CRASHES
    return step.tries < tool.max_attempts


def _give_up(step: Step, reason: StopReason) -> Next:
    if step.doubt:
        steps.put_in_doubt(step)
    elif step.partly_done:  # its result names what is left out
        steps.accept(step)
        return GO_ON
    else:
        steps.reject(step)
    return Next(stop=reason)

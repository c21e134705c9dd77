"""Who got a mail: from the server's answer to each recipient, and from later delivery events."""

from typing import Any

from deadletters.effects.account import SOMEONE, Mailing
from evidence.masking import safe_text
from evidence.models import Attempt, Event, EventKind, Step
from evidence.steps import addresses_in

_ARRIVED = (EventKind.DELIVERED, EventKind.COMPLAINED)
_LOST = (EventKind.BOUNCED, EventKind.FAILED)
_DELIVERY = (*_ARRIVED, *_LOST, EventKind.DEFERRED)


def read(step: Step, receipt: Attempt | None, events: list[Event]) -> Mailing:
    """It is empty for a step that is no mail. The provider's latest word on a recipient counts."""
    answers = _answers(step, receipt, events)
    deliveries = [event for event in events if event.kind in _DELIVERY]
    if not answers and not deliveries:
        return Mailing()
    mailing = Mailing(recipients=list(answers) or _recipients(step))
    for address, answer in answers.items():
        if answer != "accepted":
            mailing.not_delivered[address] = f"Refused: {answer}"
    # Of two events in the same second, a loss is the later: a mail may bounce after its delivery.
    for event in sorted(deliveries, key=lambda event: (event.at, event.kind in _LOST)):
        _apply(mailing, event)
    return mailing


def reworded(event: Event, words: str) -> str:
    """An event's message with other words, for the same recipient if it is about a delivery."""
    start = event.message.partition(": ")[0]
    if event.kind in _DELIVERY and (named := addresses_in(start)):
        return f"{named[0]}: {words}"
    return words


def _answers(step: Step, receipt: Attempt | None, events: list[Event]) -> dict[str, str]:
    """Each recipient's "accepted" or refusal, if some were refused. Only then is a result read."""
    answers: Any = None
    if receipt and isinstance(receipt.detail, dict):
        answers = receipt.detail.get("recipients")  # it outlasts the result
    came_late = any(event.kind == EventKind.LATE_RESULT for event in events)
    if answers or came_late:
        match step.result:
            case {"accepted": list(accepted), "refused": dict(refused)} if refused:
                answers = dict.fromkeys(map(str, accepted), "accepted") | refused
    if not isinstance(answers, dict):
        return {}
    return {_fit(address).lower(): _fit(answer) for address, answer in answers.items()}


def _fit(text: Any) -> str:
    return safe_text(str(text), 400)


def _recipients(step: Step) -> list[str]:
    """A payload with several addresses is read, to see which of them are written to."""
    if len(step.addresses) < 2 or not isinstance(step.payload, dict):
        return list(step.addresses)
    return addresses_in([step.payload.get(name) for name in ("to", "cc", "bcc")])


def _apply(mailing: Mailing, event: Event) -> None:
    address, why = _addressed(mailing, event)
    if event.kind in _LOST:
        mailing.not_delivered[address] = ": ".join(filter(None, [event.get_kind_display(), why]))
        mailing.delivered.discard(address)
        mailing.delayed.discard(address)
    elif event.kind in _ARRIVED:
        mailing.delivered.add(address)
        mailing.delayed.discard(address)
        if address != SOMEONE:
            mailing.not_delivered.pop(address, None)
    elif address not in mailing.delivered:
        mailing.delayed.add(address)


def _addressed(mailing: Mailing, event: Event) -> tuple[str, str]:
    """Whom an event is about, and the rest of its words. They begin with the recipient."""
    start, _, rest = event.message.partition(": ")
    named = addresses_in(start)
    if not named:
        rest = event.message
    if len(mailing.recipients) == 1:  # the provider may spell its domain in another way
        return mailing.recipients[0], rest
    return next(iter(named), SOMEONE), rest

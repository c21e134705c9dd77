"""How each channel is doing, as its latest message shows."""

from django.db import transaction

from dashboard.models import Delivery
from dashboard.notices import outbox
from deadletters import audit
from evidence.access import Actor


def latest() -> dict[str, Delivery | None]:
    """By channel, the latest try that says something about it. Mail is listed if it has carried
    a report, even where it carries no alerts."""
    tries = {channel: _latest_of(channel) for channel in outbox.channels()}
    if outbox.MAIL not in tries and (report := _latest_of(outbox.MAIL)):
        tries[outbox.MAIL] = report
    return tries


def failing() -> list[Delivery]:
    """The latest try of each channel, where it failed and nobody has dismissed that."""
    return [delivery for delivery in latest().values() if delivery and delivery.is_failing]


@transaction.atomic
def dismiss(delivery_id: int, *, actor: Actor) -> None:
    """Take a failure off the overview. It returns if another try fails."""
    actor.require("settle letters")
    if Delivery.objects.filter(pk=delivery_id, dismissed=False).update(dismissed=True):
        audit.record(actor, "alert.dismiss", target="alerts")


def _latest_of(channel: str) -> Delivery | None:
    """A report whose own recipients were all refused says nothing about the channel."""
    tried = Delivery.objects.filter(channel=channel).exclude(tried_at=None)
    tried = tried.exclude(kind=Delivery.Kind.REPORT, sent_at=None, refused__isnull=False)
    return tried.order_by("tried_at").last()

"""How each channel is doing, as its latest message shows."""

from django.db import transaction

from dashboard.models import Delivery
from dashboard.notices import outbox
from deadletters import audit
from evidence import teams
from evidence.access import Actor
from evidence.config import config
from evidence.errors import NotFound


def teams_within_reach() -> list[str]:
    """Whose channels may be seen. The empty name stands for the deployment's own."""
    if teams.current() is None:
        return ["", *config().teams]
    return teams.names()


def within_reach() -> dict[str, tuple[str, str]]:
    """By the name that people are shown, each channel's team and its own name."""
    return {
        f"{channel} ({team})" if team else channel: (team, channel)
        for team in teams_within_reach()
        for channel in outbox.channels(team)
    }


def latest() -> dict[str, Delivery | None]:
    """By channel, the latest try that says something about it. Mail is listed if it has carried
    a report, even where it carries no alerts."""
    tries = {name: _latest_of(*channel) for name, channel in within_reach().items()}
    if outbox.MAIL not in tries and (report := _latest_of("", outbox.MAIL)):
        tries[outbox.MAIL] = report
    return tries


def failing() -> list[Delivery]:
    """The latest try of each channel, where it failed and nobody has dismissed that."""
    return [delivery for delivery in latest().values() if delivery and delivery.is_failing]


@transaction.atomic
def dismiss(delivery_id: int, *, actor: Actor) -> None:
    """Take a failure off the overview. It returns if another try fails."""
    actor.require("settle letters")
    if not Delivery.objects.filter(pk=delivery_id).exists():
        raise NotFound(f"There is no failure {delivery_id}.")
    if Delivery.objects.filter(pk=delivery_id, dismissed=False).update(dismissed=True):
        audit.record(actor, "alert.dismiss", target="alerts")


def _latest_of(team: str, channel: str) -> Delivery | None:
    """A report whose own recipients were all refused says nothing about the channel."""
    tried = Delivery.objects.filter(team=team, channel=channel).exclude(tried_at=None)
    tried = tried.exclude(kind=Delivery.Kind.REPORT, sent_at=None, refused__isnull=False)
    return tried.order_by("tried_at").last()

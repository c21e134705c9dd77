"""Turns incidents into alerts: one at the start, a few updates, and a word when it is over."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from dashboard.models import Alert, Delivery
from dashboard.notices import outbox
from dashboard.notices.incidents import Incident, current_incidents
from deadletters import audit
from deadletters.models import Cause
from evidence.access import Actor
from evidence.config import config
from evidence.errors import Conflict

# The least time before each update; the last one holds from then on.
PAUSES = [timedelta(minutes=minutes) for minutes in (5, 15, 60, 240)]
_WATCH_LOCK = 0x4E495841  # "NIXA"


@transaction.atomic
def watch() -> None:
    """Bring the alerts into line with the current incidents, and queue the messages now due."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [_WATCH_LOCK])
        (locked,) = cursor.fetchone()
    if not locked:  # another scheduler is at it
        return
    open_alerts = {alert.key: alert for alert in Alert.objects.filter(closed_at=None)}
    for incident in current_incidents(set(open_alerts)):
        alert = open_alerts.pop(incident.key, None) or Alert(key=incident.key)
        _follow(alert, incident)
    for alert in open_alerts.values():  # those whose incident is over
        _close(alert)


@transaction.atomic
def send_test(*, actor: Actor) -> None:
    """Queue a test message for every channel."""
    actor.require("settle letters")
    if not outbox.channels():
        raise Conflict("No channel is set up. Add an [alerts] table to nixie.toml.")
    _tell(
        Delivery.Kind.TEST,
        title="A test",
        text=f"{actor.name} sent this. Nothing is wrong.",
        path="/alerts/",
    )
    audit.record(actor, "alert.test", target="alerts")


def _follow(alert: Alert, incident: Incident) -> None:
    """Store the incident's latest state, and tell of it if that is due."""
    now = timezone.now()
    due = _message_is_due(alert, incident, now)
    if not due and alert.text == incident.text:
        return
    alert.title = incident.title
    alert.text = incident.text
    alert.path = incident.path
    if due:
        alert.told += 1
        alert.told_at = now
        alert.told_of = incident.newest
    alert.save()
    Cause.objects.filter(pk__in=incident.causes, alerted=False).update(alerted=True)
    if due:
        kind = Delivery.Kind.ALERT if alert.told == 1 else Delivery.Kind.UPDATE
        _tell(kind, title=alert.title, text=alert.text, path=alert.path, alert=alert)


def _message_is_due(alert: Alert, incident: Incident, now: datetime) -> bool:
    if alert.told_at is None:
        return (now - alert.opened_at).total_seconds() >= incident.patience
    has_news = incident.newest > alert.told_of
    pause = PAUSES[min(alert.told, len(PAUSES)) - 1]
    return has_news and now - alert.told_at >= pause


def _close(alert: Alert) -> None:
    """Say that it is over. An alert that nobody was told of leaves no trace."""
    if not alert.told:
        alert.delete()
        return
    alert.closed_at = timezone.now()
    alert.save()
    _tell(Delivery.Kind.OVER, title=alert.title, text="This is over.", path=alert.path, alert=alert)


def _tell(
    kind: Delivery.Kind, *, title: str, text: str, path: str, alert: Alert | None = None
) -> None:
    """Queue one message for each channel."""
    Delivery.objects.bulk_create(
        Delivery(
            kind=kind,
            alert=alert,
            channel=channel,
            recipients=config().alerts.mail_to if channel == outbox.MAIL else [],
            title=title,
            text=f"{text.strip()}\n{settings.LINK_URL}{path}",
        )
        for channel in outbox.channels()
    )

"""Turns troubles into alerts: one at the start, a few updates, and a word when it is over."""

from datetime import timedelta

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from dashboard.models import Alert, Delivery
from dashboard.notices import outbox
from dashboard.notices.incidents import Trouble, troubles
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
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [_WATCH_LOCK])
        if not cursor.fetchone()[0]:  # another scheduler is at it
            return
    unended = {alert.key: alert for alert in Alert.objects.filter(closed_at=None)}
    for trouble in troubles(set(unended)):
        _follow(unended.pop(trouble.key, Alert(key=trouble.key)), trouble)
    for alert in unended.values():
        if alert.told:
            alert.closed_at = timezone.now()
            alert.save()
            _tell(Delivery.Kind.OVER, alert.title, "This is over.", alert.path, alert)
        else:
            alert.delete()


@transaction.atomic
def send_test(*, actor: Actor) -> None:
    actor.require("settle letters")
    if not outbox.channels():
        raise Conflict("No channel is set up. Add an [alerts] table to nixie.toml.")
    _tell(Delivery.Kind.TEST, "A test", f"{actor.name} sent this. Nothing is wrong.", "/alerts/")
    audit.record(actor, "alert.test", target="alerts")


def _follow(alert: Alert, trouble: Trouble) -> None:
    now = timezone.now()
    if alert.told_at:
        pause = PAUSES[min(alert.told, len(PAUSES)) - 1]
        due = trouble.newest > alert.told_of and now - alert.told_at >= pause
    else:
        due = (now - alert.opened_at).total_seconds() >= trouble.patience
    if not due and alert.text == trouble.text:
        return
    alert.title, alert.text, alert.path = trouble.title, trouble.text, trouble.path
    if due:
        alert.told, alert.told_at, alert.told_of = alert.told + 1, now, trouble.newest
    alert.save()
    Cause.objects.filter(pk__in=trouble.causes, alerted=False).update(alerted=True)
    if due:
        kind = Delivery.Kind.ALERT if alert.told == 1 else Delivery.Kind.UPDATE
        _tell(kind, alert.title, alert.text, alert.path, alert)


def _tell(
    kind: Delivery.Kind, title: str, text: str, path: str, alert: Alert | None = None
) -> None:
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

"""Turns incidents into alerts: one at the start, a few updates, and a word when it is over."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Count
from django.utils import timezone

from dashboard.models import Alert, Delivery
from dashboard.notices import channels, outbox
from dashboard.notices.incidents import Incident, current_incidents
from deadletters import audit
from evidence import teams
from evidence.access import Actor
from evidence.config import config
from evidence.errors import Conflict
from evidence.locks import Lock
from evidence.prefix import without_prefix

# The least time before each update; the last one holds from then on.
PAUSES = [timedelta(minutes=minutes) for minutes in (5, 15, 60, 240)]
LAPSES_AFTER = timedelta(hours=1)
# An incident that has begun so often in an hour must last a while before it is told of again.
FLAPS = 3
FLAPPING_PATIENCE = timedelta(minutes=5)


@transaction.atomic
def watch() -> None:
    """Bring the alerts into line with the current incidents, and queue the messages now due."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [Lock.ALERTS.value])
        (locked,) = cursor.fetchone()
    if not locked:  # another scheduler is at it
        return
    _watch("")
    for team in config().teams:
        with teams.reaching([team]):
            _watch(team)
    of_former_teams = Alert.objects.filter(closed_at=None).exclude(team__in=["", *config().teams])
    of_former_teams.update(closed_at=timezone.now())


def _watch(team: str) -> None:
    """A team has alerts of its own, which count only its work."""
    open_alerts = {alert.key: alert for alert in Alert.objects.filter(closed_at=None, team=team)}
    for incident in current_incidents(set(open_alerts)):
        alert = open_alerts.pop(incident.key, None) or Alert(key=incident.key, team=team)
        _follow(alert, incident)
    for alert in open_alerts.values():  # those whose incident is over
        _close(alert, "This is over.")


@transaction.atomic
def send_test(*, actor: Actor) -> None:
    """Queue a test message for every channel within reach."""
    actor.require("settle letters")
    if not channels.within_reach():
        raise Conflict("No channel is set up. Name one in nixie.toml, under [alerts] or a team.")
    text = f"{actor.name} sent this. Nothing is wrong."
    for team in channels.teams_within_reach():
        _tell(Delivery.Kind.TEST, title="A test", text=text, path="/alerts/", team=team)
    audit.record(actor, "alert.test", target="alerts")


def _follow(alert: Alert, incident: Incident) -> None:
    """Store the incident's latest state, and tell of it if that is due."""
    now = timezone.now()
    stored = vars(alert).copy()
    alert.title = incident.title
    alert.text = incident.text
    alert.path = without_prefix(incident.path)
    alert.runbooks = incident.runbooks or None
    _note_quiet(alert, incident, now)
    if incident.lapses and alert.quiet_since and now - alert.quiet_since >= LAPSES_AFTER:
        _close(alert, f"Nothing has happened for an hour. {incident.text}")
        return
    kind = _message_due(alert, incident, now)
    if kind:
        alert.told += 1
        alert.told_at = now
        alert.told_of = incident.newest
    if vars(alert) != stored:
        alert.save()
    if kind:
        _tell(kind, title=alert.title, text=_with_runbooks(alert), path=alert.path, alert=alert)


def _with_runbooks(alert: Alert) -> str:
    lines = [f"Runbook for {what}: {url}" for what, url in (alert.runbooks or {}).items()]
    return "\n".join([alert.text.strip(), *lines])


def _note_quiet(alert: Alert, incident: Incident, now: datetime) -> None:
    """Trouble that follows a quiet spell is a new beginning, and is told of as one."""
    if incident.quiet:
        alert.quiet_since = alert.quiet_since or now
    elif alert.quiet_since:
        alert.quiet_since = None
        alert.began_again_at = now


def _message_due(alert: Alert, incident: Incident, now: datetime) -> Delivery.Kind | None:
    began_at = alert.began_again_at or alert.opened_at
    if alert.told_at is None or (alert.told_at < began_at and not incident.quiet):
        if now - began_at >= _patience(incident, alert.team, now):
            return Delivery.Kind.ALERT
        return None
    has_news = incident.newest > alert.told_of
    pause = PAUSES[min(alert.told, len(PAUSES)) - 1]
    if has_news and now - alert.told_at >= pause:
        return Delivery.Kind.UPDATE
    return None


def _patience(incident: Incident, team: str, now: datetime) -> timedelta:
    patience = timedelta(seconds=incident.patience)
    beginnings = Delivery.objects.filter(
        kind=Delivery.Kind.ALERT, alert__key=incident.key, created_at__gt=now - timedelta(hours=1)
    )
    by_channel = beginnings.filter(team=team).values("channel").annotate(count=Count("pk"))
    if by_channel.filter(count__gte=FLAPS).exists():
        return max(patience, FLAPPING_PATIENCE)
    return patience


def _close(alert: Alert, last_words: str) -> None:
    """An alert that nobody was told of leaves no trace."""
    if not alert.told:
        alert.delete()
        return
    alert.closed_at = timezone.now()
    alert.save()
    _tell(Delivery.Kind.OVER, title=alert.title, text=last_words, path=alert.path, alert=alert)


def _tell(
    kind: Delivery.Kind,
    *,
    title: str,
    text: str,
    path: str,
    alert: Alert | None = None,
    team: str = "",
) -> None:
    """Queue one message for each channel of the alert's team, or else of `team`."""
    if alert:
        team = alert.team
    Delivery.objects.bulk_create(
        Delivery(
            kind=kind,
            alert=alert,
            channel=channel,
            team=team,
            recipients=outbox.table_of(team).mail_to if channel == outbox.MAIL else [],
            title=title,
            text=f"{text.strip()}\n{settings.LINK_URL}{path}",
        )
        for channel in outbox.channels(team)
    )

"""Alerts and reports quote a cause's words, and lose them when the cause does."""

from dashboard.models import Alert, Delivery, Report
from dashboard.notices.incidents.base import Kind
from deadletters.models import Cause
from evidence.values import DROPPED, ERASED


def follow_causes() -> None:
    """Give the quotes the mark that retention or an erasure has left in their cause."""
    for mark in (DROPPED, ERASED):
        causes = list(Cause.objects.filter(pattern=mark).only("pk"))
        if causes:
            _in_alerts({Kind.CAUSE.key(cause.pk) for cause in causes}, mark)
            _in_reports({str(cause.pk) for cause in causes}, mark)


def _in_alerts(keys: set[str], mark: str) -> None:
    alerts = Alert.objects.filter(key__in=keys)
    alerts.exclude(text=mark).update(text=mark)
    quoting = Delivery.objects.filter(alert__in=alerts).exclude(kind=Delivery.Kind.OVER)
    quoting.exclude(text=mark).update(text=mark)


def _in_reports(cause_ids: set[str], mark: str) -> None:
    for report in Report.objects.only("facts").iterator(chunk_size=100):
        listed = [cause for causes in report.facts.get("causes", {}).values() for cause in causes]
        quoting = [
            cause for cause in listed if _id_of(cause) in cause_ids and cause["about"] != mark
        ]
        for cause in quoting:
            cause["about"] = mark
        if quoting:
            report.save(update_fields=["facts"])


def _id_of(listed: dict[str, str]) -> str:
    """The end of its path, whatever address Nixie had when the report was made."""
    return listed["path"].rstrip("/").rpartition("/")[2]

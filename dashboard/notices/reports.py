"""A shift handover: what a period brought, who settled what, and what is still open."""

from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db.models import Count, Q, QuerySet
from django.template.loader import render_to_string
from django.utils import timezone

from dashboard.measures.definitions import MEASURES
from dashboard.measures.series import Span, overall
from dashboard.models import Report, Schedule
from deadletters import audit, exports
from deadletters.models import OPEN, AuditEntry, Cause, Letter, LetterStatus
from evidence.masking import mask

LISTED = 10
MOST_CSV_ROWS = 20_000
ACTS = {
    "letter.replay": "replayed",
    "letter.resolve": "gave a verdict on",
    "letter.evidence": "cleared the doubt of",
    "letter.compensate": "compensated",
    "letter.discard": "discarded",
    "letter.restore": "restored",
}


def make(schedule: Schedule, since: datetime, until: datetime) -> Report:
    """An unsaved report."""
    copied = {name: vars(schedule)[name] for name in ("name", "zone", "workflow", "provider")}
    report = Report(**copied, since=since, until=until)
    report.facts = mask(_facts(report))
    return report


def last_day(zone: str = "UTC") -> Report:
    now = timezone.now()
    return make(Schedule(name="The last day", zone=zone), now - timedelta(days=1), now)


def span_of(report: Report, points: int = 48, periods_back: int = 0) -> Span:
    shift = periods_back * (report.until - report.since)
    filters = {"workflow": report.workflow, "provider": report.provider}
    return Span.between(report.since - shift, report.until - shift, points=points, **filters)


def letters_of(report: Report) -> QuerySet[Letter]:
    """Those that came in or were settled in the period."""
    return _letters(report).filter(_during(report, "arrived_at") | _during(report, "settled_at"))


def as_text(report: Report) -> str:
    return _rendered(report, "reports/mail.txt")


def as_mail(report: Report) -> tuple[str, str, dict[str, str]]:
    """Text, HTML and the CSV by its name."""
    newest = letters_of(report).order_by("-pk").values("pk")[:MOST_CSV_ROWS]
    table = "".join(exports.letters(Letter.objects.filter(pk__in=newest), "csv"))
    name = f"nixie-letters-{report.until.astimezone(ZoneInfo(report.zone)):%Y-%m-%d}.csv"
    return as_text(report), _rendered(report, "reports/mail.html"), {name: table}


def _rendered(report: Report, template: str) -> str:
    with timezone.override(ZoneInfo(report.zone)):
        return render_to_string(template, {"report": report, "site": settings.LINK_URL})


def _facts(report: Report) -> dict[str, Any]:
    letters = _letters(report)
    came = letters.filter(_during(report, "arrived_at"))
    settled = letters.filter(_during(report, "settled_at")).values_list("status")
    by_status = {LetterStatus(s).label.lower(): n for s, n in settled.annotate(Count("pk"))}
    still_open = letters.filter(status__in=OPEN)
    in_doubt = still_open.filter(doubt=True)
    acts = AuditEntry.objects.filter(
        _during(report, "at"), action__in=ACTS, run_id__in=letters.values("run__run_id")
    )
    by_whom = acts.values_list("actor", "action").annotate(size=Count("pk")).order_by("-size")
    now, before = span_of(report, 1), span_of(report, 1, periods_back=1)
    entries, head = audit.head()
    return {
        "came_in": came.count(),
        "settled": sum(by_status.values()),
        "settled_as": by_status,
        "open": still_open.count(),
        "in_doubt": in_doubt.count(),
        "acts": [{"who": who, "did": ACTS[did], "count": n} for who, did, n in by_whom[:50]],
        "causes": {
            "Top causes": _causes(came),
            "New causes": _causes(came.filter(_during(report, "cause__created_at"))),
        },
        "letters": {"Open doubt": _oldest(in_doubt), "The oldest letters": _oldest(still_open)},
        "measures": [
            {"title": m.title, "unit": m.unit, "now": overall(m, now), "before": overall(m, before)}
            for m in MEASURES.values()
        ],
        "audit": {"entries": entries, "head": head},
    }


def _letters(report: Report) -> QuerySet[Letter]:
    filters = {name: vars(report)[name] for name in ("workflow", "provider") if vars(report)[name]}
    return Letter.objects.filter(cause__in=Cause.objects.filter(test=False, **filters))


def _during(report: Report, field: str) -> Q:
    return Q(**{f"{field}__gte": report.since, f"{field}__lt": report.until})


def _causes(letters: QuerySet[Letter]) -> list[dict[str, Any]]:
    sizes = dict(letters.values_list("cause").annotate(n=Count("pk")).order_by("-n")[:LISTED])
    causes = Cause.objects.in_bulk(sizes)
    return [
        {
            "count": size,
            "name": causes[pk].title,
            "about": causes[pk].pattern,
            "path": causes[pk].get_absolute_url(),
        }
        for pk, size in sizes.items()
    ]


def _oldest(letters: QuerySet[Letter]) -> list[dict[str, Any]]:
    now = timezone.now()
    return [
        {
            "waited": (now - letter.created_at).total_seconds(),
            "name": str(letter.run),
            "about": letter.cause.title,
            "path": letter.get_absolute_url(),
        }
        for letter in letters.select_related("run", "cause").order_by("created_at")[:LISTED]
    ]

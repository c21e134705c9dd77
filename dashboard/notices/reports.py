"""A shift handover: what a period brought, who settled what, and what is still open.

A report's facts hold codes. `dashboard.notices.wording` has the words for them."""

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
from deadletters.models import OPEN, AuditEntry, Cause, Letter
from evidence.masking import mask

LISTED = 10
MOST_CSV_ROWS = 20_000
MOST_ACTS = 50
# The actions of the audit log that count as settling.
ACTIONS = [
    "letter.replay",
    "letter.resolve",
    "letter.evidence",
    "letter.compensate",
    "letter.discard",
    "letter.restore",
]


def make(schedule: Schedule, *, since: datetime, until: datetime) -> Report:
    """An unsaved report, with the schedule's name, zone and filter."""
    report = Report(
        name=schedule.name,
        zone=schedule.zone,
        workflow=schedule.workflow,
        provider=schedule.provider,
        since=since,
        until=until,
    )
    report.facts = mask(_facts(report))
    return report


def last_day(zone: str = "UTC") -> Report:
    """An unsaved report on the last 24 hours."""
    now = timezone.now()
    return make(Schedule(name="The last day", zone=zone), since=now - timedelta(days=1), until=now)


def span_of(report: Report, *, points: int = 48, periods_back: int = 0) -> Span:
    """The report's period, or an earlier one of the same length, for reading measures."""
    shift = periods_back * (report.until - report.since)
    return Span.between(
        report.since - shift,
        report.until - shift,
        points=points,
        workflow=report.workflow,
        provider=report.provider,
    )


def letters_of(report: Report) -> QuerySet[Letter]:
    """The letters that came in or were settled in the period."""
    return _letters(report).filter(_during(report, "arrived_at") | _during(report, "settled_at"))


def as_text(report: Report) -> str:
    """The report in plain text, with times in its own zone."""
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
    came_in = letters.filter(_during(report, "arrived_at"))
    of_new_causes = came_in.filter(_during(report, "cause__created_at"))
    settled = letters.filter(_during(report, "settled_at"))
    settled_as = dict(settled.values_list("status").annotate(Count("pk")))
    still_open = letters.filter(status__in=OPEN)
    in_doubt = still_open.filter(doubt=True)
    entries, head = audit.head()
    return {
        "came_in": came_in.count(),
        "settled": sum(settled_as.values()),
        "settled_as": settled_as,
        "open": still_open.count(),
        "in_doubt": in_doubt.count(),
        "acts": _acts(report),
        "causes": {"top": _causes(came_in), "new": _causes(of_new_causes)},
        "letters": {"in_doubt": _oldest(in_doubt), "oldest": _oldest(still_open)},
        "measures": _measures(report),
        "audit": {"entries": entries, "head": head},
    }


def _acts(report: Report) -> list[dict[str, Any]]:
    """Who did what how often, the most frequent first."""
    run_ids = _letters(report).values("run__run_id")
    entries = AuditEntry.objects.filter(
        _during(report, "at"), action__in=ACTIONS, run_id__in=run_ids
    )
    counts = entries.values_list("actor", "action").annotate(size=Count("pk")).order_by("-size")
    return [
        {"who": actor, "did": action, "count": size} for actor, action, size in counts[:MOST_ACTS]
    ]


def _measures(report: Report) -> list[dict[str, Any]]:
    this_period = span_of(report, points=1)
    period_before = span_of(report, points=1, periods_back=1)
    return [
        {
            "title": measure.title,
            "unit": measure.unit,
            "now": overall(measure, this_period),
            "before": overall(measure, period_before),
        }
        for measure in MEASURES.values()
    ]


def _letters(report: Report) -> QuerySet[Letter]:
    """All that pass the report's filter, whatever their time."""
    causes = Cause.objects.filter(test=False)
    if report.workflow:
        causes = causes.filter(workflow=report.workflow)
    if report.provider:
        causes = causes.filter(provider=report.provider)
    return Letter.objects.filter(cause__in=causes)


def _during(report: Report, field: str) -> Q:
    return Q(**{f"{field}__gte": report.since, f"{field}__lt": report.until})


def _causes(letters: QuerySet[Letter]) -> list[dict[str, Any]]:
    largest_first = letters.values_list("cause").annotate(size=Count("pk")).order_by("-size")
    sizes = dict(largest_first[:LISTED])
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
            "name": letter.run.name,
            "about": letter.cause.title,
            "path": letter.get_absolute_url(),
        }
        for letter in letters.select_related("run", "cause").order_by("created_at")[:LISTED]
    ]

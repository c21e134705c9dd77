"""A shift handover: what a period brought, who settled what, and what is still open.

A report's facts hold codes. `dashboard.notices.wording` has the words for them."""

from collections import Counter
from copy import copy
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.db.models import (
    Avg,
    Case,
    Count,
    Exists,
    F,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Value,
    When,
)
from django.db.models.functions import Coalesce
from django.template.loader import render_to_string
from django.utils import timezone

from dashboard.costs import reporting
from dashboard.measures import settling
from dashboard.measures.definitions import MEASURES, Kind, letters_in, letters_out, settle_time
from dashboard.measures.series import Span, overall
from dashboard.models import Report, Schedule
from deadletters import audit, exports, tallies
from deadletters.models import OPEN, Cause, Letter, LetterStatus
from evidence import teams
from evidence.masking import mask
from evidence.models import Approval, Step
from evidence.prefix import without_prefix

LISTED = 10
MOST_CSV_ROWS = 20_000
# By a settled letter's status, the actions of the audit log that can have led to it.
SETTLED_BY = {
    LetterStatus.REPLAYED: ["letter.replay"],
    LetterStatus.RESOLVED: ["letter.resolve", "letter.match", "letter.evidence"],
    LetterStatus.COMPENSATED: ["letter.compensate"],
    LetterStatus.DISCARDED: ["letter.discard"],
}


def make(schedule: Schedule, *, since: datetime, until: datetime) -> Report:
    """An unsaved report, with the schedule's name, zone and filter."""
    report = Report(
        name=schedule.name,
        teams=schedule.teams,
        zone=schedule.zone,
        workflow=schedule.workflow,
        provider=schedule.provider,
        since=since,
        until=until,
    )
    with teams.on_behalf_of(report.teams):
        report.teams = teams.names() or report.teams  # without any that has left nixie.toml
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
    with teams.on_behalf_of(report.teams):
        table = "".join(exports.letters(Letter.objects.filter(pk__in=newest), "csv"))
    name = f"nixie-letters-{report.until.astimezone(ZoneInfo(report.zone)):%Y-%m-%d}.csv"
    return as_text(report), _rendered(report, "reports/mail.html"), {name: table}


def _rendered(report: Report, template: str) -> str:
    with timezone.override(ZoneInfo(report.zone)):
        return render_to_string(template, {"report": report, "site": settings.LINK_URL})


def _facts(report: Report) -> dict[str, Any]:
    letters = _letters(report)
    came_in = _came_in(report)
    new_causes = Cause.objects.filter(_during(report, "created_at")).values_list("pk", flat=True)
    of_new_causes = Counter({pk: came_in[pk] for pk in new_causes if pk in came_in})
    left_review = letters.filter(_during(report, "settled_at"))
    acts = _acts(_settled(report))
    settled_as: Counter[str] = Counter()
    for act in acts:
        settled_as[act["did"]] += act["count"]
    still_open = letters.filter(status__in=OPEN)
    in_doubt = still_open.filter(doubt=True)
    entries, head = audit.head()
    facts = {
        "came_in": came_in.total(),
        "settled": settled_as.total(),
        "settled_as": dict(settled_as),
        "failed_again": left_review.filter(settling.FAILED_AGAIN).count(),
        "under_way": left_review.filter(settling.UNDER_WAY).count(),
        "open": _open(report),
        "in_doubt": in_doubt.count(),
        "approvals": _approvals(report).count(),
        "acts": acts,
        "causes": {"top": _largest(came_in), "new": _largest(of_new_causes)},
        "letters": {"in_doubt": _oldest(in_doubt), "oldest": _oldest(still_open)},
        "costs": reporting.facts(
            span_of(report, points=1), before=span_of(report, points=1, periods_back=1)
        ),
        "audit": {"entries": entries, "head": head},
    }
    return facts | {"measures": _letter_measures(report, facts) + _other_measures(report)}


def _acts(settled: QuerySet[Letter]) -> list[dict[str, Any]]:
    """Who settled how many of these letters in which way, the most frequent first."""
    actors = []
    for status, actions in SETTLED_BY.items():
        entries = audit.about_the_letter().filter(action__in=actions).order_by("-pk")
        actors.append(When(status=status, then=Subquery(entries.values("actor")[:1])))
    # A letter that was settled before it was imported has no such entry.
    who = Coalesce(Case(*actors), Value("(elsewhere)"))
    counts = settled.values_list("status", who).annotate(Count("pk")).order_by("status", who)
    acts = [{"who": actor, "did": status, "count": size} for status, actor, size in counts]
    return sorted(acts, key=itemgetter("count"), reverse=True)


def _letter_measures(report: Report, facts: dict[str, Any]) -> list[dict[str, Any]]:
    """Counted from the letters, as the totals are: rollups round a period's ends, and cannot know
    how a replay will end."""
    earlier = copy(report)
    earlier.since = report.since - (report.until - report.since)
    earlier.until = report.since
    _, mean_time = _settled_and_mean_time(report)
    settled_before, mean_time_before = _settled_and_mean_time(earlier)
    return [
        _measure_row("Letters in", facts["came_in"], _came_in(earlier).total()),
        _measure_row("Letters settled", facts["settled"], settled_before),
        _measure_row("Time to settle a letter", mean_time, mean_time_before, " s"),
    ]


def _other_measures(report: Report) -> list[dict[str, Any]]:
    now = overall(span_of(report, points=1))
    before = overall(span_of(report, points=1, periods_back=1))
    rows = []
    for measure in MEASURES.values():
        if measure in (letters_in, letters_out, settle_time):
            continue
        title = measure.title
        if measure.kind == Kind.LEVEL:
            title += ", mean"
        rows.append(_measure_row(title, now[measure.name], before[measure.name], measure.unit))
    return rows


def _measure_row(
    title: str, now: float | None, before: float | None, unit: str = ""
) -> dict[str, Any]:
    return {"title": title, "unit": unit, "now": now, "before": before}


def _came_in(report: Report) -> Counter[int]:
    """How many letters each cause brought in the period."""
    letters = _letters(report).filter(_during(report, "arrived_at"))
    return Counter(dict(letters.values_list("cause").annotate(size=Count("*"))))


def _open(report: Report) -> int:
    compensating = _letters(report).filter(status=LetterStatus.COMPENSATING)
    return tallies.of_causes(_causes(report)).letters + compensating.count()


def _settled(report: Report) -> QuerySet[Letter]:
    return _letters(report).filter(_during(report, "settled_at"), settling.SETTLED)


def _settled_and_mean_time(report: Report) -> tuple[int, float | None]:
    waited = F("settled_at") - F("arrived_at")
    found = _settled(report).aggregate(size=Count("pk"), mean=Avg(waited))
    if not found["size"]:
        return 0, None
    return found["size"], found["mean"].total_seconds()


def _letters(report: Report) -> QuerySet[Letter]:
    """All that pass the report's filter, whatever their time."""
    return Letter.objects.filter(cause__in=_causes(report))


def _causes(report: Report) -> QuerySet[Cause]:
    causes = Cause.objects.filter(test=False)
    if report.workflow:
        causes = causes.filter(workflow=report.workflow)
    if report.provider:
        causes = causes.filter(provider=report.provider)
    return causes


def _approvals(report: Report) -> QuerySet[Approval]:
    """The calls that pass the report's filter, and wait for a yes now."""
    of_a_test = Exists(Step.objects.filter(pk=OuterRef("step"), run__test=True))  # these are few
    approvals = Approval.objects.answerable().filter(~of_a_test)
    if report.workflow:
        approvals = approvals.filter(step__run__workflow=report.workflow)
    if report.provider:
        approvals = approvals.filter(step__provider=report.provider)
    return approvals


def _during(report: Report, field: str) -> Q:
    return Q(**{f"{field}__gte": report.since, f"{field}__lt": report.until})


def _largest(letters_by_cause: Counter[int]) -> list[dict[str, Any]]:
    """Of two that are equally large, the newer comes first."""
    ranked = sorted(letters_by_cause, key=lambda pk: (letters_by_cause[pk], pk), reverse=True)
    sizes = {pk: letters_by_cause[pk] for pk in ranked[:LISTED]}
    causes = Cause.objects.in_bulk(sizes)
    return [
        {
            "count": size,
            "name": causes[pk].title,
            "about": causes[pk].pattern,
            "path": without_prefix(causes[pk].get_absolute_url()),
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
            "path": without_prefix(letter.get_absolute_url()),
        }
        for letter in letters.select_related("run", "cause").order_by("created_at")[:LISTED]
    ]

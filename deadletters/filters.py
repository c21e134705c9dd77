"""The filters that lists, exports, batches and the API share. A bad one is an error, never
"everything"."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

import django_filters as filters
from django import forms
from django.db.models import Case, Exists, Func, OuterRef, Prefetch, Q, QuerySet, Subquery, When
from django.db.models.expressions import RawSQL
from django.db.models.lookups import IsNull
from django.utils import timezone

from deadletters import tallies
from deadletters.causes import OF_AN_OUTAGE
from deadletters.models import OPEN, AuditEntry, Cause, Letter, LetterStatus, Stage
from deadletters.search import run_id_stem, run_named, runs_about
from evidence import teams
from evidence.context import metadata
from evidence.errors import Invalid
from evidence.models import WAITING, Run, RunStatus, Step, StopReason
from evidence.values import is_id, storable_text

YES_NO = [("yes", "Yes"), ("no", "No")]
MAX_FILTER = 512
MOST_FETCHED = 10_000  # ids, for a search by a part of a text
METADATA_PREFIX = "metadata."  # and a name make a filter
# The dead runs include those that a person cancelled or declined.
RUN_LABELS = dict(RunStatus.choices) | {RunStatus.DEAD.value: "Stopped"}
RUN_STATUSES = list(RUN_LABELS.items())
RUN_STATUSES.insert(1, (WAITING, "Waiting"))


class IdFilter(filters.Filter):
    """Matches a row's id."""

    field_class = forms.IntegerField


class DayFilter(filters.DateFilter):
    """Whole days in the viewer's time zone: `gte` from the start of one, `lt` to its end."""

    def filter(self, rows: QuerySet, day: date | None) -> QuerySet:
        """A year too far off to convert between zones matches nothing."""
        if day is None:
            return rows
        if not 1970 < day.year < 9000:
            return rows.none()
        if self.lookup_expr == "lt":
            day += timedelta(days=1)
        midnight = timezone.make_aware(datetime.combine(day, time()))
        return super().filter(rows, midnight)


class MetadataFilter(filters.CharFilter):
    """Matches one whole entry of a run's metadata, given as `name=value`."""

    def filter(self, rows: QuerySet, text: str | None) -> QuerySet:
        """Invalid if the text is no such entry."""
        if not text:
            return rows
        name, _, value = text.partition("=")
        if not value.strip():
            raise Invalid("metadata", "give a name and a value, such as tenant=acme")
        return self.having(rows, name.strip(), value)

    def having(self, rows: QuerySet, name: str, value: str) -> QuerySet:
        """The rows whose run has this value under this name."""
        if not metadata.is_name(name):
            raise Invalid("metadata", metadata.NAME_RULE)
        return rows.filter(_has_entry(self.field_name, name, value.strip()))


def _has_entry(column: str, name: str, value: str) -> Q:
    """The index leaves out runs without metadata, so PostgreSQL uses it only if told the same."""
    return Q(**{f"{column}__contains": [metadata.pair(name, value)]}) & ~Q(**{column: []})


def _runs_known_as(text: str) -> set[int]:
    """The ids are fetched first: under an OR, PostgreSQL uses no index for a subquery."""
    return runs_about(text).union(_runs_traced_as(text))


def _runs_traced_as(trace_id: str) -> QuerySet:
    first = _has_entry("metadata_pairs", metadata.TRACE_ID, trace_id)
    later = _has_entry("metadata_pairs", metadata.RESUMED_TRACE_ID, trace_id)
    return Run.objects.filter(first | later).values_list("pk", flat=True)


class StrictFilterSet(filters.FilterSet):
    """Filters that refuse an unknown name, or a bad or blank value, which django-filter ignores."""

    @classmethod
    def select(cls, given: Mapping[str, Any]) -> QuerySet:
        """The rows that match, or `Invalid` with the name of the first bad filter."""
        for name, value in given.items():
            is_entry = name.startswith(METADATA_PREFIX) and "metadata" in cls.base_filters
            if name not in cls.base_filters and not is_entry:
                known = ", ".join(cls.base_filters)
                raise Invalid(storable_text(name, 60), f"is no filter; use {known}")
            if not str(value).strip():
                raise Invalid(name, "is blank; give it a value, or leave it out")
            if len(str(value)) > MAX_FILTER:
                raise Invalid(name, f"is longer than {MAX_FILTER} characters")
        chosen = cls({name: storable_text(str(value)) for name, value in given.items()})
        if chosen.errors:
            name, errors = next(iter(chosen.errors.items()))
            raise Invalid(name, errors[0])
        rows = chosen.qs
        for name, value in chosen.data.items():
            if name.startswith(METADATA_PREFIX):
                entry = name.removeprefix(METADATA_PREFIX)
                rows = chosen.filters["metadata"].having(rows, entry, value)
        return rows


def _open_with_a_part(text: str, *, besides_causes: list[int]) -> Q:
    """The open letters that have this in their error, or in their run's ids or subject.

    Those of `besides_causes` may be left out. They may be most of an outage's letters.
    """
    # If it saw a short text, PostgreSQL would expect so many matches that it used no index.
    part = RawSQL("SELECT %s::text", [text])
    named = Run.objects.filter(
        Q(run_id__icontains=part) | Q(task_id__icontains=part) | Q(subject__icontains=part)
    )
    # For an EXISTS, PostgreSQL may read all runs first.
    in_names = IsNull(Subquery(named.filter(pk=OuterRef("run")).values("pk")), False)
    in_error = Q(error_message__icontains=part)
    letters = Letter.objects.values_list("run", flat=True)
    other_causes = tallies.causes().difference(besides_causes)
    ways = [
        named.filter(status=RunStatus.DEAD).values_list("pk", flat=True),  # so its letter is open
        letters.filter(in_error, status=LetterStatus.PENDING_REVIEW, cause__among=other_causes),
        letters.filter(in_error | in_names, status=LetterStatus.COMPENSATING),
    ]
    runs: list[int] = []
    for way in ways:
        runs += way[: MOST_FETCHED + 1]
        if len(runs) > MOST_FETCHED:  # so many match that a page of them is soon found
            return _mostly(Q(status__in=OPEN) & (in_error | Q(in_names)))
    return Q(run__among=runs, status__in=OPEN)


def _mostly(condition: Q) -> Q:
    """The same, in a form that PostgreSQL expects of nearly all rows. So it reads the newest
    until it has enough, and does not first try all those of a team."""
    return Q(IsNull(Case(When(condition, then=True)), False))


class LetterFilter(StrictFilterSet):
    """The filters on letters."""

    status = filters.ChoiceFilter(choices=LetterStatus.choices)
    q = filters.CharFilter(method="search")
    reason = filters.ChoiceFilter(choices=StopReason.choices)
    stage = filters.ChoiceFilter(choices=Stage.choices)
    cause = IdFilter()
    run_id = filters.CharFilter(method="named")
    source = filters.CharFilter("cause__source")
    workflow = filters.CharFilter("cause__workflow")
    tool = filters.CharFilter("cause__tool")
    provider = filters.CharFilter("cause__provider")
    metadata = MetadataFilter("run__metadata_pairs")
    doubt = filters.ChoiceFilter(choices=YES_NO, method="having")
    effects = filters.ChoiceFilter(choices=YES_NO, method="having")
    outage = filters.ChoiceFilter(choices=YES_NO, method="having")
    test = filters.ChoiceFilter(choices=YES_NO, method="having")
    since = DayFilter("created_at", lookup_expr="gte")
    until = DayFilter("created_at", lookup_expr="lt")

    finds_parts = True

    class Meta:
        model = Letter
        fields: list[str] = []

    def named(self, letters: QuerySet, _: str, text: str) -> QuerySet:
        """The letters of the run with this run id or task id."""
        runs = Run.objects.filter(run_named(text)).values("pk")
        return letters.filter(run__in=teams.over_all_work(runs))

    def search(self, letters: QuerySet, _: str, text: str) -> QuerySet:
        """Any letter by a whole value or by its cause's words, and an open one by a part."""
        words = Q(pattern__icontains=text) | Q(error_code__icontains=text)
        whole = Q(workflow=text) | Q(tool=text)
        causes = list(Cause.objects.filter(words | whole).values_list("pk", flat=True))
        found = Q(cause__among=causes) | Q(run__among=_runs_known_as(text))
        may_be_open = self.data.get("status", OPEN[0]) in OPEN
        if self.finds_parts and may_be_open:
            found |= _open_with_a_part(text, besides_causes=causes)
        return letters.filter(found)

    def having(self, letters: QuerySet, name: str, answer: str) -> QuerySet:
        """The letters that have, or lack, what a yes-or-no filter names."""
        conditions = {
            "doubt": Q(doubt=True),
            "effects": Q(effects__gt=0),
            "outage": OF_AN_OUTAGE,
            "test": Q(cause__test=True),
        }
        if answer == "yes":
            return letters.filter(conditions[name])
        if name == "effects":
            return letters.filter(effects=0)  # as its index spells it
        return letters.filter(~conditions[name])


class SettledLetterFilter(LetterFilter):
    """Finds the same settled letters sooner, as it does not look for parts of the open ones."""

    finds_parts = False


def with_runs_and_causes(letters: QuerySet[Letter]) -> QuerySet[Letter]:
    """For a page. With joins, PostgreSQL may walk back from the newest letter to find old ones."""
    runs = Prefetch("run", Run.objects.defer("input", "result"))
    return letters.prefetch_related(runs, "cause")


def run_is(status: str) -> Q:
    """The runs with this `shown_status`."""
    waits = Q(Exists(Step.objects.filter(run=OuterRef("pk"), waiting=True)))
    if status == WAITING:
        return Q(status=RunStatus.RUNNING) & waits
    if status == RunStatus.RUNNING:
        # All at once: for a page of them, PostgreSQL would look at each run that waits in turn.
        ids = Run.objects.filter(~waits, status=status).values("pk")
        return Q(pk__among=Func(teams.over_all_work(ids), template="ARRAY%(expressions)s"))
    return Q(status=status)


class RunFilter(StrictFilterSet):
    """The filters on runs."""

    status = filters.ChoiceFilter(choices=RUN_STATUSES, method="in_status")
    q = filters.CharFilter(method="search")
    workflow = filters.CharFilter()
    metadata = MetadataFilter("metadata_pairs")
    wants_agent = filters.ChoiceFilter(choices=YES_NO, method="wanting_an_agent")

    class Meta:
        model = Run
        fields: list[str] = []

    def in_status(self, runs: QuerySet, _: str, status: str) -> QuerySet:
        """By the status that people are told."""
        return runs.filter(run_is(status))

    def wanting_an_agent(self, runs: QuerySet, _: str, answer: str) -> QuerySet:
        """The runs that wait for an agent to take them up, or the others."""
        return runs.filter(wanted_since__isnull=answer == "no")

    def search(self, runs: QuerySet, _: str, text: str) -> QuerySet:
        """Runs by a whole value, by the start of their id, or by their workflow."""
        about = Q(pk__among=_runs_known_as(text))
        by_start = Q(run_id__startswith=text)
        if not Run.objects.filter(by_start).exists():
            by_start = Q()  # the rest can then be counted from an index
        by_workflow = Q(workflow=text)
        if not teams.has_workflow(text):  # or PostgreSQL would look through all its runs in vain
            by_workflow &= Q(source__in=teams.configured_sources())
        return runs.filter(about | by_start | by_workflow)


class AuditFilter(StrictFilterSet):
    """The filters on the audit log."""

    q = filters.CharFilter(method="search")
    actor = filters.CharFilter(lookup_expr="iexact")
    action = filters.CharFilter(lookup_expr="startswith")
    target = filters.CharFilter()
    via = filters.CharFilter()
    run_id = filters.CharFilter(method="named")
    since = DayFilter("at", lookup_expr="gte")
    until = DayFilter("at", lookup_expr="lt")

    class Meta:
        model = AuditEntry
        fields: list[str] = []

    def named(self, entries: QuerySet, _: str, text: str) -> QuerySet:
        """The entries about this run id or task id. The run itself may have been removed."""
        runs = Run.objects.filter(run_named(text)).values_list("run_id", flat=True)
        return entries.filter(run_id__in=[text, *runs[:1000]])

    def search(self, entries: QuerySet, _: str, text: str) -> QuerySet:
        """Entries by a part of their reason, run id, task id or actor, or by a whole target."""
        parts = Q(reason__icontains=text) | Q(actor__icontains=text)
        # A reported task's run id begins with its task id, as far as that fits in one.
        in_run_id = Q(run_id__icontains=text)
        if (stem := run_id_stem(text)) != text:
            in_run_id |= Q(run_id__icontains=stem, run_id__contains="~")
        return entries.filter(parts | in_run_id | Q(target=text))


@dataclass(frozen=True)
class Page:
    """Some rows, and the cursor for the older ones if there are any."""

    items: list[Any]
    next_cursor: str | None
    in_place_of_empty: bool = False  # the newest page, as the one that was asked for has no rows


def page(rows: QuerySet, cursor: str | None, limit: int) -> Page:
    """Newest first, by key: a deep page costs what the first does, and new rows shift nothing."""
    if cursor:
        if not is_id(cursor):
            raise Invalid("cursor", "is not one that an earlier page gave")
        rows = rows.filter(pk__lt=int(cursor))
    items = list(rows.order_by("-pk")[: limit + 1])
    if len(items) <= limit:
        return Page(items, next_cursor=None)
    items = items[:limit]
    return Page(items, next_cursor=str(items[-1].pk))

"""What lists share: their filters, pages and tabs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, QueryDict

from dashboard.counts import Count, count_each_up_to
from deadletters.filters import Page, page
from deadletters.models import OPEN, AuditEntry
from evidence.models import IN_PROGRESS, WAITING, RunStatus

PAGE_SIZE = 50
COUNT_UP_TO = 1000  # past this, a tab says so instead of counting on
_MOSTLY_NEW = {*OPEN, *IN_PROGRESS, WAITING, RunStatus.DEAD}


def filters_of(query: QueryDict) -> dict[str, str]:
    """The query's parameters that have a value, without the cursor."""
    given = {name: str(value).strip() for name, value in query.items()}
    return {name: value for name, value in given.items() if value and name != "cursor"}


def page_of(request: HttpRequest, rows: QuerySet) -> Page:
    """The page of `rows` that the request's cursor asks for. It is empty only if they all are."""
    cursor = request.GET.get("cursor")
    asked_for = page(rows, cursor=cursor, limit=PAGE_SIZE)
    if asked_for.items or not cursor:
        return asked_for
    return replace(page(rows, cursor=None, limit=PAGE_SIZE), in_place_of_empty=True)


def history_of(target: str) -> QuerySet[AuditEntry]:
    """The latest audit entries about one thing."""
    return AuditEntry.objects.filter(target=target).order_by("-pk")[:30]


def tabs(
    choices: list[tuple[Any, Any]], having: Callable[[str], QuerySet], *, known: dict[str, Count]
) -> list[dict]:
    """Counts as navigation. `having` gives the rows of a status whose count is not `known`."""
    to_count = {}
    for status, _ in choices:
        if status in known:
            continue
        to_count[status] = having(status)
        if status in _MOSTLY_NEW:  # or PostgreSQL may read all of history first
            to_count[status] = to_count[status].order_by("-pk")
    counts = known | count_each_up_to(COUNT_UP_TO, to_count)
    return [{"value": status, "label": label, "count": counts[status]} for status, label in choices]

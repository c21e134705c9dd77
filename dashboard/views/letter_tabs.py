"""The counts above a list of letters."""

from collections import Counter

import django_filters as filters
from django.db.models import QuerySet

from dashboard.counts import Count, count_up_to
from dashboard.views.paging import COUNT_UP_TO, tabs
from deadletters import tallies
from deadletters.filters import IdFilter, StrictFilterSet
from deadletters.models import OPEN, Cause, Letter, LetterStatus

_SETTLED = [status for status in LetterStatus.values if status not in OPEN]
# An outage's alert links to these filters, and the page has to show the alert's number.
_OF_AN_ALERT = {"provider", "outage", "test"}
_TALLIED: list[dict[str, str]] = [
    {},
    {"effects": "yes"},
    {"effects": "no"},
    {"doubt": "yes"},
    {"doubt": "no"},
]


class _CauseFilter(StrictFilterSet):
    """Those filters on letters that take either all the letters of a cause, or none."""

    cause = IdFilter("pk")
    reason = filters.CharFilter()
    source = filters.CharFilter()
    workflow = filters.CharFilter()
    tool = filters.CharFilter()
    provider = filters.CharFilter()

    class Meta:
        model = Cause
        fields: list[str] = []


def counted(
    among_open: QuerySet[Letter],
    among_settled: QuerySet[Letter],
    given: dict[str, str],
    *,
    page_is_last: bool,
) -> list[dict]:
    """A tab for each status. `given` are the filters that both sets of letters have passed."""
    known = _to_review(among_open, given)
    if given and page_is_last:  # a narrow filter, it seems
        known |= _if_few(among_settled)

    def having(status: str) -> QuerySet[Letter]:
        letters = among_open if status in OPEN else among_settled
        return letters.filter(status=status)

    return tabs(LetterStatus.choices, having, known=known)


def _if_few(among_settled: QuerySet[Letter]) -> dict[str, Count]:
    """The counts of all the settled tabs from one reading, unless there are too many letters."""
    letters = among_settled.filter(status__in=_SETTLED)
    found = Counter(letters.values_list("status", flat=True)[: COUNT_UP_TO + 1])
    if found.total() > COUNT_UP_TO:
        return {}
    return {status: Count(found[status]) for status in _SETTLED}


def _to_review(among_open: QuerySet[Letter], given: dict[str, str]) -> dict[str, Count]:
    """The count of the letters to review. Without one, they are counted as for the other tabs."""
    status = LetterStatus.PENDING_REVIEW.value
    to_review = among_open.filter(status=status)
    if (size := _from_tallies(given)) is not None:
        return {status: Count(size)}
    if given.keys() == _OF_AN_ALERT:
        return {status: Count(to_review.count())}
    if "until" in given:  # or PostgreSQL would pass all the newer letters first
        return {status: count_up_to(COUNT_UP_TO, to_review.order_by("created_at"))}
    return {}


def _from_tallies(given: dict[str, str]) -> int | None:
    """How many letters to review pass these filters, if the tallies can tell."""
    of_causes = {name: value for name, value in given.items() if name in _CauseFilter.base_filters}
    others = {name: value for name, value in given.items() if name not in of_causes}
    if others not in _TALLIED:
        return None
    if of_causes:
        found = tallies.of_causes(_CauseFilter.select(of_causes))
    else:
        found = tallies.total()
    if not others:
        return found.letters
    having = found.with_effects if "effects" in others else found.in_doubt
    if "yes" in others.values():
        return having
    return found.letters - having

"""The pages of the admin's lists, which never count a whole table."""

from functools import cached_property
from typing import cast

from django.core.paginator import Paginator
from django.db.models import QuerySet

from dashboard.counts import Count, count_up_to
from evidence.values import is_id

PAGES_AHEAD = 2
MOST_PAGES = 200  # older rows are found by search


class _Over(int):
    """A number that has a plus, wherever the admin shows it."""

    def __str__(self) -> str:
        return str(Count(int(self), more=True))


class NewestPages(Paginator):
    """It counts only a little past the page that is asked for."""

    def __init__(self, rows: QuerySet, per_page: int, *, asked_for: str) -> None:
        super().__init__(rows, per_page)
        number = int(asked_for) if is_id(asked_for) else 1
        self.limit = min(number + PAGES_AHEAD, MOST_PAGES) * per_page

    @cached_property
    def count(self) -> int:
        """The number of rows, up to the limit."""
        counted = count_up_to(self.limit, cast(QuerySet, self.object_list).values("pk"))
        if counted.more:
            return _Over(counted.size)
        return counted.size

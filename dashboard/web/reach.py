"""Gives each request the reach of whoever sent it."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from django.db import OperationalError
from django.http import HttpRequest

from dashboard.web.middleware import FOR_PROGRAMS, database_down
from evidence import teams

NO_TEAM: frozenset[str] = frozenset()


class WithinReach:
    """A request reaches nothing until an account, or `bearer.TokenAuth`, says otherwise."""

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> Any:
        try:
            its_teams = _teams_of(request)
        except OperationalError:
            return database_down(request)
        with teams.reaching(its_teams):
            response = self.get_response(request)
            reach = teams.current()
        if response.streaming and reach is not None:
            response.streaming_content = _streamed(response.streaming_content, reach.teams)
        return response


def _teams_of(request: Any) -> Collection[str] | None:
    if request.path_info.startswith(FOR_PROGRAMS) or not request.user.is_authenticated:
        return NO_TEAM
    return request.user.actor("page").teams


def _streamed(parts: Iterator[bytes], its_teams: Collection[str]) -> Iterator[bytes]:
    """A stream's queries are made after its view has returned."""
    while True:
        with teams.reaching(its_teams):
            part = next(parts, None)
        if part is None:
            return
        yield part

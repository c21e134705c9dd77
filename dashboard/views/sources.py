"""The sources: whether their dead-letter queues are drained, and what has gone wrong."""

from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.measures import sources
from deadletters import tallies
from evidence import teams
from evidence.catalog import catalog
from evidence.config import config


@require_safe
def index(request: HttpRequest) -> HttpResponse:
    """A card for each source."""
    return render(request, "sources/index.html", {"sources": list(_rows().values())})


@require_safe
def show(request: HttpRequest, name: str) -> HttpResponse:
    """One source, with its latest errors."""
    row = _rows().get(name)
    if row is None:
        raise Http404
    return render(request, "sources/source.html", {"row": row})


def _rows() -> dict[str, dict[str, Any]]:
    letters = tallies.by_source()
    queues = {state.source.name: state for state in sources.queues()}
    return {
        name: {
            "source": catalog().source(name),
            "kind": config().sources[name]["kind"],
            "queue": queues.get(name),
            "letters": letters[name],
        }
        for name in teams.configured_sources()
    }

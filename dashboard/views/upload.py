"""Imports an uploaded file. The page is streamed, so that it shows progress without a script."""

from collections.abc import Iterator
from typing import Any

from django.db import OperationalError
from django.http import HttpRequest, HttpResponseBase, QueryDict, StreamingHttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.html import format_html
from django.views.decorators.http import require_http_methods

from dashboard.views.acting import operator
from deadletters.outside import imports
from deadletters.outside.files.formats import FORMATS
from deadletters.outside.files.reading import Options
from deadletters.outside.formats.mapped import FIELDS
from evidence import teams
from evidence.errors import Invalid, Refusal

MAX_UPLOAD = 2**30
MAPPED = "mapped"  # among the form's formats
MOST_REFUSALS = 200  # on the page; the command prints them all
_CONTROLS = {
    "--format": "choose that under Format",
    "--field": "choose “Any other JSON or CSV” under Format",
    "--time-zone": "fill in the zone",
}


@require_http_methods(["GET", "HEAD", "POST"])
def upload(request: HttpRequest) -> HttpResponseBase:
    """The form, and after a POST the import's progress and outcome."""
    if request.method != "POST":
        return render(request, "letters/import.html", _form(request.GET))
    actor = operator(request)
    file = request.FILES.get("file")
    dry_run = "dry_run" in request.POST
    name = file.name if file else "No file"
    page = render_to_string("letters/import.html", _form(request.POST) | {"name": name}, request)
    top, bottom = page.split("<!-- progress -->")

    def parts() -> Iterator[str]:
        yield top
        progress = None
        refusals: list[str] = []
        stopped = ""
        try:
            if file is None or (file.size or 0) > MAX_UPLOAD:
                raise Invalid("file", "choose one of at most 1 GiB; nixie import takes any size")
            options = _options(request.POST)
            for progress in imports.run(
                file, file.name or "", actor=actor, dry_run=dry_run, options=options
            ):
                room = MOST_REFUSALS - len(refusals)
                refusals += map(_for_the_page, progress.refusals[:room])
                yield format_html('<p class="progress">So far: {}</p>', progress)
        except Refusal as refusal:
            stopped = _for_the_page(str(refusal))
        except OperationalError:
            stopped = "The database did not answer. Importing the same file again is safe."
        context = {
            "progress": progress,
            "refusals": refusals,
            "stopped": stopped,
            "dry_run": dry_run,
        }
        yield render_to_string("letters/_imported.html", context) + bottom

    return StreamingHttpResponse(parts(), headers={"X-Accel-Buffering": "no"})


def _form(typed: QueryDict) -> dict[str, Any]:
    """The choices, and what was chosen last."""
    paths = _paths(typed)
    return {
        "formats": FORMATS.values(),
        "sources": teams.configured_sources(),
        "fields": [(name, default, paths.get(name, "")) for name, default in FIELDS.items()],
        "chosen": typed,
    }


def _options(typed: QueryDict) -> Options:
    """The boxes of a mapping are hidden under another format, and then count for nothing."""
    source = typed.get("source", "")
    if typed.get("format") != MAPPED:
        return Options.of(format=typed.get("format", ""), source=source)
    fields = [f"{name}={path}" for name, path in _paths(typed).items()]
    if not fields:
        raise Invalid("fields", "say where the records have at least one, such as taskId")
    return Options.of(fields=fields, source=source, time_zone=typed.get("time_zone", "").strip())


def _paths(typed: QueryDict) -> dict[str, str]:
    return {name: typed.get(name, "") for name in FIELDS if typed.get(name, "").strip()}


def _for_the_page(refusal: str) -> str:
    """Where it names a flag of the command, add what stands for that in the form."""
    for flag, control in _CONTROLS.items():
        if flag in refusal:
            return f"{refusal}. On this page, {control}."
    return refusal

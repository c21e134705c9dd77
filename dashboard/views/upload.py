"""Imports an uploaded file. The page is streamed, so that it shows progress without a script."""

from collections.abc import Iterator

from django.db import OperationalError
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.html import format_html
from django.views.decorators.http import require_http_methods

from dashboard.views.acting import operator
from deadletters.outside import imports
from evidence.errors import Invalid, Refusal

MAX_UPLOAD = 2**30
MOST_REFUSALS = 200  # on the page; the command prints them all


@require_http_methods(["GET", "HEAD", "POST"])
def upload(request: HttpRequest) -> HttpResponseBase:
    """The form, and after a POST the import's progress and outcome."""
    if request.method != "POST":
        return render(request, "letters/import.html")
    actor = operator(request)
    file = request.FILES.get("file")
    dry_run = "dry_run" in request.POST
    name = file.name if file else "No file"
    page = render_to_string("letters/import.html", {"name": name}, request)
    top, bottom = page.split("<!-- progress -->")

    def parts() -> Iterator[str]:
        yield top
        progress = None
        refusals: list[str] = []
        stopped = ""
        try:
            if file is None or (file.size or 0) > MAX_UPLOAD:
                raise Invalid("file", "choose one of at most 1 GiB; nixie import takes any size")
            for progress in imports.run(file, file.name or "", actor=actor, dry_run=dry_run):
                room = MOST_REFUSALS - len(refusals)
                refusals += progress.refusals[:room]
                yield format_html('<p class="progress">So far: {}</p>', progress)
        except Refusal as refusal:
            stopped = str(refusal)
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

"""plotly.js, from its Python package: compressed once, and cached for good under its version."""

import gzip
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

_PACKAGE = distribution("plotly")
PATH = f"static/plotly-{_PACKAGE.version}.js"


@login_not_required
@require_safe
def script(request: HttpRequest) -> HttpResponse:
    """The script, compressed for a browser that accepts gzip."""
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        headers["Content-Encoding"] = "gzip"
        body = _packed()
    else:
        body = gzip.decompress(_packed())
    return HttpResponse(body, content_type="text/javascript", headers=headers)


@cache
def _packed() -> bytes:
    file = Path(str(_PACKAGE.locate_file("plotly/package_data/plotly.min.js")))
    return gzip.compress(file.read_bytes(), compresslevel=6)

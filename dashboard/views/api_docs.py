"""The API's routes, to read and to try."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.views.decorators.http import require_safe


@login_not_required
@require_safe
def show(request: HttpRequest) -> HttpResponse:
    """Open to all, as openapi.json is: it holds no data, and a call needs a token."""
    return HttpResponse(render_to_string("api_docs.html"))

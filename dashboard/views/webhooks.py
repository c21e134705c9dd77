"""For mail providers, which sign their requests and have no sign-in."""

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from evidence import teams


@login_not_required
@csrf_exempt
@require_http_methods(["POST", "HEAD", "GET"])
def receive(request: HttpRequest, name: str) -> HttpResponse:
    """Take the delivery events of the tool with this name."""
    from evidence import webhooks  # it loads Anymail, for which many deployments have no use

    with teams.everything():  # a provider serves all teams
        return webhooks.receive(request, name)

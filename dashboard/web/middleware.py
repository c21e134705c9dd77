from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.functional import SimpleLazyObject

from dashboard.views.common import problem
from evidence.errors import Refusal

ZONES = SimpleLazyObject(available_timezones)


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs an account unless it says otherwise. The API takes tokens instead."""

    def process_view(self, request: HttpRequest, *args: Any) -> HttpResponseBase | None:
        if request.path_info.startswith("/api/"):
            return None
        try:
            refusal = super().process_view(request, *args)
        except OperationalError:
            return unavailable(request)
        if refusal and request.headers.get("HX-Request"):
            # htmx would follow a redirect unseen, and take the sign-in form for its answer.
            return HttpResponse("Your sign-in has expired.", status=401)
        return refusal


class Pages:
    """Gives pages the viewer's time zone, and turns a refusal into a page that says why."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        zone = request.COOKIES.get("tz", "")
        with timezone.override(ZoneInfo(zone) if zone in ZONES else None):
            response = self.get_response(request)
        if "Cache-Control" not in response:  # going back must not show a letter as it was
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, Refusal):
            return problem(request, "Nothing was changed", str(error), error.status)
        return unavailable(request) if isinstance(error, OperationalError) else None


def unavailable(request: HttpRequest) -> HttpResponse:
    advice = "If you were acting on a letter, open it again to see whether that went through."
    return problem(request, "The database did not answer", advice, 503)

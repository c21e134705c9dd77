"""What every page gets: the sign-in check, the viewer's time zone, and refusals as pages."""

from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.functional import SimpleLazyObject

from dashboard.views.errors import problem
from evidence.errors import Refusal

ZONES = SimpleLazyObject(available_timezones)


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs an account unless it says otherwise. The API takes tokens instead."""

    def process_view(self, request: HttpRequest, *args: Any) -> HttpResponseBase | None:
        """None lets the request through."""
        if request.path_info.startswith("/api/"):
            return None
        try:
            to_sign_in = super().process_view(request, *args)
        except OperationalError:
            return _database_down(request)
        if to_sign_in and request.headers.get("HX-Request"):
            # htmx would follow a redirect unseen, and take the sign-in form for its answer.
            return HttpResponse("Your sign-in has expired.", status=401)
        return to_sign_in


class Pages:
    """Gives pages the viewer's time zone, and turns a refusal into a page that says why."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        with timezone.override(_viewers_zone(request)):
            response = self.get_response(request)
        if "Cache-Control" not in response:  # going back must not show a letter as it was
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        """A page for a refusal or a lost database. Any other error is left to Django."""
        if isinstance(error, Refusal):
            return problem(request, "Nothing was changed", str(error), status=error.status)
        if isinstance(error, OperationalError):
            return _database_down(request)
        return None


def _viewers_zone(request: HttpRequest) -> ZoneInfo | None:
    name = request.COOKIES.get("tz", "")
    return ZoneInfo(name) if name in ZONES else None


def _database_down(request: HttpRequest) -> HttpResponse:
    advice = "If you were acting on a letter, open it again to see whether that went through."
    return problem(request, "The database did not answer", advice, status=503)

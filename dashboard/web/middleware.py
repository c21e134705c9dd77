"""What every page gets: the sign-in check, the viewer's time zone, and forms that survive."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from django.contrib import messages
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.functional import SimpleLazyObject

from dashboard.views import refusals, signin
from dashboard.views.errors import is_for_the_api, problem
from dashboard.web import form_pages
from dashboard.web.repeats import Submission
from evidence.errors import Refusal
from evidence.values import storable_text

ZONES = SimpleLazyObject(available_timezones)
FOR_PROGRAMS = ("/api/", "/webhooks/")
SIGN_IN_ENDED = "Your sign-in had ended. Check the form, and send it again."


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs an account unless it says otherwise. The API takes tokens instead."""

    def process_view(self, request: HttpRequest, view: Any, *args: Any) -> HttpResponseBase | None:
        """None lets the request through."""
        if is_for_the_api(request):
            return None
        try:
            if getattr(view, "login_required", True):
                signin.end_if_lapsed(request)
            to_sign_in = super().process_view(request, view, *args)
        except OperationalError:
            return database_down(request)
        if to_sign_in and request.headers.get("HX-Request"):
            # htmx would follow a redirect unseen, and take the sign-in form for its answer.
            return HttpResponse("Your sign-in has expired.", status=401)
        if to_sign_in and request.method == "POST":
            messages.error(request, SIGN_IN_ENDED)
            return redirect_to_login(form_pages.address(request))
        return to_sign_in


class Forms:
    """What every form gets, with `static/nixie/forms.js`, so that no view has to see to it.

    A view answers a form that went through with a redirect, and raises a Refusal otherwise.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: Any) -> HttpResponse:
        request.submission = None
        response = self.get_response(request)
        if request.submission:
            _conclude(request.submission, response)
        if response.status_code == 405 and _is_a_visit(request):
            return redirect(next(form_pages.above(request.path_info)))
        return response

    def process_view(self, request: Any, *_: Any) -> HttpResponse | None:
        """Answers a form that has just gone through as it was answered then."""
        if not _is_a_form(request):
            return None
        request.form_page = form_pages.address(request)  # which a refresh then asks for
        try:
            if request.user.is_authenticated and "csrfmiddlewaretoken" in request.POST:
                request.submission = Submission(request, request.user.pk)
                return request.submission.begin()
        except OperationalError:
            return database_down(request)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        """Shows a refusal on the form's own page."""
        if not (isinstance(error, Refusal) and _is_a_form(request)):
            return None
        if not request.user.is_authenticated:
            return None
        messages.error(request, storable_text(refusals.in_words(error)))
        response = form_pages.render_again(request)
        if response:
            response.status_code = error.status
        return response


class Pages:
    """Gives pages the viewer's time zone, and turns a refusal into a page that says why."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        with timezone.override(_viewers_zone(request)):
            response = self.get_response(request)
        if response.status_code == 405 and is_for_the_api(request):  # ninja answers it in HTML
            allowed = response["Allow"]
            response = problem(request, "Wrong method", f"Use {allowed}.", status=405)
            response["Allow"] = allowed
        if "Cache-Control" not in response:  # going back must not show a letter as it was
            add_never_cache_headers(response)
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        """A page for a refusal or a lost database. Any other error is left to Django."""
        if isinstance(error, Refusal):
            return problem(
                request, "Nothing was changed", refusals.in_words(error), status=error.status
            )
        if isinstance(error, OperationalError):
            return database_down(request)
        return None


def _is_a_form(request: HttpRequest) -> bool:
    for_programs = request.path_info.startswith(FOR_PROGRAMS)
    return request.method == "POST" and not for_programs and "HX-Request" not in request.headers


def _is_a_visit(request: HttpRequest) -> bool:
    """A browser opens an address that only takes forms, from its history or after a sign-in."""
    for_programs = request.path_info.startswith(FOR_PROGRAMS)
    wants_a_page = "text/html" in request.headers.get("Accept", "")
    return request.method == "GET" and wants_a_page and not for_programs


def _conclude(submission: Submission, response: HttpResponse) -> None:
    went_through = response.status_code == 302
    if went_through:
        response.set_cookie("form_done", "1", max_age=60, samesite="Lax")  # ends the form's draft
    with suppress(OperationalError, InterfaceError):  # a lost connection holds no lock
        try:
            if went_through:
                submission.remember(response["Location"])
        finally:
            submission.end()


def _viewers_zone(request: HttpRequest) -> ZoneInfo | None:
    name = request.COOKIES.get("tz", "")
    return ZoneInfo(name) if name in ZONES else None


def database_down(request: HttpRequest) -> HttpResponse:
    """The page for a request that could not reach the database."""
    advice = "If you were acting on a letter, open it again to see whether that went through."
    return problem(request, "The database did not answer", advice, status=503)

"""Signing in and out: by password, through the company's provider, or by a link."""

import logging
from typing import Any

from django.conf import settings
from django.contrib.auth import login, logout
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView, LogoutView
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_GET, require_http_methods

from dashboard.access import accounts, grants, signin_links
from dashboard.access.sso import people, provider
from dashboard.access.sso.identity import ProviderFailed
from dashboard.models import User
from evidence.config import config
from evidence.errors import Forbidden, Refusal
from evidence.masking import safe_text
from evidence.prefix import without_prefix
from evidence.sso_settings import Sso
from evidence.values import storable_text

log = logging.getLogger(__name__)

BACKEND = "django.contrib.auth.backends.ModelBackend"
LONGEST_NEXT = 2000
# Keys of a session.
BY_LINK = "by_link"
SIGNED_OUT = "signed_out_of_sso"


class SignIn(LoginView):
    """Django's sign-in, safe for any bytes that are typed into it."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Cleans the request first: the throttle stores a failed one, and cannot store a NUL."""
        if not accounts.passwords_are_on():
            refusal = Forbidden("Passwords are turned off here.")
            return _refused(request, refusal, then=self.get_redirect_url())
        form = QueryDict(mutable=True)
        for name, value in request.POST.items():
            form[storable_text(name)] = storable_text(str(value))
        request.POST = form  # type: ignore[assignment]
        request.GET = QueryDict()
        return super().post(request, *args, **kwargs)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        """Adds the ways in that there are."""
        return super().get_context_data(**kwargs, **_ways_in(self.request))


@method_decorator(login_not_required, name="dispatch")
class SignOut(LogoutView):
    """Django's sign-out, which also works once the session has ended by itself."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """The provider's own session goes on, so the next sign-in has it ask who is there."""
        used_sso = isinstance(request.user, User) and request.user.uses_sso
        response = super().post(request, *args, **kwargs)
        if used_sso:
            request.session[SIGNED_OUT] = True
        return response


@login_not_required
@require_GET
def to_the_provider(request: HttpRequest) -> HttpResponse:
    """Begins single sign-on. A link leads here, since no form may lead to another site."""
    then = request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(then, allowed_hosts=None) and then.startswith("/")
    if not is_ours or len(then) > LONGEST_NEXT:
        then = reverse("overview")
    callback = request.build_absolute_uri(reverse("sso_callback"))
    if settings.PUBLIC_URL:
        callback = public_callback()
    afresh = SIGNED_OUT in request.session
    try:
        page = provider.begin(request, _sso(), callback=callback, then=then, afresh=afresh)
    except Refusal as refusal:
        return _refused(request, refusal, then=then)
    return HttpResponseRedirect(page)


@login_not_required
@require_GET
def from_the_provider(request: HttpRequest) -> HttpResponse:
    """Ends single sign-on."""
    sso = _sso()
    then = ""
    try:
        then = provider.destination(request, sso)
        user = people.admit(sso, provider.finish(request, sso))
    except Refusal as refusal:
        return _refused(request, refusal, then=then)
    login(request, user, BACKEND)
    request.session.pop(SIGNED_OUT, None)
    return HttpResponseRedirect(then)


def public_callback() -> str:
    """The redirect URI to register at the provider."""
    return settings.LINK_URL + without_prefix(reverse("sso_callback"))


@login_not_required
@require_http_methods(["GET", "HEAD", "POST"])
def by_link(request: HttpRequest, pk: int, token: str) -> HttpResponse:
    """Only the button uses the link up, as a chat program may open it for a preview."""
    try:
        if request.method != "POST":
            context = {"account": signin_links.holder(pk, token)}
            return render(request, "registration/link.html", context)
        user = signin_links.use(pk, token)
    except Refusal as refusal:
        return _refused(request, refusal)
    login(request, user, BACKEND)
    request.session[BY_LINK] = True
    return redirect("overview")


def end_if_lapsed(request: HttpRequest) -> None:
    """Sign out an account that has lost its access, or whose way in has since been closed."""
    user = request.user
    if not isinstance(user, User):
        return
    by_password = not user.uses_sso and BY_LINK not in request.session
    if not grants.has_access(user) or (by_password and not accounts.passwords_are_on()):
        logout(request)


def _sso() -> Sso:
    if sso := config().sso:
        return sso
    raise Http404


def _ways_in(request: HttpRequest) -> dict[str, Any]:
    return {
        "sso": config().sso,
        "passwords": accounts.passwords_are_on(),
        "no_accounts": not User.objects.exists(),
        "signed_out": SIGNED_OUT in request.session,
    }


def _refused(request: HttpRequest, refusal: Refusal, *, then: str = "") -> HttpResponse:
    """The sign-in page again, with the reason."""
    provider_failed = isinstance(refusal, ProviderFailed)
    if provider_failed:
        log.warning("Single sign-on failed: %s (%r)", refusal, refusal.__cause__)
    context = _ways_in(request) | {
        "refusal": safe_text(str(refusal), 400),
        "provider_failed": provider_failed,
        "next": then,
    }
    return render(request, "registration/login.html", context, status=refusal.status)

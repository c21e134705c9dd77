"""Signing in and out."""

from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse, QueryDict
from django.utils.decorators import method_decorator

from dashboard.models import User
from evidence.values import storable_text


class SignIn(LoginView):
    """Django's sign-in, safe for any bytes that are typed into it."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Cleans the request first: the throttle stores a failed one, and cannot store a NUL."""
        form = QueryDict(mutable=True)
        for name, value in request.POST.items():
            form[storable_text(name)] = storable_text(str(value))
        request.POST = form  # type: ignore[assignment]
        request.GET = QueryDict()
        return super().post(request, *args, **kwargs)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        """Adds `no_accounts`, so that the page can say how to make the first."""
        return super().get_context_data(**kwargs, no_accounts=not User.objects.exists())


@method_decorator(login_not_required, name="dispatch")
class SignOut(LogoutView):
    """Django's sign-out, which also works once the session has ended by itself."""

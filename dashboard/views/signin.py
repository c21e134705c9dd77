from typing import Any

from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse, QueryDict

from dashboard.models import User
from evidence.values import storable_text


class SignIn(LoginView):
    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The throttle stores a failed request, and PostgreSQL cannot store a NUL.
        form = QueryDict(mutable=True)
        form.update(
            {storable_text(name): storable_text(str(value)) for name, value in request.POST.items()}
        )
        request.POST, request.GET = form, QueryDict()  # type: ignore[assignment]
        return super().post(request, *args, **kwargs)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs, no_accounts=not User.objects.exists())

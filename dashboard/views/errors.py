"""The pages that say what went wrong."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

from evidence.values import storable_text


def is_for_the_api(request: HttpRequest) -> bool:
    """Whether a program is asking, which takes tokens and reads JSON."""
    return request.path_info.startswith("/api/")


def problem(request: HttpRequest, title: str, detail: str, *, status: int) -> HttpResponse:
    """An error page; JSON in the API, and plain text for htmx. Needs no database."""
    if is_for_the_api(request):
        return JsonResponse({"detail": storable_text(f"{title}. {detail}")}, status=status)
    if request.headers.get("HX-Request"):
        text = storable_text(f"{title}. {detail}")
        return HttpResponse(text, content_type="text/plain", status=status)
    page = render_to_string("problem.html", {"title": title, "detail": storable_text(detail)})
    return HttpResponse(page, status=status)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answers a form that failed the CSRF check."""
    detail = "The form is from an older sign-in or another site. Reload its page and try again."
    return problem(request, "Nothing was changed", detail, status=403)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's `handler400`."""
    detail = "The request is too large, or its host name is not in NIXIE_ALLOWED_HOSTS."
    return problem(request, "Nothing was changed", detail, status=400)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's `handler403`."""
    return problem(request, "Not allowed", "Your role does not allow this.", status=403)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's `handler404`."""
    return problem(request, "Not found", "There is nothing at this address.", status=404)


def server_error(request: HttpRequest) -> HttpResponse:
    """Django's `handler500`."""
    return problem(request, "Nixie failed", "The web server's log has the cause.", status=500)

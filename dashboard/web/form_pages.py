"""Finds the page that a form is on, from the request that sent it."""

from collections.abc import Iterator
from copy import copy
from urllib.parse import unquote, urlsplit

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.template.response import SimpleTemplateResponse
from django.urls import is_valid_path, resolve
from django.utils.encoding import escape_uri_path
from django.utils.http import url_has_allowed_host_and_scheme

from evidence.errors import Refusal
from evidence.prefix import with_prefix, without_prefix


def address(request: HttpRequest) -> str:
    """Where the browser says that it was; or else the form's own address, which leads there."""
    referrer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referrer, allowed_hosts={request.get_host()}):
        return escape_uri_path(request.path)
    parts = urlsplit(referrer)
    path = without_prefix(parts.path)
    if not is_valid_path(unquote(path)):
        return escape_uri_path(request.path)
    return parts._replace(scheme="", netloc="", path=with_prefix(path), fragment="").geturl()


def above(path: str) -> Iterator[str]:
    """Links to the routes that a path lies under, nearest first. The last is the overview."""
    while path != "/":
        path = path.rstrip("/").rpartition("/")[0] + "/"
        if is_valid_path(path):
            yield with_prefix(escape_uri_path(path))


def render_again(request: HttpRequest) -> HttpResponse | None:
    """The form's page as it is now or, if that is gone, the nearest one above it."""
    for candidate in [address(request), *above(request.path_info)]:
        try:
            response = _get(request, candidate)
        except (Refusal, Http404, PermissionDenied):
            continue
        if response.status_code == 200 and not response.streaming:
            return response
    return None


def _get(posted: HttpRequest, page_address: str) -> HttpResponse:
    parts = urlsplit(page_address)
    request = copy(posted)
    request.method = "GET"
    request.path = unquote(parts.path)
    request.path_info = without_prefix(request.path)
    request.META = posted.META | {"QUERY_STRING": parts.query}
    request.GET = QueryDict(parts.query)
    request.POST = QueryDict()
    route = request.resolver_match = resolve(request.path_info)
    response = route.func(request, *route.args, **route.kwargs)
    if isinstance(response, SimpleTemplateResponse):  # as the admin's are
        response.render()
    return response

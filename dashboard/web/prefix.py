"""Serves Nixie under the path of NIXIE_URL, whether or not the proxy takes that path off."""

from collections.abc import Callable

from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import get_resolver

from evidence.errors import ConfigError
from evidence.prefix import prefix, with_prefix, without_prefix


class UnderPrefix:
    """Gives `request.path` the prefix once and `request.path_info` none. Keeps cookies under it."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        if not prefix():
            raise MiddlewareNotUsed
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path_info == prefix():
            return redirect(with_prefix("/"))
        request.path_info = request.META["PATH_INFO"] = without_prefix(request.path_info)
        request.path = with_prefix(request.path_info)
        response = self.get_response(request)
        for cookie in response.cookies.values():
            cookie["path"] = with_prefix("/")
        return response


def check() -> None:
    """Refuse a prefix that a route begins with: nobody could tell whether it was taken off."""
    if not prefix():
        return
    start = f"{prefix().removeprefix('/')}/"
    if any(str(route.pattern).startswith(start) for route in get_resolver().url_patterns):
        raise ConfigError(
            f"NIXIE_URL cannot end with {prefix()}, which Nixie uses for pages of its own. "
            f"Choose another path, such as {prefix()}/nixie"
        )

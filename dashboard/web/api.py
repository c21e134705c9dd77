"""Mounts the apps' routers under /api/v1, behind tokens, with one shape for every refusal."""

from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser

import dashboard.costs.api
import evidence.api
import evidence.guard.api
from dashboard.access.bearer import TokenAuth
from deadletters.api import approvals, batches, causes, effects, intake, stopping
from evidence.errors import Invalid, Refusal, message_of
from evidence.values import loads


class ObjectParser(Parser):
    """Reads a request's body with Nixie's own JSON parser."""

    def parse_body(self, request: HttpRequest) -> dict[str, Any]:
        """The body, or a refusal if it is not a JSON object."""
        try:
            body = loads(request.body)
        except ValueError as error:
            raise Invalid("body", str(error)) from None
        if not isinstance(body, dict):
            raise Invalid("body", "must be a JSON object")
        return body


api = NinjaAPI(
    title="Nixie API",
    version="1",
    description="Lists of statuses, reasons and marks grow: treat an unknown one as valid.",
    auth=TokenAuth(),
    parser=ObjectParser(),
    docs_url=None,
)
api.add_router("", evidence.api.router)
api.add_router("", evidence.guard.api.router)
api.add_router("", intake.router)  # with the letters' routes
api.add_router("", batches.router)
api.add_router("", causes.router)
api.add_router("", approvals.router)
api.add_router("", stopping.router)
api.add_router("", effects.router)
api.add_router("", dashboard.costs.api.router)


@api.exception_handler(Refusal)
def refused(request: HttpRequest, error: Refusal) -> HttpResponse:
    """A refusal as `detail`, with its `code` and `field` if it has them."""
    body = {"detail": str(error), **error.facts}
    if error.code:
        body["code"] = error.code
    if isinstance(error, Invalid):
        body["field"] = error.field
    return api.create_response(request, body, status=error.status)


@api.exception_handler(ValidationError)
def malformed(request: HttpRequest, error: ValidationError) -> HttpResponse:
    """The first thing that a request's schema found wrong, as a refusal."""
    first = error.errors[0]
    where, *path = first["loc"]
    if where == "body":
        path = path[1:]  # it starts with the name of the view's parameter
    field = ".".join(map(str, path)) or where
    return refused(request, Invalid(field, message_of(first)))


@api.exception_handler(HttpError)
def failed(request: HttpRequest, error: HttpError) -> HttpResponse:
    """One of ninja's own errors, in the same shape."""
    if isinstance(error.__cause__, Refusal):  # ninja wraps what the parser raises
        return refused(request, error.__cause__)
    if isinstance(error.__cause__, RequestDataTooBig):
        return too_big(request, error.__cause__)
    return api.create_response(request, {"detail": str(error)}, status=error.status_code)


@api.exception_handler(RequestDataTooBig)
def too_big(request: HttpRequest, error: RequestDataTooBig) -> HttpResponse:
    """413 for a body over the limit."""
    return api.create_response(request, {"detail": "body: is larger than 10 MiB"}, status=413)


@api.exception_handler(OperationalError)
def unavailable(request: HttpRequest, error: OperationalError) -> HttpResponse:
    """503 while the database does not answer."""
    detail = "The database did not answer. Sending the same request again is safe."
    return api.create_response(request, {"detail": detail}, status=503)

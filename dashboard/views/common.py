"""What all pages share."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from django import forms
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.template.loader import render_to_string

from dashboard.models import User
from deadletters.filters import Page, page
from deadletters.models import Batch, BatchStatus, Cause, Letter, LetterStatus
from evidence.access import Actor
from evidence.catalog import catalog
from evidence.errors import Invalid
from evidence.values import storable_text

Form = TypeVar("Form", bound=forms.Form)

PAGE_SIZE = 50
COUNT_UP_TO = 10_000  # past this, a tab of ended work says so instead of counting on


def actor(request: HttpRequest) -> Actor:
    assert isinstance(request.user, User)
    return request.user.actor("page")


def operator(request: HttpRequest) -> Actor:
    acting = actor(request)
    acting.require("settle letters")
    return acting


def filters_of(query: QueryDict) -> dict[str, str]:
    return {name: str(value) for name, value in query.items() if value and name != "cursor"}


def page_of(request: HttpRequest, rows: QuerySet) -> Page:
    return page(rows, request.GET.get("cursor"), PAGE_SIZE)


def tabs(rows: QuerySet, choices: list[tuple[Any, Any]]) -> list[dict]:
    """Counts as navigation. The first status, the work at hand, is counted to its end."""
    found = []
    for place, (value, label) in enumerate(choices):
        having, more = rows.filter(status=value), False
        if place == 0:
            count = having.count()
        elif (count := having[: COUNT_UP_TO + 1].count()) > COUNT_UP_TO:
            count, more = COUNT_UP_TO, True
        found.append({"value": value, "label": label, "count": count, "more": more})
    return found


def read(form: type[Form], data: QueryDict) -> dict[str, Any]:
    """A form's cleaned data, or a refusal that names the field."""
    bound = form({name: storable_text(str(value)) for name, value in data.items()})
    for name, errors in bound.errors.items():
        raise Invalid(name, str(errors[0]))
    return bound.cleaned_data


def saved(request: HttpRequest, form: forms.ModelForm, save: Callable[..., None]) -> bool:
    """Pass a posted form's row to its service. What that finds wrong goes beside the field."""
    if request.method != "POST":
        return False
    acting = operator(request)
    try:
        if form.is_valid():
            save(form.instance, actor=acting)
    except Invalid as error:
        form.add_error(error.field, error.problem)
    return form.is_valid()


def unheard_of(filters: Any) -> dict[str, str]:
    """The names in a rule or a schedule that neither nixie.toml nor any letter has."""
    known: dict[str, Any] = {
        "workflow": catalog().workflows,
        "tool": catalog().tools,
        "provider": catalog().providers,
    }
    given = {name: getattr(filters, name, "") for name in known}
    return {
        name: value
        for name, value in given.items()
        if value and value not in known[name] and not Cause.objects.filter(**{name: value}).exists()
    }


def navigation(request: HttpRequest) -> dict[str, Callable[[], dict[str, int]]]:
    @cache
    def counts() -> dict[str, int]:
        waiting = [BatchStatus.AWAITING_APPROVAL, BatchStatus.HALTED]
        return {
            "letters": Letter.objects.filter(status=LetterStatus.PENDING_REVIEW).count(),
            **Batch.objects.filter(status__in=waiting).aggregate(batches=Count("pk")),
        }

    return {"waiting": counts}


def problem(request: HttpRequest, title: str, detail: str, status: int) -> HttpResponse:
    """Needs no database, which may be the problem."""
    if request.headers.get("HX-Request"):
        return HttpResponse(storable_text(f"{title}. {detail}"), "text/plain", status=status)
    return HttpResponse(
        render_to_string("problem.html", {"title": title, "detail": storable_text(detail)}),
        status=status,
    )


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    detail = "The form is from an older sign-in or another site. Reload its page and try again."
    return problem(request, "Nothing was changed", detail, 403)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = "The request is too large, or its host name is not in NIXIE_ALLOWED_HOSTS."
    return problem(request, "Nothing was changed", detail, 400)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, "Not allowed", "Your role does not allow this.", 403)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return problem(request, "Not found", "There is nothing at this address.", 404)


def server_error(request: HttpRequest) -> HttpResponse:
    return problem(request, "Nixie failed", "The web server's log has the cause.", 500)

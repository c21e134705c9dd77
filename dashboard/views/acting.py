"""Who acts through a page."""

from django.http import HttpRequest

from dashboard.models import User
from evidence.access import Actor


def actor(request: HttpRequest) -> Actor:
    """The signed-in person, whatever their role."""
    assert isinstance(request.user, User)
    return request.user.actor("page")


def operator(request: HttpRequest) -> Actor:
    """The signed-in person, or a refusal if they may only look."""
    person = actor(request)
    person.require("settle letters")
    return person

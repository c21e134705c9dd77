"""Reads the token that a request to the API or for the metrics carries."""

from django.http import HttpRequest
from ninja.security import HttpBearer

from dashboard.access import accounts
from evidence import teams
from evidence.access import Actor


class TokenAuth(HttpBearer):
    """Called with a request, it gives the actor that the bearer token stands for, or None."""

    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        """None for a token that is unknown or no longer works. Else the request has its reach."""
        actor = accounts.authenticate(token)
        if actor:
            teams.switch_to(actor.teams)
        return actor

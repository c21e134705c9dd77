"""Nixie's client: a guard for agents that run in your own process, and the HTTP API.

`nixie_client.celery` reports a Celery app's failures, and `nixie_client.testing` stands in for
the server.
"""

from nixie_client.api import Client, Letter, Run, Step
from nixie_client.context import Call, carry, current_call, current_run
from nixie_client.effects import effect
from nixie_client.errors import NixieError, NotGuarded, Refused, Stopped, Unstorable, Waiting
from nixie_client.runs import GuardedRun

__all__ = [
    "Call",
    "Client",
    "GuardedRun",
    "Letter",
    "NixieError",
    "NotGuarded",
    "Refused",
    "Run",
    "Step",
    "Stopped",
    "Unstorable",
    "Waiting",
    "carry",
    "current_call",
    "current_run",
    "effect",
]

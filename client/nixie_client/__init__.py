"""A client for Nixie's HTTP API. `nixie_client.celery` reports a Celery app's failures to it."""

from nixie_client.api import Client, Letter, Run, Step
from nixie_client.errors import NixieError, Stopped

__all__ = ["Client", "Letter", "NixieError", "Run", "Step", "Stopped"]

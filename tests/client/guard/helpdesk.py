"""Somebody's Celery app, which Nixie wakes. It runs in a process of its own."""

import os

from celery import Celery
from nixie_client import Client

from tests.client.guard.shop import support
from tests.docs.blocks import blocks

app = Celery("helpdesk", broker=os.environ["HELPDESK_BROKER"], fixups=[])
exec(
    blocks("docs/guides/agents/guard-resuming.md", "python")[1],
    {"app": app, "nixie": Client(), "support": support},
)

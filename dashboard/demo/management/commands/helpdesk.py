"""`nixie helpdesk`: the demo's guarded agent."""

import logging
import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from dashboard.runtime import home


class Command(BaseCommand):
    """It reaches Nixie only over HTTP, as any agent does."""

    help = "The demo's guarded agent. `nixie demo` starts this."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """The address of the demo's Nixie."""
        parser.add_argument("url")

    def handle(self, *, url: str, **_: Any) -> None:
        """Work until stopped, or until a ticket kills the process."""
        sys.path.insert(0, str(settings.ASSETS / "client"))  # it need not be installed
        from nixie_client import Client

        from dashboard.demo import helpdesk

        logging.getLogger("nixie_client").disabled = True  # its stops are meant, and on the desk
        nixie = Client(url, os.environ["DEMO_AGENT_TOKEN"], spool=home.path() / "spool")
        helpdesk.work(nixie, url)

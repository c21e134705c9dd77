"""`nixie web`: the web server's process."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from dashboard.access.sso import provider
from dashboard.runtime import web
from dashboard.web import prefix
from evidence.catalog import catalog


class Command(BaseCommand):
    """Runs gunicorn."""

    help = "Serve the pages and the API."

    def add_arguments(self, parser: ArgumentParser) -> None:
        """--host and --port."""
        web.add_address(parser)

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        """Check the configuration, then serve until stopped."""
        catalog().check_secrets()
        prefix.check()
        provider.check()
        web.ensure_secret_key()
        web.Server(web.listen(host, port)).run()

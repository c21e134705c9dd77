"""`nixie up`: all of Nixie on one machine."""

import os
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.db import connection

from dashboard.access.sso import provider
from dashboard.models import User
from dashboard.notices import outbox
from dashboard.runtime import database, home, supervisor, web
from dashboard.web import prefix
from dashboard.worker import broker, workflow_names
from dashboard.worker.options import worker_settings
from evidence.catalog import catalog
from evidence.config import config


class Command(BaseCommand):
    """Prepares for the supervisor. The demo overrides `configure`, `prepare` and `parts`."""

    help = "Run everything: database, migrations, web server, worker and scheduler."
    requires_system_checks = []
    stopped_last: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """--host and --port."""
        web.add_address(parser)

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        """Get the database ready, then become the supervisor of the parts."""
        url = web.local_url(host, port)
        os.environ["NIXIE_URL"] = settings.PUBLIC_URL or url  # for the parts' links
        # The port is held meanwhile, so that nothing else is given it.
        with supervisor.alone_in_the_home(), web.listen(host, port):
            self.configure()
            web.ensure_secret_key()
            with database.running():
                database.migrate()
                broker.check()
                workflow_names.check(worker_settings()["workflows"])
                advice = self.prepare()
                connection.close()
        lines = [
            f"Nixie is running at {settings.PUBLIC_URL or url}/",
            *advice,
            f"Its files are in {home.path()}. Ctrl-C stops it.",
        ]
        plan = supervisor.Plan(
            commands=self.parts(host, port),
            stopped_last=self.stopped_last,
            frozen_after=config().engine.frozen_after,
            url=url,
            greeting="\n".join(lines),
        )
        supervisor.hand_over(plan)

    def configure(self) -> None:
        """Runs before the database starts, to refuse a bad configuration early."""
        catalog().check_secrets()
        outbox.check()
        prefix.check()
        provider.check()

    def prepare(self) -> list[str]:
        """Runs once the database is migrated. Returns what to say about signing in."""
        if config().sso or User.objects.exists():
            return []
        return ["To sign in, first make an account: nixie user add NAME --role admin"]

    def parts(self, host: str, port: int) -> list[list[str]]:
        """The commands to keep running."""
        return [["web", f"--host={host}", f"--port={port}"], ["worker"], ["scheduler"]]

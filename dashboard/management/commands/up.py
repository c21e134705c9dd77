"""`nixie up`: all of Nixie on one machine."""

import fcntl
import os
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

import httpx
from django.conf import settings
from django.core.management import BaseCommand
from django.db import connection

from dashboard.access.sso import provider
from dashboard.models import User
from dashboard.notices import outbox
from dashboard.runtime import database, files, home, web
from dashboard.runtime.supervisor import Part, Supervisor
from dashboard.web import prefix
from dashboard.worker import broker, workflow_names
from dashboard.worker.options import worker_settings
from evidence.catalog import catalog
from evidence.config import config
from evidence.errors import ConfigError


class Command(BaseCommand):
    """Supervises the parts. The demo overrides `configure`, `prepare` and `parts`."""

    help = "Run everything: database, migrations, web server, worker and scheduler."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """--host and --port."""
        web.add_address(parser)

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        """Get the database ready, then keep the parts running until a signal comes."""
        url = web.local_url(host, port)
        os.environ["NIXIE_URL"] = settings.PUBLIC_URL or url  # for the parts' links
        with ExitStack() as stack:
            _lock_the_home(stack)
            with web.listen(host, port):  # held meanwhile, so that nothing else is given it
                self.configure()
                web.ensure_secret_key()
                cluster = stack.enter_context(database.running())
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
            supervisor = Supervisor(self.parts(host, port), cluster)
            supervisor.run(
                is_ready=lambda: _answers(url), announce=lambda: print(*lines, sep="\n", flush=True)
            )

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

    def parts(self, host: str, port: int) -> list[Part]:
        """The processes to keep running."""
        return [Part("web", f"--host={host}", f"--port={port}"), Part("worker"), Part("scheduler")]


def _lock_the_home(stack: ExitStack) -> None:
    try:
        stack.enter_context(files.locked(home.path() / "up.lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
    except BlockingIOError:
        raise ConfigError(f"Nixie is already running in {home.path()}") from None


def _answers(url: str) -> bool:
    try:
        answer = httpx.get(f"{url}/healthz/engine", headers={"Host": "localhost"}, trust_env=False)
    except httpx.TransportError:
        return False
    return answer.is_success

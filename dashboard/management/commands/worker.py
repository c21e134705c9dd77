"""`nixie worker`: the process that makes the calls."""

import os
import warnings
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from celery.exceptions import SecurityWarning
from django.core.management import BaseCommand

from dashboard.worker import broker, workflow_names
from dashboard.worker.app import app
from dashboard.worker.options import DEFAULT_CONCURRENCY, worker_settings
from evidence.catalog import catalog


class Command(BaseCommand):
    """Runs a Celery worker with the engine inside it."""

    help = "Carry out runs. SIGTERM stops new calls and lets those in flight finish."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        """Flags that override NIXIE_CONCURRENCY, NIXIE_TOOLS and NIXIE_WORKFLOWS."""
        parser.add_argument(
            "--concurrency",
            metavar="N",
            help=f"runs in flight at once; default: NIXIE_CONCURRENCY, or {DEFAULT_CONCURRENCY}",
        )
        parser.add_argument("--tools", metavar="A,B", help="call only these")
        parser.add_argument("--workflows", metavar="A,B", help="take only runs of these")

    def handle(self, **options: Any) -> None:
        """Check the configuration, then work until stopped."""
        for name in ("concurrency", "tools", "workflows"):
            if options[name]:
                os.environ[f"NIXIE_{name.upper()}"] = options[name]
        settings = worker_settings()
        catalog().check_secrets(settings["tools"])
        workflow_names.check(settings["workflows"])
        broker.check()
        with suppress(AttributeError, OSError):
            # A woken thread must wait for the interpreter anyway, so it should not push in.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # Celery warns root because of pickled messages, and only JSON is accepted here.
        warnings.simplefilter("ignore", SecurityWarning)
        worker = app.Worker(
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        worker.start()
        raise SystemExit(worker.exitcode)

import os
import warnings
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from celery.exceptions import SecurityWarning
from django.core.management import BaseCommand

from dashboard.worker import broker
from dashboard.worker.app import DEFAULT_CONCURRENCY, app, worker_settings
from evidence.catalog import catalog


class Command(BaseCommand):
    help = "Carry out runs. SIGTERM stops new calls and lets those in flight finish."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--concurrency",
            metavar="N",
            help=f"runs in flight at once; default: NIXIE_CONCURRENCY, or {DEFAULT_CONCURRENCY}",
        )
        parser.add_argument("--tools", metavar="A,B", help="call only these")
        parser.add_argument("--workflows", metavar="A,B", help="take only runs of these")

    def handle(self, **options: Any) -> None:
        for name in filter(options.get, ("concurrency", "tools", "workflows")):
            os.environ[f"NIXIE_{name.upper()}"] = options[name]
        catalog().check_secrets(worker_settings()["tools"])
        broker.check()
        with suppress(AttributeError, OSError):
            # A woken thread must wait for the interpreter anyway, so it should not push in.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # Celery warns root because of pickled messages, and only JSON is accepted here.
        warnings.simplefilter("ignore", SecurityWarning)
        alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
        worker = app.Worker(quiet=True, redirect_stdouts=False, **alone)
        worker.start()
        raise SystemExit(worker.exitcode)

"""`nixie standins`: the world outside the demo's Nixie."""

import os
import threading
from typing import Any

from django.core.management import BaseCommand

from dashboard.demo import past_letters
from dashboard.demo.ledger import Ledger
from dashboard.demo.standins import StandIns
from dashboard.demo.traffic import Traffic
from dashboard.runtime import home


class Command(BaseCommand):
    """One process for both, so that the traffic can plan the providers' mishaps."""

    help = "The demo's providers and customers. `nixie demo` starts this."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        """Serve, and start runs, until stopped."""
        stand_ins = StandIns(Ledger(home.path() / "ledger.jsonl"), os.environ["DEMO_TOKEN"])
        server = stand_ins.serve(
            smtp_port=int(os.environ["DEMO_SMTP_PORT"]), http_port=int(os.environ["DEMO_HTTP_PORT"])
        )
        if past_letters.are_the_only_work():
            stand_ins.tickets.add_trouble()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        Traffic(stand_ins).flow()

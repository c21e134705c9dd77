import os
import threading
from typing import Any

from django.core.management import BaseCommand

from dashboard.demo.ledger import Ledger
from dashboard.demo.standins import StandIns
from dashboard.demo.traffic import Traffic
from dashboard.runtime import home


class Command(BaseCommand):
    help = "The demo's providers and customers. `nixie demo` starts this."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        stand_ins = StandIns(Ledger(home.path() / "ledger.jsonl"), os.environ["DEMO_TOKEN"])
        server = stand_ins.serve(*(int(os.environ[f"DEMO_{p}_PORT"]) for p in ("SMTP", "HTTP")))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        Traffic(stand_ins).flow()

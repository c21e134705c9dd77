"""The periodic work, and when it is worth waking a worker for it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from dashboard.measures import rollups
from dashboard.models import Schedule
from dashboard.notices import alerts, outbox, schedules
from dashboard.worker import housekeeping
from deadletters import retention, rules, waves
from deadletters.models import Rule
from deadletters.outside import handback
from evidence import proof, providers
from evidence.engine import statements


@dataclass(frozen=True)
class Chore:
    do: Callable[[], None]
    every: float  # seconds
    wanted: Callable[[], object] = lambda: True  # cheap; the scheduler asks it first
    turn: threading.Lock = field(default_factory=threading.Lock)


FOR_WORKERS = {
    "batches": Chore(waves.advance, 1, waves.active),
    "doubts": Chore(proof.sweep, 2, proof.has_work),
    "deadlines": Chore(providers.release_expired, 5, statements.has_lanes),
    "sources": Chore(handback.sweep, 10, lambda: handback.overdue().exists()),
    "rules": Chore(rules.apply, 5, Rule.objects.filter(enabled=True).exists),
    "measures": Chore(rollups.roll_up, 15),
    "reports": Chore(schedules.report_due, 15, Schedule.objects.exists),
    "retention": Chore(retention.sweep, 60, retention.jobs),
    "leftovers": Chore(housekeeping.tidy, 3600),
}

# The scheduler does these itself, since an alert may be about the workers or their broker.
FOR_THE_SCHEDULER = {"alerts": Chore(alerts.watch, 10), "outbox": Chore(outbox.send_due, 3)}

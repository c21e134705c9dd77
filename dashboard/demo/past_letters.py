"""A day of settled letters for a new demo, so that its letter charts have points that open rows."""

import random
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F

from dashboard.access.accounts import COMMAND_LINE
from dashboard.models import Rollup
from deadletters.models import Letter
from deadletters.outside import intake, records
from evidence.models import Run

SOURCE = "demo-history"
SPELLS = range(28, 24 * 60, 300)  # minutes ago, when mail was slow
LETTERS_IN_A_SPELL = 12
OTHER_LETTERS = 60

_GREYLISTED = ("renewal", "mail", "exhausted", "smtp_451 4.7.1", "451 4.7.1 Try again later")
_OTHERS = [
    ("renewal", "mail", "rejected", "smtp_550 5.1.1", "550 5.1.1 No such mailbox"),
    ("renewal", "charge", "rejected", "expired_card", "The card has expired."),
    ("support", "route", "invalid_output", "schema", "The reply names no tool."),
]


def store(now: datetime) -> list[Letter]:
    """Take them in as work that ran elsewhere, each dated as if it had come in its time."""
    dice = random.Random(1)
    failures = [
        (_GREYLISTED, "replayed", spell + dice.uniform(-5, 5))
        for spell in SPELLS
        for _ in range(LETTERS_IN_A_SPELL)
    ]
    for _ in range(OTHER_LETTERS):
        status = dice.choice(["replayed", "discarded"])
        failures.append((dice.choice(_OTHERS), status, dice.uniform(5, 23 * 60)))
    failures.sort(key=lambda failure: failure[2], reverse=True)
    past = []
    for number, (failure, status, minutes_ago) in enumerate(failures, start=1):
        arrived_at = now - timedelta(minutes=minutes_ago)
        in_review = timedelta(minutes=min(dice.uniform(8, 90), 0.8 * minutes_ago))
        times = {"enqueuedAt": arrived_at, "settledAt": arrived_at + in_review}
        past.append(records.read(_record(number, *failure) | times | {"status": status}))
    intake.take(past, actor=COMMAND_LINE)
    letters = Letter.objects.filter(run__source=SOURCE)
    letters.update(arrived_at=F("created_at"))
    return list(letters.select_related("cause"))


def are_the_only_work() -> bool:
    """Whether the demo is new: none of its agents has started a run."""
    return not Run.objects.exclude(source=SOURCE).exists()


def backlog(letters: list[Letter], at: datetime) -> Iterator[Rollup]:
    """The sample that would have been taken then. The other charts are rolled up from the rows."""
    causes = Counter(
        letter.cause for letter in letters if letter.arrived_at <= at < (letter.settled_at or at)
    )
    for cause, count in causes.items():
        yield Rollup(
            measure="backlog",
            start=at,
            workflow=cause.workflow,
            provider=cause.provider,
            line=str(cause.pk),
            count=count,
            sample_data=True,
        )


def _record(
    number: int, workflow: str, tool: str, reason: str, code: str, message: str
) -> dict[str, Any]:
    provider = {"mail": "mail", "charge": "payments", "route": "model"}[tool]
    return {
        "taskId": f"earlier-{workflow}-{number}",
        "source": SOURCE,
        "workflow": workflow,
        "originalPayload": {"number": number},
        "failureReason": {
            "reason": reason,
            "tool": tool,
            "provider": provider,
            "errorCode": code,
            "errorMessage": message,
        },
        "executionTrace": {"completedSteps": []},
    }

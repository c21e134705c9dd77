"""What a new demo starts with, before its agents run."""

import math
import random
from collections.abc import Iterator
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from dashboard.access.accounts import COMMAND_LINE
from dashboard.demo import past_calls, past_letters
from dashboard.demo.standins import OPERATORS
from dashboard.measures import rollups
from dashboard.models import Rollup, Schedule
from dashboard.notices import schedules
from deadletters.models import Rule
from deadletters.rules import editing

_INVALID = {"invalid_actions": "mail · v3", "invalid_outputs": "route · v3"}


@transaction.atomic
def seed() -> None:
    """Store a day of history for the charts, a rule and a schedule."""
    rollups.add(_history())
    past_calls.store(timezone.now())
    editing.save(Rule(name="Replay when mail is back", provider="mail"), actor=COMMAND_LINE)
    schedules.save(Schedule(name="Morning handover", recipients=OPERATORS), actor=COMMAND_LINE)


def _history() -> Iterator[Rollup]:
    """A made-up day for the charts, which label it as demo data."""
    dice = random.Random(1)
    now = timezone.now()
    letters = past_letters.store(now)
    for minutes_ago in [*range(1, 60), *range(60, 24 * 60, 5)]:
        usual = {"start": now - timedelta(minutes=minutes_ago), "sample_data": True}
        bump = math.exp(-(((minutes_ago % 300 - 28) / 5) ** 2))  # a slow spell every five hours
        age = dice.uniform(0.4, 2) + 24 * bump
        yield Rollup(measure=rollups.SAMPLES, count=1, **usual)
        yield from past_letters.backlog(letters, now - timedelta(minutes=minutes_ago))
        for measure, line in _INVALID.items():
            if dice.random() < 0.06:
                yield Rollup(measure=measure, line=line, count=1, **usual)
        yield Rollup(measure="queue_age", count=1, total=age, peak=age, **usual)
        yield Rollup(measure="waiting_steps", line="Under 10 s", count=round(2 * age), **usual)
        for measure, mean in {"enqueue_time": 0.05, "evidence_time": 0.3 + 2 * bump}.items():
            took = mean * dice.uniform(0.8, 1.2)
            yield Rollup(measure=measure, count=20, total=20 * took, peak=4 * took, **usual)
        for name, share in {"mail": 0.02 + 0.4 * bump, "model": 0.08, "payments": 0.04}.items():
            for measure, scale in {"retry_rate": 200, "unknown_share": 12}.items():
                hits = round(scale * share * dice.uniform(0.75, 1.25))
                yield Rollup(
                    measure=measure, provider=name, line=name, count=200, total=hits, **usual
                )

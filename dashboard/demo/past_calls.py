"""A made-up day of model calls for a new demo, in which a bad prompt came and was taken back."""

import random
from datetime import datetime, timedelta
from typing import Any

from dashboard.costs import cells
from dashboard.demo import past_letters
from dashboard.models import CauseRollup, PromptRollup
from deadletters.models import CallOutcome, Letter
from deadletters.spending import prices
from deadletters.spending.amounts import Spend
from deadletters.spending.prices import Tariff, Tokens
from evidence.config import config

BAD_PROMPT = range(15, 50)  # minutes ago, when the support agent had its prompt v4
TRIAL = range(300, 420)  # when onboarding tried a model that has no price
CALL = Tokens(input_tokens=4300, output_tokens=90, cache_read_tokens=4096)
MODEL = "stand-in-1"


def store(now: datetime) -> None:
    """Add the calls, and charge each of the demo's past letters with one."""
    dice = random.Random(1)
    calls = []
    for minutes_ago in [*range(1, 60), *range(60, 24 * 60, 20)]:
        at = now - timedelta(minutes=minutes_ago)
        minutes = 1 if minutes_ago < 60 else 20
        if minutes_ago in BAD_PROMPT:
            calls += _stretch(dice, at, minutes, "support", "v4", invalid=0.55, failing=0.3)
        else:
            calls += _stretch(dice, at, minutes, "support", "v3")
        calls += _stretch(dice, at, minutes, "renewal", "v7")
        model = "stand-in-2-preview" if minutes_ago in TRIAL else MODEL
        calls += _stretch(dice, at, minutes, "onboarding", "v7", model=model)
    cells.add_prompts(calls)

    failures = [
        CauseRollup(
            start=letter.arrived_at,
            workflow=letter.cause.workflow,
            provider=letter.cause.provider,
            cause=letter.cause_id,
            letters=1,
            sample_data=True,
            **_spent(1, MODEL, letter.arrived_at),
        )
        for letter in Letter.objects.filter(run__source=past_letters.SOURCE).select_related("cause")
    ]
    cells.add_causes(failures)


def _stretch(
    dice: random.Random,
    at: datetime,
    minutes: int,
    workflow: str,
    prompt_version: str,
    *,
    model: str = MODEL,
    invalid: float = 0.02,
    failing: float = 0.01,
) -> list[PromptRollup]:
    """`invalid` is the share of runs that need a second call, and `failing` of those that fail."""
    runs = dice.randint(6, 12) * minutes
    bad_calls = sum(dice.random() < invalid for _ in range(runs))
    place = {
        "start": at,
        "workflow": workflow,
        "provider": "model",
        "model": model,
        "prompt_version": prompt_version,
        "sample_data": True,
    }
    answered = PromptRollup(
        outcome=CallOutcome.ANSWERED,
        runs=runs,
        failed_runs=sum(dice.random() < failing for _ in range(runs)),
        **place,
        **_spent(runs, model, at),
    )
    if not bad_calls:
        return [answered]
    unusable = PromptRollup(outcome=CallOutcome.INVALID, **place, **_spent(bad_calls, model, at))
    return [answered, unusable]


def _spent(calls: int, model: str, at: datetime) -> dict[str, Any]:
    usd = None
    if model in config().prices:  # and so the list of prices is never loaded for a made-up model
        usd = prices.cost(CALL, Tariff(model, model, endpoint=""), at)
    return vars(Spend.alike(calls, CALL, usd))

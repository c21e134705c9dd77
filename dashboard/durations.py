"""Lengths of time in words, for pages and for alerts."""

from datetime import datetime

from django.utils import timezone

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def age(moment: datetime) -> str:
    """How far a moment is from now, in either direction."""
    return lasting(abs((timezone.now() - moment).total_seconds()))


def lasting(seconds: float) -> str:
    """A whole number of one unit, rounded down: "90 min", "2 h", "47 h", "2 d"."""
    if seconds >= 2 * DAY:
        return f"{seconds // DAY:.0f}\u00a0d"
    if seconds >= 2 * HOUR:
        return f"{seconds // HOUR:.0f}\u00a0h"
    if seconds >= MINUTE:
        return f"{seconds // MINUTE:.0f}\u00a0min"
    return f"{seconds:.0f}\u00a0s"

"""Lengths of time in words, for pages and for alerts."""

from datetime import datetime

from django.utils import timezone

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": 1}


def age(moment: datetime) -> str:
    """How far a moment is from now, in either direction."""
    return lasting(abs((timezone.now() - moment).total_seconds()))


def lasting(seconds: float) -> str:
    """Rounded down, the more the longer it is: "40 s", "90 min", "2 h 30 min", "2 d 5 h"."""
    if seconds >= 2 * DAY:
        return _in_units(seconds, "d", "h")
    if seconds >= 2 * HOUR:
        return _in_units(seconds, "h", "min")
    if seconds >= MINUTE:
        return _in_units(seconds, "min")
    return f"{seconds:.0f}\u00a0s"


def exactly(seconds: float) -> str:
    """A length that someone has set, with nothing left out: "1 min 30 s"."""
    if seconds < MINUTE:
        return f"{seconds:g}\u00a0s"
    return _in_units(round(seconds), *_UNITS)


def _in_units(seconds: float, *units: str) -> str:
    parts = []
    for unit in units:
        count, seconds = divmod(seconds, _UNITS[unit])
        if count:
            parts.append(f"{count:.0f}\u00a0{unit}")
    return "\u00a0".join(parts)

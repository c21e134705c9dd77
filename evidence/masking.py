"""Keeps this deployment's secrets out of what is shown, logged or stored.

Where a function takes `also`, those are further values to mask, such as a payload's own secrets.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from evidence import redaction
from evidence.catalog import catalog
from evidence.context.metadata import LONGEST_VALUE
from evidence.redaction import MASK, is_secret_key, secrets_in
from evidence.values import storable_text

__all__ = [
    "MASK",
    "configured_secrets",
    "is_secret_key",
    "mask",
    "mask_metadata",
    "mask_text",
    "mask_values",
    "safe_text",
    "secrets_in",
]

_LONGEST_SECRET = 10_000  # characters


@cache
def configured_secrets() -> list[str]:
    """The deployment's secret values, read once."""
    return catalog().secret_values()


def mask_values(text: str, also: Iterable[str] = ()) -> str:
    """Mask known secret values only, and guess at nothing."""
    return redaction.mask_values(text, [*configured_secrets(), *also])


def mask_text(text: str, also: Iterable[str] = ()) -> str:
    """Mask known secret values, and whatever else looks like a secret."""
    return redaction.mask_text(text, [*configured_secrets(), *also])


def safe_text(text: str, limit: int, also: Iterable[str] = ()) -> str:
    """Text from outside, fit to store: masked before it is cut, so no half of a secret stays."""
    if not text:
        return text
    masked = mask_text(text[: limit + _LONGEST_SECRET], also)
    return storable_text(masked, limit)


def mask_metadata(metadata: dict[str, str], payload: Any = None) -> dict[str, str]:
    """A run's metadata without its own secrets or those of its `payload`, still within limits."""
    if not metadata:
        return {}
    masked = mask(metadata, secrets_in(payload))
    return {name: value[:LONGEST_VALUE] for name, value in masked.items() if MASK not in name}


def mask(value: Any, also: Iterable[str] = ()) -> Any:
    """A copy of a JSON value with its secrets masked."""
    if not value:
        return value
    return redaction.mask(value, configured_secrets(), also)

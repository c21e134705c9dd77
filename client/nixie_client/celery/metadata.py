"""A task's metadata and its OpenTelemetry trace, from the headers of its message."""

import logging
import re
from typing import Any
from uuid import UUID

from nixie_client.tracing import current_trace, trace_in
from nixie_client.values import storable_text

logger = logging.getLogger("nixie_client")

HEADER = "nixie_metadata"

# Nixie's limits. It would refuse the whole report for one entry beyond them.
MAX_NAMES = 20
LONGEST_VALUE = 256
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


def metadata_of(headers: dict[str, Any]) -> dict[str, str]:
    """What the sender gave, as far as Nixie takes it. Nothing in it can cost a task its report."""
    trace = trace_in(headers.get("traceparent")) or current_trace()
    given = headers.get(HEADER) or {}
    if not isinstance(given, dict):
        logger.warning("The header %s is no dict, and is left out.", HEADER)
        return trace
    metadata: dict[str, str] = {}
    for name, value in given.items():
        if len(metadata) < MAX_NAMES and _fits(name, value):
            metadata[name] = str(value)
        elif value is not None:
            logger.warning("Nixie cannot take %r of the header %s. It is left out.", name, HEADER)
    return trace | metadata


def _fits(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return False
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        return False
    return storable_text(str(value), LONGEST_VALUE) == str(value)

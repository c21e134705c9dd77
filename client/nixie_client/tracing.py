"""Passes the current OpenTelemetry trace on to Nixie. It needs no OpenTelemetry installed."""

import re
import sys
from collections.abc import Mapping
from typing import Any

from nixie_client.errors import Unstorable
from nixie_client.values import as_payload

TRACE_ID = "trace_id"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")  # W3C Trace Context


def current_trace() -> dict[str, str]:
    """The id of the trace that this code runs in, if there is one, as metadata."""
    tracing = sys.modules.get("opentelemetry.trace")  # nothing is traced until it is imported
    if tracing is None:
        return {}
    span = tracing.get_current_span().get_span_context()
    if not span.is_valid:
        return {}
    return {TRACE_ID: tracing.format_trace_id(span.trace_id)}


def trace_in(traceparent: Any) -> dict[str, str]:
    """The id of the trace that a `traceparent` header names, if it names one, as metadata."""
    if found := _TRACEPARENT.match(str(traceparent)):
        return {TRACE_ID: found[1]}
    return {}


def as_metadata(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """A run's metadata as JSON. Nixie checks its names and values."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"metadata is a dict of names and short strings, and {given!r} is none.")
    try:
        return as_payload(given or {})
    except Unstorable as error:
        raise Unstorable(f"The run's metadata cannot be stored: {error}.") from None


def with_trace(body: dict[str, Any]) -> dict[str, Any]:
    """A run or a record, with the current trace in its metadata unless that names one itself."""
    metadata = current_trace() | as_metadata(body.get("metadata"))
    if not metadata:
        return body
    return body | {"metadata": metadata}

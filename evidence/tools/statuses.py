"""What an HTTP status, with its headers and body, says about a call."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from django.utils import timezone

from evidence.receipts import Outcome, Receipt
from evidence.values import loads

_STILL_RUNNING = re.compile(r"concurrent|in.progress|in_use|outstanding", re.IGNORECASE)
_KEY_REUSED = re.compile(
    r"idempotency_error|invalid_idempotent_request"
    r"|(idempot|key).{0,80}(already (been )?used|re-?use|mismatch|different|same param)"
    r"|(re-?use|mismatch|different).{0,80}idempot",
    re.IGNORECASE,
)
_NO_MONEY = re.compile(
    r"insufficient_quota|credit.balance|spend.limit|usage.limit|billing_(error|hard_limit)",
    re.IGNORECASE,
)


def of_effect(status: int, headers: Mapping[str, str], body: str, *, keyed: bool) -> Receipt:
    """A status other than 2xx. `keyed` says that the provider honours our idempotency key."""
    receipt = _refusal(status, headers, body)
    should_retry = headers.get("stripe-should-retry")
    running = status == 409 and _STILL_RUNNING.search(receipt.reply)
    if status in (400, 409, 422) and not running and _KEY_REUSED.search(receipt.reply):
        # This payload is refused, but an earlier one went in under the key.
        return replace(receipt, outcome=Outcome.UNKNOWN, final=True)
    if status in (401, 403, 307, 308):
        return replace(receipt, config=True)
    if not 400 <= status < 500 or running or (status == 409 and keyed):
        stored = should_retry == "false" or headers.get("idempotent-replayed") == "true"
        return replace(receipt, outcome=Outcome.UNKNOWN, final=stored)
    if status in (408, 421, 425, 429) or should_retry == "true":
        return replace(receipt, outcome=Outcome.RETRYABLE)
    return receipt


def of_model(status: int, headers: Mapping[str, str], body: str) -> Receipt:
    """An error from a model's API. One inside a stream carries the status 200."""
    receipt = _refusal(status, headers, body)
    if status in (401, 402, 403, 404) or (status < 500 and _NO_MONEY.search(receipt.reply)):
        return replace(receipt, config=True)
    if status in (408, 409, 429, 529) or re.search("overloaded|rate_limit", receipt.code):
        return replace(receipt, outcome=Outcome.RETRYABLE)
    if 400 <= status < 500 or receipt.code == "invalid_request_error":
        return receipt
    return replace(receipt, outcome=Outcome.UNKNOWN)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, or a date; junk counts as nothing. The engine caps it."""
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", text := headers.get(name, "").strip(), re.ASCII):
            return float(text) / unit
    with suppress(ValueError, TypeError, OverflowError):
        return max((parsedate_to_datetime(text) - timezone.now()).total_seconds(), 0)
    return None


def _refusal(status: int, headers: Mapping[str, str], body: str) -> Receipt:
    error = _error_in(body)
    code = _first_text(error, "code", "name", "type", "ErrorCode")
    words = _first_text(error, "message", "Message", "detail", "title", "error")
    return Receipt(
        Outcome.REJECTED,
        code if re.fullmatch(r"[\w.-]{1,100}", code) else f"http_{status}",
        f"HTTP {status}: {words}" if words else f"HTTP {status}",
        reply=body[:20_000],
        retry_after=retry_after(headers),
    )


def _error_in(body: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(found := loads(body), dict):
            return found["error"] if isinstance(found.get("error"), dict) else found
    return {}


def _first_text(error: dict[str, Any], *names: str) -> str:
    found = (error.get(name) for name in names)
    return next((str(value) for value in found if value and isinstance(value, str | int)), "")

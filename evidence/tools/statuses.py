"""What an HTTP status, with its headers and body, says about a call."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.utils import timezone

from evidence.receipts import PLAIN_NUMBER, REPEAT, Outcome, Receipt, seconds_to_wait
from evidence.tools import paths
from evidence.values import loads

_STILL_RUNNING = re.compile(r"concurrent|in.progress|in_use|outstanding", re.IGNORECASE)
_KEY_REUSED = re.compile(
    r"idempotency_error|invalid_idempotent_request|IdempotentRequestError|duplicate_request_id"
    r"|(idempot|key).{0,80}(already (been )?used|re-?use|mismatch|different|same param)"
    r"|(re-?use|mismatch|different|(not|n't) match).{0,80}idempot",
    re.IGNORECASE,
)
_NO_MONEY = re.compile(
    r"insufficient_quota|credit.balance|spend.limit|usage.limit|billing_(error|hard_limit)",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate.?limit", re.IGNORECASE)

UNSTATED_WAIT = 60  # what GitHub asks for where its rate limit names no time


def of_effect(status: int, headers: Mapping[str, str], body: str, *, keyed: bool) -> Receipt:
    """A status other than 2xx. `keyed` says that the provider honours our idempotency key."""
    receipt = _refusal(status, headers, body)
    should_retry = headers.get("stripe-should-retry")
    still_running = status == 409 and _STILL_RUNNING.search(receipt.reply)
    key_reused = status in (400, 409, 422) and _KEY_REUSED.search(receipt.reply)
    if key_reused and not still_running:
        # This payload is refused, but an earlier one went in under the key.
        return replace(receipt, outcome=Outcome.UNKNOWN, final=True)
    if status == 403 and _is_rate_limit(headers, receipt.message):
        wait = UNSTATED_WAIT if receipt.retry_after is None else receipt.retry_after
        return replace(receipt, outcome=Outcome.RETRYABLE, retry_after=wait)
    if status in (401, 403, 307, 308):  # the token or the address is wrong
        return replace(receipt, config=True)
    conflicts_over_key = status == 409 and keyed
    if still_running or conflicts_over_key or not _is_client_error(status):
        answer_is_stored = should_retry == "false" or is_repeat(headers)
        return replace(receipt, outcome=Outcome.UNKNOWN, final=answer_is_stored)
    if status in (408, 421, 425, 429) or should_retry == "true":
        return replace(receipt, outcome=Outcome.RETRYABLE)
    return receipt


def of_body(outcome: Outcome, status: int, headers: Mapping[str, str], body: str) -> Receipt:
    """A 2xx whose body shows no success, but this outcome."""
    receipt = replace(_refusal(status, headers, body), outcome=outcome)
    if outcome != Outcome.UNKNOWN:
        return receipt
    words = f"The reply shows neither success nor a refusal. {receipt.message}"
    return replace(receipt, message=words, final=is_repeat(headers))


def is_success(status: int) -> bool:
    """Whether it is a 2xx."""
    return 200 <= status < 300


def is_repeat(headers: Mapping[str, str]) -> bool:
    """Whether this is the stored answer to an earlier request under the same key."""
    by_stripe = headers.get("idempotent-replayed", "").lower() == "true"
    by_zendesk = headers.get("x-idempotency-lookup", "").lower() == "hit"
    return by_stripe or by_zendesk


def repeat_mark(headers: Mapping[str, str]) -> dict[str, Any]:
    """The detail of an accepted receipt: whether an earlier request had the effect."""
    if is_repeat(headers):
        return {REPEAT: True}
    return {}


def of_model(status: int, headers: Mapping[str, str], body: str) -> Receipt:
    """An error from a model's API. One inside a stream carries the status 200."""
    receipt = _refusal(status, headers, body)
    out_of_money = status < 500 and _NO_MONEY.search(receipt.reply)
    bad_key = "API key not valid" in receipt.message  # Gemini's, with the status 400
    if status in (401, 402, 403, 404) or out_of_money or bad_key:
        return replace(receipt, config=True)
    if status in (408, 409, 429, 529) or re.search("overloaded|rate_limit", receipt.code):
        return replace(receipt, outcome=Outcome.RETRYABLE)
    if _is_client_error(status) or receipt.code == "invalid_request_error":
        return receipt
    return replace(receipt, outcome=Outcome.UNKNOWN)


def in_lower_case(headers: Any) -> dict[str, str]:
    """Any client's headers, as the functions here take them."""
    return {name.lower(): str(value) for name, value in (headers or {}).items()}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, or a date; junk counts as nothing. The engine caps it."""
    milliseconds = headers.get("retry-after-ms", "").strip()
    if PLAIN_NUMBER.fullmatch(milliseconds):
        return float(milliseconds) / 1000
    seconds_or_date = headers.get("retry-after", "").strip()
    reset_at = headers.get("x-ratelimit-reset", "").strip()
    if not seconds_or_date and _has_no_calls_left(headers) and PLAIN_NUMBER.fullmatch(reset_at):
        return max(float(reset_at) - timezone.now().timestamp(), 0)
    return seconds_to_wait(seconds_or_date)


def _is_rate_limit(headers: Mapping[str, str], words: str) -> bool:
    named = bool(_RATE_LIMIT.search(words))
    return named or "retry-after" in headers or _has_no_calls_left(headers)


def _has_no_calls_left(headers: Mapping[str, str]) -> bool:
    return headers.get("x-ratelimit-remaining") == "0"


def _is_client_error(status: int) -> bool:
    return 400 <= status < 500


def _refusal(status: int, headers: Mapping[str, str], body: str) -> Receipt:
    error = _error_in(body)
    code = _first_text(error, "code", "name", "type", "ErrorCode", "error")
    if not re.fullmatch(r"[\w.-]{1,100}", code):
        code = f"http_{status}"
    message = f"HTTP {status}"
    if words := _first_text(error, "message", "Message", "detail", "title", "description", "error"):
        message += f": {words}"
    return Receipt(
        Outcome.REJECTED,
        code=code,
        message=message,
        reply=body[:20_000],
        retry_after=retry_after(headers),
    )


def _error_in(body: str) -> dict[str, Any]:
    """The object that describes the error: the body's `error`, or else the body itself."""
    try:
        answer = loads(body)
    except ValueError:
        return {}
    if isinstance(answer, list) and answer:  # as Gemini wraps it
        answer = answer[0]
    if not isinstance(answer, dict):
        return {}
    if isinstance(answer.get("error"), dict):
        return answer["error"]
    first = paths.value_at(answer, "errors.0")  # as in GraphQL
    if isinstance(first, dict) and "message" not in answer:
        return first
    return answer


def _first_text(error: dict[str, Any], *names: str) -> str:
    for name in names:
        value = error.get(name)
        if value and isinstance(value, str | int):
            return str(value)
    return ""

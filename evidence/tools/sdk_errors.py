"""Reads a provider's answer out of the exception in which a client or an SDK wraps it.

Classes are matched by package and name, so none of these libraries has to be imported, and httpx2
counts as httpx.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from evidence.receipts import Outcome, Receipt
from evidence.tools import statuses

AWS_ACCOUNT_ERRORS = (
    "AccountSuspended",
    "SendingPaused",
    "MailFromDomainNotVerified",
    "LimitExceeded",
    "NotFound",
)
AWS_RATE_LIMITS = ("Throttl", "RequestThrottled", "RequestLimitExceeded", "ProvisionedThroughput")
# Slack says of the first two that part of the operation may have succeeded.
SLACK_DOUBTS = ("internal_error", "fatal_error", "service_unavailable")
SLACK_RATE_LIMITS = ("ratelimited", "rate_limited")
SLACK_ACCOUNT_ERRORS = ("invalid_auth", "not_authed", "missing_scope", "token_revoked")


class Answer(NamedTuple):
    """The status that the provider sent, and what its answer comes to."""

    status: int
    receipt: Receipt


def answer_in(error: Any, *, keyed: bool) -> Answer | None:
    """None unless this is a known exception, and about an answer."""
    for name in class_names(error):
        if reader := _READERS.get(name):
            return reader(error, keyed)
    return None


def class_names(thing: object) -> list[str]:
    """Its class and all that class's bases, each as `package.Name`."""
    names = []
    for kind in type(thing).__mro__:
        package = kind.__module__.partition(".")[0].replace("httpx2", "httpx")
        names.append(f"{package}.{kind.__name__}")
    return names


def _of_effect(status: int, headers: Any, body: str, keyed: bool) -> Answer:
    receipt = statuses.of_effect(status, statuses.in_lower_case(headers), body, keyed=keyed)
    return Answer(status, receipt)


def _http_client(error: Any, keyed: bool) -> Answer | None:
    response = error.response
    if response is None:
        return None
    try:
        body = response.text
    except Exception:  # it was streamed and not read, or broke off
        body = ""
    return _of_effect(response.status_code, response.headers, body, keyed)


def _urllib(error: Any, keyed: bool) -> Answer:
    try:
        body = error.read(20_000).decode(errors="replace")
    except Exception:  # it broke off
        body = ""
    return _of_effect(error.code, error.headers, body, keyed)


def _model(error: Any, keyed: bool) -> Answer:
    receipt = statuses.of_model(error.status_code, error.response.headers, json.dumps(error.body))
    return Answer(error.status_code, receipt)


def _unfinished_completion(error: Any, keyed: bool) -> Answer:
    code = type(error).__name__
    return Answer(200, Receipt(Outcome.REJECTED, code=code, message=f"{code}: {error}"))


def _stripe(error: Any, keyed: bool) -> Answer | None:
    if error.http_status is None:
        return None
    return _of_effect(error.http_status, error.headers, error.http_body or "", keyed)


def _twilio(error: Any, keyed: bool) -> Answer:
    words = getattr(error, "msg", "") or getattr(error, "detail", "") or getattr(error, "title", "")
    return _of_effect(error.status, {}, json.dumps({"code": error.code, "message": words}), keyed)


def _slack(error: Any, keyed: bool) -> Answer | None:
    response = error.response
    if not isinstance(getattr(response, "data", None), dict):
        return None
    body = json.dumps(response.data)
    if response.status_code != 200:
        return _of_effect(response.status_code, response.headers, body, keyed)
    code = response.data.get("error")
    outcome = Outcome.REJECTED
    if code in SLACK_RATE_LIMITS:
        outcome = Outcome.RETRYABLE
    elif code in SLACK_DOUBTS or response.data.get("ok") is not False or " " in str(code):
        outcome = Outcome.UNKNOWN  # with a space, it is the SDK's word for an unreadable reply
    receipt = statuses.of_body(outcome, 200, statuses.in_lower_case(response.headers), body)
    return Answer(200, replace(receipt, config=code in SLACK_ACCOUNT_ERRORS))


def _aws(error: Any, keyed: bool) -> Answer | None:
    metadata = error.response.get("ResponseMetadata", {})
    if "HTTPStatusCode" not in metadata:
        return None
    problem = error.response.get("Error", {})
    code = problem.get("Code") or ""
    body = json.dumps({"code": code, "message": problem.get("Message")})
    status, receipt = _of_effect(metadata["HTTPStatusCode"], metadata["HTTPHeaders"], body, keyed)
    if code.startswith(AWS_RATE_LIMITS):  # these come as a 400 or a 503
        return Answer(status, replace(receipt, outcome=Outcome.RETRYABLE, config=False))
    if code.removesuffix("Exception") in AWS_ACCOUNT_ERRORS:
        return Answer(status, replace(receipt, config=True))
    return Answer(status, receipt)


_READERS: dict[str, Callable[[Any, bool], Answer | None]] = {
    "httpx.HTTPStatusError": _http_client,
    "requests.RequestException": _http_client,
    "urllib.HTTPError": _urllib,
    "openai.APIStatusError": _model,
    "anthropic.APIStatusError": _model,
    "openai.LengthFinishReasonError": _unfinished_completion,
    "openai.ContentFilterFinishReasonError": _unfinished_completion,
    "stripe.StripeError": _stripe,
    "twilio.TwilioRestException": _twilio,
    "twilio.TwilioServiceException": _twilio,
    "slack_sdk.SlackApiError": _slack,
    "botocore.ClientError": _aws,
}

"""How far a request got, judged by the exception of an HTTP client or a model's SDK.

Classes are matched by package and name, so none of these libraries has to be imported, and httpx2
counts as httpx.
"""

import json
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from evidence.receipts import Outcome, Receipt
from evidence.tools import statuses

_NOT_SENT = {
    *(f"httpx.{name}" for name in ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")),
    "requests.ConnectTimeout",
    "urllib3.ConnectTimeoutError",  # and its subclass NewConnectionError
    "botocore.EndpointConnectionError",
    "botocore.ConnectTimeoutError",
}
_UNSENDABLE = {
    *(f"httpx.{name}" for name in ("InvalidURL", "UnsupportedProtocol", "LocalProtocolError")),
    *(f"requests.{name}" for name in ("InvalidURL", "MissingSchema", "InvalidSchema")),
    "botocore.NoCredentialsError",
    "botocore.ParamValidationError",
}
_UNFINISHED = {"openai.LengthFinishReasonError", "openai.ContentFilterFinishReasonError"}
_TRANSPORT = {"httpx.RequestError", "requests.RequestException", "botocore.BotoCoreError"}


def classify(error: BaseException, *, keyed: bool = False) -> Receipt | None:
    """None for an exception that says nothing about a request."""
    verdicts = (_verdict(link, keyed) for link in _chain(error, "__cause__"))
    receipt = next(filter(None, verdicts), None)
    if receipt is None:
        return None
    # A failure after a redirect, or while handling a timeout, is about a second request.
    for link in _chain(error, "__context__"):
        earlier = _verdict(link, keyed)
        if _redirected(link) or (earlier and earlier.outcome == Outcome.UNKNOWN):
            return replace(receipt, outcome=Outcome.UNKNOWN, config=False)
    return receipt


def _verdict(error: Any, keyed: bool) -> Receipt | None:
    names = _names(error)
    response = getattr(error, "response", None)
    if names & {"openai.APIStatusError", "anthropic.APIStatusError"}:
        return statuses.of_model(error.status_code, error.response.headers, json.dumps(error.body))
    if names & {"httpx.HTTPStatusError", "requests.RequestException"} and response is not None:
        return statuses.of_effect(
            response.status_code, response.headers, _text(response), keyed=keyed
        )
    summary = f"{type(error).__name__}: {error}"
    receipt = Receipt(Outcome.REJECTED, type(error).__name__, summary)
    if names & _UNFINISHED:
        return receipt
    if names & _UNSENDABLE or (names & _TRANSPORT and "CERTIFICATE_VERIFY_FAILED" in summary):
        return replace(receipt, config=True)
    # requests raises one class for a refused connection and a dropped one; the reason differs.
    reason = getattr(error.args[0], "reason", None) if names & _TRANSPORT and error.args else None
    if (names | _names(reason)) & _NOT_SENT:
        return replace(receipt, outcome=Outcome.RETRYABLE)
    return replace(receipt, outcome=Outcome.UNKNOWN) if names & _TRANSPORT else None


def _names(thing: object) -> set[str]:
    return {
        f"{kind.__module__.partition('.')[0].replace('httpx2', 'httpx')}.{kind.__name__}"
        for kind in type(thing).__mro__
    }


def _text(response: Any) -> str:
    try:
        return response.text
    except Exception:  # it was streamed and not read, or broke off
        return ""


def _redirected(error: BaseException) -> bool:
    if getattr(getattr(error, "response", None), "history", None):
        return True
    # Neither library marks a connection that failed on a later hop, but its traceback shows it.
    return any(
        (frame.f_code.co_name, bool(frame.f_locals.get(hops))) == (function, True)
        for frame, _ in traceback.walk_tb(error.__traceback__)
        for function, hops in [
            ("resolve_redirects", "url"),
            ("_send_handling_redirects", "history"),
        ]
    )


def _chain(error: BaseException | None, link: str) -> Iterator[BaseException]:
    for _ in range(20):  # a chain may be a loop
        if error is not None:
            yield error
            error = getattr(error, link)

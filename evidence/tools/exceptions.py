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
    "httpx.ConnectError",
    "httpx.ConnectTimeout",
    "httpx.PoolTimeout",
    "httpx.ProxyError",
    "requests.ConnectTimeout",
    "urllib3.ConnectTimeoutError",  # and its subclass NewConnectionError
    "botocore.EndpointConnectionError",
    "botocore.ConnectTimeoutError",
}
_UNSENDABLE = {
    "httpx.InvalidURL",
    "httpx.UnsupportedProtocol",
    "httpx.LocalProtocolError",
    "requests.InvalidURL",
    "requests.MissingSchema",
    "requests.InvalidSchema",
    "botocore.NoCredentialsError",
    "botocore.ParamValidationError",
}
_UNFINISHED = {"openai.LengthFinishReasonError", "openai.ContentFilterFinishReasonError"}
_TRANSPORT = {"httpx.RequestError", "requests.RequestException", "botocore.BotoCoreError"}
_MODEL_STATUS = {"openai.APIStatusError", "anthropic.APIStatusError"}
_HTTP_STATUS = {"httpx.HTTPStatusError", "requests.RequestException"}

# The functions in which requests and httpx follow redirects, and the variable that a hop sets.
_REDIRECT_VARIABLES = {"resolve_redirects": "url", "_send_handling_redirects": "history"}
_LONGEST_CHAIN = 20  # a chain of exceptions may be a loop


def classify(error: BaseException, *, keyed: bool = False) -> Receipt | None:
    """The receipt that an exception amounts to, or None if it says nothing about a request."""
    for cause in _chain(error, "__cause__"):
        if receipt := _verdict(cause, keyed=keyed):
            if _may_have_arrived(error, keyed=keyed):
                return replace(receipt, outcome=Outcome.UNKNOWN, config=False)
            return receipt
    return None


def _may_have_arrived(error: BaseException, *, keyed: bool) -> bool:
    """A failure after a redirect, or while handling a timeout, is about a second request."""
    for earlier in _chain(error, "__context__"):
        verdict = _verdict(earlier, keyed=keyed)
        if verdict and verdict.outcome == Outcome.UNKNOWN:
            return True
        if _redirected(earlier):
            return True
    return False


def _verdict(error: Any, *, keyed: bool) -> Receipt | None:
    names = _names(error)
    response = getattr(error, "response", None)
    if names & _MODEL_STATUS:
        return statuses.of_model(error.status_code, error.response.headers, json.dumps(error.body))
    if names & _HTTP_STATUS and response is not None:
        return statuses.of_effect(
            response.status_code, response.headers, _text(response), keyed=keyed
        )

    summary = f"{type(error).__name__}: {error}"
    receipt = Receipt(Outcome.REJECTED, code=type(error).__name__, message=summary)
    in_transport = bool(names & _TRANSPORT)
    bad_certificate = in_transport and "CERTIFICATE_VERIFY_FAILED" in summary
    if names & _UNFINISHED:
        return receipt
    if names & _UNSENDABLE or bad_certificate:
        return replace(receipt, config=True)
    if in_transport and error.args:
        # requests raises one class for a refused connection and a dropped one; the reason differs.
        names |= _names(getattr(error.args[0], "reason", None))
    if names & _NOT_SENT:
        return replace(receipt, outcome=Outcome.RETRYABLE)
    if in_transport:
        return replace(receipt, outcome=Outcome.UNKNOWN)
    return None


def _names(thing: object) -> set[str]:
    """Its class and all that class's bases, each as `package.Name`."""
    names = set()
    for kind in type(thing).__mro__:
        package = kind.__module__.partition(".")[0].replace("httpx2", "httpx")
        names.add(f"{package}.{kind.__name__}")
    return names


def _text(response: Any) -> str:
    try:
        return response.text
    except Exception:  # it was streamed and not read, or broke off
        return ""


def _redirected(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    if getattr(response, "history", None):
        return True
    # Neither library marks a connection that failed on a later hop, but its traceback shows it.
    for frame, _ in traceback.walk_tb(error.__traceback__):
        variable = _REDIRECT_VARIABLES.get(frame.f_code.co_name)
        if variable and frame.f_locals.get(variable):
            return True
    return False


def _chain(error: BaseException | None, link: str) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = getattr(error, link)

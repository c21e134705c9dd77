"""How far a call got, judged by the exception of an HTTP client or an SDK."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from evidence.receipts import Outcome, Receipt
from evidence.tools import statuses, traffic
from evidence.tools.sdk_errors import answer_in, class_names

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
_URLLIB_NOT_SENT = {"builtins.ConnectionRefusedError", "socket.gaierror"}
_UNSENDABLE = {
    "httpx.InvalidURL",
    "httpx.UnsupportedProtocol",
    "httpx.LocalProtocolError",
    "requests.InvalidURL",
    "requests.MissingSchema",
    "requests.InvalidSchema",
    "urllib3.LocationValueError",
    "botocore.NoCredentialsError",
    "botocore.PartialCredentialsError",
    "botocore.NoRegionError",
    "botocore.ProfileNotFound",
    "botocore.ParamValidationError",
    "stripe.AuthenticationError",  # without a status: no key is set
}
_TRANSPORT = {
    "httpx.RequestError",
    "requests.RequestException",
    "urllib.URLError",
    "urllib3.HTTPError",
    "botocore.BotoCoreError",
}
_LONGEST_CHAIN = 20  # a chain of exceptions may be a loop
_MAY_BE_APPLIED = "But another request of this call may have been applied."


class _Finding(NamedTuple):
    receipt: Receipt
    status: int | None = None  # of the answer that it is about, if one came
    unsendable: bool = False


def classify(error: BaseException, *, keyed: bool = False) -> Receipt | None:
    """The receipt for the one request that an exception is about, or None if it is about none."""
    if finding := _first_finding(error, keyed=keyed):
        return finding.receipt
    return None


def classify_watched(error: BaseException, watch: traffic.Watch, *, keyed: bool) -> Receipt | None:
    """The receipt for a whole call, in which a library may have made other requests as well."""
    finding = _first_finding(error, keyed=keyed)
    if finding is None:
        return None
    receipt = finding.receipt
    if receipt.outcome == Outcome.UNKNOWN:
        return receipt
    if why := _reason_to_doubt(error, finding, watch):
        words = f"{receipt.message.rstrip('.')}. {why}"
        return replace(receipt, outcome=Outcome.UNKNOWN, message=words, config=False)
    return receipt


def _reason_to_doubt(error: BaseException, finding: _Finding, watch: traffic.Watch) -> str:
    others = list(watch.requests)
    elsewhere = watch.of_other_threads()
    if finding.status and others and others[-1].status_code == finding.status:
        last = others.pop()
        refusing_hosts = {last.host}
        if _speaks_for_its_key(last, error):
            others = [sent for sent in others if not sent.has_key or sent.succeeded]
    elif watch.may_have_missed_one() or not (finding.unsendable or _is_of_seen_client(error)):
        return "Nixie could not see whether its library had tried before."
    elif _tells_of_an_earlier_request(error):
        return _MAY_BE_APPLIED
    else:
        refusing_hosts = {sent.host for sent in elsewhere if sent.status_code == finding.status}
    others += [sent for sent in elsewhere if sent.host in refusing_hosts]
    if any(sent.may_have_acted for sent in others):
        return _MAY_BE_APPLIED
    return ""


def _speaks_for_its_key(sent: traffic.Sent, error: BaseException) -> bool:
    """A stored refusal, or a card that Stripe declined, is how every try under the key ended."""
    declined = any("stripe.CardError" in class_names(link) for link in _chain(error, "__cause__"))
    return sent.has_key and (declined or statuses.is_repeat(sent.headers))


def _tells_of_an_earlier_request(error: BaseException) -> bool:
    """For a client with a transport of its own, whose requests are not seen."""
    if getattr(getattr(error, "response", None), "history", None):  # of redirects
        return True
    for link in _chain(error, "__context__"):
        earlier = classify(link)
        if earlier and earlier.outcome == Outcome.UNKNOWN:
            return True
    return False


def _is_of_seen_client(error: BaseException) -> bool:
    for link in [*_chain(error, "__cause__"), *_chain(error, "__context__")]:
        if any(name.partition(".")[0] in traffic.SEEN_CLIENTS for name in class_names(link)):
            return True
    return False


def _first_finding(error: BaseException, *, keyed: bool) -> _Finding | None:
    for cause in _chain(error, "__cause__"):
        if answer := answer_in(cause, keyed=keyed):
            return _Finding(answer.receipt, answer.status)
        if finding := _without_answer(cause):
            return finding
    return None


def _without_answer(error: Any) -> _Finding | None:
    names = set(class_names(error))
    summary = f"{type(error).__name__}: {error}"
    receipt = Receipt(Outcome.REJECTED, code=type(error).__name__, message=summary)
    if names & _UNSENDABLE:
        return _Finding(replace(receipt, config=True), unsendable=True)
    if not names & _TRANSPORT:
        return None
    if "CERTIFICATE_VERIFY_FAILED" in summary:
        return _Finding(replace(receipt, config=True))
    if _never_connected(error, names):
        return _Finding(replace(receipt, outcome=Outcome.RETRYABLE))
    return _Finding(replace(receipt, outcome=Outcome.UNKNOWN))


def _never_connected(error: Any, names: set[str]) -> bool:
    """Some clients raise one class for a refused connection and a dropped one, with a reason."""
    reason = getattr(error, "reason", None)
    if "urllib.URLError" in names:
        return not _URLLIB_NOT_SENT.isdisjoint(class_names(reason))
    if reason is None and error.args:  # requests holds urllib3's exception
        reason = getattr(error.args[0], "reason", None)
    return not _NOT_SENT.isdisjoint([*names, *class_names(reason)])


def _chain(error: BaseException | None, link: str) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = getattr(error, link)

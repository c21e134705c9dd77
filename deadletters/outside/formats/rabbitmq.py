"""A RabbitMQ message as a record.

Its payload has `queue` (the queue in which it last died, or "" if it does not say), `body` and
`bodyFormat`, `headers` and `properties`. A header whose AMQP type JSON has no form for is an
object with one key, such as `{"$int32": 7}` or `{"$timestamp": 1793377800}`.
"""

import base64
import hashlib
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from deadletters.outside import records
from deadletters.outside.formats import messages
from deadletters.outside.records import MessageRecord
from evidence.errors import Invalid
from evidence.tools.sources import amqp_properties
from evidence.tools.sources.base import REPLAY_MARK
from evidence.tools.sources.message_bodies import CUT
from evidence.values import digest, storable_text

NO_DEATH = "It has no x-death header, so neither its queue nor its error is known."
_REASONS = {
    "rejected": "Its consumer rejected it.",
    "expired": "It expired before a consumer took it.",
    "maxlen": "Its queue was full.",
    "delivery_limit": "It was delivered as often as its queue allows.",
}
_DELIVERY_COUNT = "x-delivery-count"  # a quorum queue changes it with each delivery


def _table(value: Any) -> Any:
    """The management API writes an empty table as an empty list."""
    if value is None or value == []:
        return {}
    return value


class _Message(BaseModel):
    payload: str
    payload_encoding: Literal["string", "base64"] = "string"
    payload_bytes: int | None = None
    properties: Annotated[dict[str, Any], BeforeValidator(_table)] = {}

    def content(self) -> bytes:
        if self.payload_encoding == "string":
            return self.payload.encode(errors="surrogatepass")
        try:
            return base64.b64decode("".join(self.payload.split()), validate=True)
        except ValueError:
            raise Invalid("payload", "is not Base64") from None


def recognises(shown: Any) -> bool:
    """Whether this looks like a message from the management API."""
    match shown:
        case {"payload": _, "payload_encoding": _} | {"payload": _, "routing_key": _}:
            return True
    return False


def record(shown: Any, source: str = "") -> MessageRecord:
    """The record of one message as the management API's "get messages" shows it, or Invalid."""
    message = records.read_as(_Message, shown)
    content = message.content()
    record = record_of(content, message.properties, source)
    if message.payload_bytes and message.payload_bytes > len(content):
        record.original_payload[CUT] = True
        record.payload_problem = record.payload_problem or (
            f"The file has only {len(content):,} of its {message.payload_bytes:,} bytes."
        )
    return record


def record_of(content: bytes, properties: dict[str, Any], source: str = "") -> MessageRecord:
    """The record of a message's body and properties, among which are its `headers`."""
    properties = dict(properties)
    headers = _headers(properties.pop("headers", None))
    lasting = {name: value for name, value in headers.items() if name != _DELIVERY_COUNT}
    fingerprint = digest(
        [hashlib.sha256(content).hexdigest(), properties, amqp_properties.untyped(lasting)]
    )
    replay_key = str(headers.pop(REPLAY_MARK, ""))
    deaths = amqp_properties.deaths(headers)
    death = next(iter(deaths), {})
    queue = death.get("queue", "")
    body, too_large = messages.body_fields(content)
    message_id = storable_text(str(properties.get("message_id") or ""), 200)
    fields = {
        "task_id": message_id or f"message-{fingerprint[:12]}",
        "source": source,
        "workflow": storable_text(queue, 128),
        "original_payload": {"queue": queue, **body, "headers": headers, "properties": properties},
        "payload_problem": too_large,
        "failure_reason": _failure(death),
        "fingerprint": fingerprint,
        "has_id": bool(message_id or replay_key),
        "replay_key": replay_key,
    }
    if not replay_key:  # or else the time is still that of its first death
        fields["enqueued_at"] = messages.moment(messages.whole_number(death.get("time")))
    return records.read_as(MessageRecord, fields)


def _headers(given: Any) -> dict[str, Any]:
    """A copy, in which the times of death have the type that the management API leaves out."""
    headers = _table(given)
    if not isinstance(headers, dict):
        raise Invalid("properties.headers", "must be a JSON object")
    headers = dict(headers)
    if isinstance(headers.get("x-death"), list):
        headers["x-death"] = [_with_timestamp(death) for death in headers["x-death"]]
    return headers


def _with_timestamp(death: Any) -> Any:
    if isinstance(death, dict) and type(death.get("time")) is int and death["time"] >= 0:
        return death | {"time": {"$timestamp": death["time"]}}
    return death


def _failure(death: dict[str, Any]) -> dict[str, Any]:
    if not death:
        return {"error_code": "no_x_death", "error_message": NO_DEATH}
    reason = str(death.get("reason", ""))
    count = messages.whole_number(death.get("count")) or 1
    return {
        "error_code": reason,
        "error_message": _REASONS.get(reason, "RabbitMQ dead-lettered it."),
        "retry_count": min(count - 1, messages.MOST_RETRIES),
    }

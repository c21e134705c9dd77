"""An Amazon SQS message as a record.

Its payload has `queue` (the ARN of the queue that failed, or "" if SQS did not say), `body` and
`bodyFormat`, `attributes`, and where the message had them `groupId` and `traceHeader`. An attribute
of the type String is a plain string, and any other is written as SQS writes it.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_pascal

from deadletters.outside import records
from deadletters.outside.formats import messages
from deadletters.outside.records import MessageRecord
from evidence.tools.sources.base import REPLAY_MARK
from evidence.values import digest

NO_ERROR = "SQS moved it to the dead-letter queue, and does not say why its consumer failed."
LISTS = ("Messages", "Records")  # that hold the messages: of the command line, and of Lambda
ENVELOPE = ("ResponseMetadata",)  # all that boto3 returns for an empty queue


class _Shown(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)


class _Attribute(_Shown):
    data_type: str
    string_value: str | None = None
    binary_value: str | None = None  # Base64

    def in_payload(self) -> Any:
        if self.data_type == "String":
            return self.string_value
        return self.model_dump(by_alias=True, exclude_none=True)


class _Message(_Shown):
    message_id: str = Field(min_length=1, max_length=200)
    body: str
    attributes: dict[str, str | int] | None = None
    message_attributes: dict[str, _Attribute] | None = None


def recognises(shown: Any) -> bool:
    """Whether this looks like an SQS message."""
    match shown:
        case {"MessageId": _, "Body": _} | {"messageId": _, "body": _, "receiptHandle": _}:
            return True
        case {"messageId": _, "body": _, "attributes": _} | {"eventSource": "aws:sqs"}:
            return True
    return False


def record_in_file(shown: Any, source: str = "") -> MessageRecord:
    """As `record`, for a message in a Lambda event too."""
    if isinstance(shown, dict) and "messageId" in shown:
        shown = _as_received(shown)
    return record(shown, source)


def _as_received(in_event: dict[str, Any]) -> dict[str, Any]:
    """Lambda begins its names in lower case."""
    message = _capitalised(in_event)
    attributes = message.get("MessageAttributes")
    if isinstance(attributes, dict):
        message["MessageAttributes"] = {
            name: _capitalised(attribute) for name, attribute in attributes.items()
        }
    return message


def _capitalised(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return {name[:1].upper() + name[1:]: value for name, value in fields.items()}


def record(shown: Any, source: str = "") -> MessageRecord:
    """The record of one message as `aws sqs receive-message` shows it, or Invalid."""
    message = records.read_as(_Message, shown)
    system = {name: str(value) for name, value in (message.attributes or {}).items()}
    attributes = {
        name: attribute.in_payload()
        for name, attribute in (message.message_attributes or {}).items()
    }
    replay_key = attributes.pop(REPLAY_MARK, "")
    body, problem = messages.body_fields(message.body.encode(errors="surrogatepass"))
    queue = system.get("DeadLetterQueueSourceArn", "")
    payload = {"queue": queue, **body, "attributes": attributes}
    if group := system.get("MessageGroupId"):
        payload["groupId"] = group
    if trace_header := system.get("AWSTraceHeader"):
        payload["traceHeader"] = trace_header
    sent_at = messages.whole_number(system.get("SentTimestamp")) or 0  # milliseconds
    fields = {
        "task_id": message.message_id,
        "source": source,
        "workflow": queue.rpartition(":")[2][:128],
        "original_payload": payload,
        "payload_problem": problem,
        "failure_reason": _failure(system, attributes),
        "enqueued_at": messages.moment(sent_at / 1000),
        "fingerprint": digest([message.message_id, message.body, attributes]),
        "has_id": True,
        "replay_key": str(replay_key),
    }
    if group and (not queue or queue.endswith(".fifo")):  # a standard queue keeps no order
        fields["group"] = group
    return records.read_as(MessageRecord, fields)


def _failure(system: dict[str, str], attributes: dict[str, Any]) -> dict[str, Any]:
    receives = messages.whole_number(system.get("ApproximateReceiveCount")) or 1
    return {
        "error_code": "dead_lettered",
        # Lambda and EventBridge put their error into an attribute.
        "error_message": str(
            attributes.get("ErrorMessage") or attributes.get("ERROR_MESSAGE") or NO_ERROR
        ),
        "retry_count": min(receives - 1, messages.MOST_RETRIES),
    }

"""A stand-in for Amazon SQS, which speaks its JSON protocol to the real boto3.

It has one queue of shipments, whose consumer gives up on an address without a postcode, and that
queue's dead-letter queue. Its messages last for as long as the demo runs.
"""

import json
import threading
import time
from typing import Any
from uuid import uuid4

from dashboard.demo.ledger import Ledger

QUEUE = "shipments"
RECEIVES = 3  # the consumer's tries, before a message is moved
_ACCOUNT = "000000000000"


class Shipments:
    """The two queues, and the consumer."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._changed = threading.Condition()
        self._dead: dict[str, dict[str, Any]] = {}
        self._hidden_until: dict[str, float] = {}

    def fail(self, customer: dict[str, Any], *, postcode: str) -> None:
        """An order's message dies, as the warehouse is down. Once it is back, it ships."""
        order = {"order": customer["number"], "email": customer["email"], "postcode": postcode}
        tenant = {"tenant": {"DataType": "String", "StringValue": "larkspur"}}
        self._bury(str(uuid4()), json.dumps(order), tenant)

    def answer(self, operation: str, request: dict[str, Any]) -> dict[str, Any]:
        """What SQS would answer."""
        match operation:
            case "GetQueueUrl":
                return {"QueueUrl": _url(request["QueueName"])}
            case "ListDeadLetterSourceQueues":
                return {"queueUrls": [_url(QUEUE)]}
            case "GetQueueAttributes":
                return {"Attributes": self._attributes(request)}
            case "ReceiveMessage":
                return {"Messages": self._receive(request)}
            case "DeleteMessageBatch":
                return {"Successful": self._delete(request["Entries"]), "Failed": []}
            case "SendMessage":
                return {"MessageId": self._consume(request)}
        raise LookupError(operation)

    def _attributes(self, request: dict[str, Any]) -> dict[str, str]:
        known = {
            "QueueArn": _arn(request["QueueUrl"].rpartition("/")[2]),
            "MaximumMessageSize": str(2**20),
            "ApproximateNumberOfMessages": str(len(self._dead)),
        }
        return {name: known.get(name, "0") for name in request["AttributeNames"]}

    def _receive(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        with self._changed:
            visible = self._changed.wait_for(self._visible, request["WaitTimeSeconds"])
            chosen = visible[: request["MaxNumberOfMessages"]]
            for message_id in chosen:
                self._hidden_until[message_id] = time.time() + request["VisibilityTimeout"]
            return [self._dead[message_id] for message_id in chosen]

    def _visible(self) -> list[str]:
        now = time.time()
        return [name for name in self._dead if self._hidden_until.get(name, 0) < now]

    def _delete(self, entries: list[dict[str, str]]) -> list[dict[str, str]]:
        with self._changed:
            for entry in entries:
                self._dead.pop(entry["ReceiptHandle"], None)
                self._hidden_until.pop(entry["ReceiptHandle"], None)
        return [{"Id": entry["Id"]} for entry in entries]

    def _consume(self, request: dict[str, Any]) -> str:
        message_id = str(uuid4())
        body = request["MessageBody"]
        match _parsed(body):
            case {"order": number, "email": email, "postcode": postcode} if postcode:
                self._ledger.add("Shipment", f"to {email} (#{number})", id=message_id)
            case _:
                self._bury(message_id, body, request.get("MessageAttributes", {}))
        return message_id

    def _bury(self, message_id: str, body: str, attributes: dict[str, Any]) -> None:
        with self._changed:
            self._dead[message_id] = {
                "MessageId": message_id,
                "ReceiptHandle": message_id,
                "Body": body,
                "MessageAttributes": attributes,
                "Attributes": {
                    "ApproximateReceiveCount": str(RECEIVES + 1),
                    "SentTimestamp": str(round(time.time() * 1000)),
                    "DeadLetterQueueSourceArn": _arn(QUEUE),
                },
            }
            self._changed.notify_all()


def _parsed(body: str) -> Any:
    try:
        return json.loads(body)
    except ValueError:
        return None


def _url(name: str) -> str:
    return f"http://127.0.0.1/{_ACCOUNT}/{name}"


def _arn(name: str) -> str:
    return f"arn:aws:sqs:eu-west-1:{_ACCOUNT}:{name}"

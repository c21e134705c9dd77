"""A source that is an Amazon SQS dead-letter queue."""

import base64
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import urlsplit

from boto3.session import Session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator
from pydantic.alias_generators import to_pascal

from evidence.receipts import Outcome, Receipt
from evidence.tools import exceptions
from evidence.tools.base import Call, Seconds
from evidence.tools.remote import HttpUrl, Variable, secret
from evidence.tools.sources import queues
from evidence.tools.sources.base import REPLAY_MARK
from evidence.tools.sources.queues import Delivery, Message, QueueSource

MOST_AT_ONCE = 10  # messages in one request
MOST_ATTRIBUTES = 10
DEDUPLICATION_SECONDS = 300
HIDDEN_SECONDS = 30  # after which a message that was received, and not removed, is offered again
POLL_SECONDS = 3
BATCH = 100  # they must all be removed, ten a request, well within HIDDEN_SECONDS
_MARK_BYTES = 100  # what the mark of a replay adds to a message, at most
_SIZES = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
_QUEUE = r"^(https?://[^/@\s]+/\S*/)?[A-Za-z0-9_-]{1,80}(\.fifo)?$"
_REGION_IN_URL = re.compile(r"https://sqs\.([a-z0-9-]+)\.amazonaws\.com")


class _Attribute(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_pascal)

    data_type: str
    string_value: str | None = None
    binary_value: str | None = None

    def as_sent(self) -> dict[str, Any]:
        sent = self.model_dump(by_alias=True, exclude_none=True)
        if self.binary_value is not None:
            sent["BinaryValue"] = base64.b64decode(self.binary_value, validate=True)
        return sent


class _Message(Message):
    attributes: dict[str, str | _Attribute] = Field({}, max_length=MOST_ATTRIBUTES)
    group_id: str = ""
    trace_header: str = ""

    def request(self) -> dict[str, Any]:
        """The arguments of SendMessage that are the message's own."""
        attributes = {
            name: _string(value) if isinstance(value, str) else value.as_sent()
            for name, value in self.attributes.items()
        }
        request = {"MessageBody": self.content().decode(), "MessageAttributes": attributes}
        if self.group_id:
            request["MessageGroupId"] = self.group_id
        if self.trace_header:
            request["MessageSystemAttributes"] = {"AWSTraceHeader": _string(self.trace_header)}
        return request


class _Target(BaseModel):
    url: str
    max_bytes: int


class SqsSource(QueueSource):
    """A dead-letter queue of Amazon SQS.

    Without `queues`, a replay may go to those whose redrive policy names this one.
    """

    format = "sqs"
    title = "Amazon SQS"

    dead_letter_queue: str = Field(
        pattern=_QUEUE, description="The name or URL of the queue that Nixie drains into letters."
    )
    watch_for: Seconds = Field(
        60, description="The seconds for which a wave waits to see whether its replays die again."
    )
    region: str | None = Field(None, description="By default that of the queue's URL, or boto3's.")
    endpoint_url: HttpUrl | None = Field(None, description="For a server other than Amazon's.")
    access_key_env: Variable | None = Field(
        None, description="The variable with an access key's id, in place of boto3's usual chain."
    )
    secret_key_env: Variable | None = Field(
        None, description="The variable with that key's secret."
    )

    _targets: dict[str, _Target] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _fifo_drops_repeats(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Only a FIFO queue can have a FIFO queue for its dead letters."""
        if str(given.get("dead_letter_queue")).endswith(".fifo"):
            return {"effect": "idempotent", "key_window": DEDUPLICATION_SECONDS} | given
        return given

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if bool(self.access_key_env) != bool(self.secret_key_env):
            raise ValueError("access_key_env and secret_key_env: give both or neither")
        if self.keyed and (not self._is_fifo or self.key_window > DEDUPLICATION_SECONDS):
            raise ValueError("effect: only a FIFO queue drops repeats, and only for 300 seconds")
        return self

    def secret_problem(self) -> str:
        """SQS needs a region, from nixie.toml or from wherever else boto3 looks."""
        if not all(map(secret, self.secret_variables())):  # boto3 would use other credentials
            return "access_key_env and secret_key_env: both variables must be set"
        try:
            if self._session().region_name:
                return ""
        except BotoCoreError as error:
            return f"region: {error}"
        return "region: name one here, or set AWS_DEFAULT_REGION"

    def check_message(self, original: Any) -> None:
        """Raise a ValueError unless this payload can be sent, and its queue is allowed."""
        message = _Message.model_validate(original)
        if not message.request()["MessageBody"]:
            raise ValueError("SQS takes no empty body")
        if self._is_fifo and not message.group_id:
            raise ValueError("a FIFO queue needs a groupId")
        if self.queues:
            self._listed_name(message.queue)

    def call(self, payload: Any, call: Call) -> Receipt:
        """Send the message. Only the last request can leave doubt."""
        message = _Message.model_validate(payload["originalPayload"])
        try:
            target = self._target(message.queue)
        except (BotoCoreError, ClientError) as error:
            return _not_sent(error)
        except ValueError as error:
            return Receipt(Outcome.REJECTED, "no_queue", f"The message was not sent: {error}.")
        request = message.request()
        if _has_room_for_mark(request, target):  # or else its new id alone tells it again
            request["MessageAttributes"][REPLAY_MARK] = _string(call.reference)
        if self._is_fifo:
            request["MessageDeduplicationId"] = call.reference
        call.check_deadline()
        message_id = self._client.send_message(QueueUrl=target.url, **request)["MessageId"]
        reply = f"SQS has it in {_name(target.url)}"
        return Receipt(Outcome.ACCEPTED, "confirmed", reply=reply, provider_message_id=message_id)

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """The attribute that tells this replay from any other."""
        return {f"Attribute {REPLAY_MARK}": call.reference}

    @contextmanager
    def reader(self) -> Iterator["_Reader"]:
        """Find the dead-letter queue."""
        yield _Reader(self._client, self._dead_letter_url())

    @property
    def _is_fifo(self) -> bool:
        return self.dead_letter_queue.endswith(".fifo")

    def _session(self) -> Session:
        in_url = _REGION_IN_URL.match(self.dead_letter_queue)
        return Session(
            aws_access_key_id=secret(self.access_key_env) or None,
            aws_secret_access_key=secret(self.secret_key_env) or None,
            region_name=self.region or (in_url and in_url[1]),
        )

    @cached_property
    def _client(self) -> Any:
        config = Config(
            retries={"total_max_attempts": 1},  # a retry of boto3's own could send a message twice
            connect_timeout=self.timeout / 4,
            read_timeout=self.timeout / 2 + POLL_SECONDS,
            max_pool_connections=64,
        )
        return self._session().client("sqs", endpoint_url=self._endpoint(), config=config)

    def _endpoint(self) -> str | None:
        """boto3 sends to its endpoint whichever host a queue's URL has."""
        url = urlsplit(self.dead_letter_queue)
        if self.endpoint_url or not url.netloc or _REGION_IN_URL.match(self.dead_letter_queue):
            return self.endpoint_url
        return f"{url.scheme}://{url.netloc}"

    def _dead_letter_url(self) -> str:
        if "://" in self.dead_letter_queue:
            return self.dead_letter_queue
        return self._client.get_queue_url(QueueName=self.dead_letter_queue)["QueueUrl"]

    def _listed_name(self, queue: str) -> str:
        name = _name(queue or self.only_queue())
        if name == _name(self.dead_letter_queue):
            raise ValueError("its queue is the dead-letter queue itself")
        self.check_listed(name)
        return name

    def _target(self, queue: str) -> _Target:
        """The queue that a payload names, or a ValueError if a replay may not go there."""
        if queue in self._targets:
            return self._targets[queue]
        url = self._listed_url(queue) if self.queues else self._redriven_url(queue)
        facts = _attributes(self._client, url, ["QueueArn", "MaximumMessageSize"])
        if queue.startswith("arn:") and queue != facts["QueueArn"]:
            raise ValueError(f"{queue} is in another account or region than this source")
        target = _Target(url=url, max_bytes=facts["MaximumMessageSize"])
        if queue:
            self._targets[queue] = target
        return target

    def _listed_url(self, queue: str) -> str:
        account = self._dead_letter_url().split("/")[-2]
        name = self._listed_name(queue)
        return self._client.get_queue_url(QueueName=name, QueueOwnerAWSAccountId=account)[
            "QueueUrl"
        ]

    def _redriven_url(self, queue: str) -> str:
        answer = self._client.list_dead_letter_source_queues(QueueUrl=self._dead_letter_url())
        urls = answer.get("queueUrls", [])
        if queue:
            urls = [url for url in urls if _name(url) == _name(queue)]
        if len(urls) == 1:
            return urls[0]
        if urls:
            raise ValueError("it does not say which queue failed, so edit its queue")
        raise ValueError(
            f"{_name(queue) or 'its queue'} has no redrive policy that names "
            f"{_name(self.dead_letter_queue)}, so name it in sources.{self.name}.queues"
        )


class _Reader:
    def __init__(self, client: Any, url: str) -> None:
        self._client = client
        self._url = url

    def receive(self) -> list[Delivery]:
        deliveries = latest = self._receive(wait=POLL_SECONDS)
        until = time.monotonic() + queues.BATCH_SECONDS
        while len(latest) == MOST_AT_ONCE and time.monotonic() < until and _has_room(deliveries):
            latest = self._receive(wait=0)
            deliveries = deliveries + latest
        # SQS may hand out a message twice, and then only the later handle removes it.
        return list({delivery.envelope["MessageId"]: delivery for delivery in deliveries}.values())

    def remove(self, deliveries: list[Delivery]) -> None:
        for start in range(0, len(deliveries), MOST_AT_ONCE):
            entries = [
                {"Id": str(place), "ReceiptHandle": delivery.handle}
                for place, delivery in enumerate(deliveries[start : start + MOST_AT_ONCE])
            ]
            answer = self._client.delete_message_batch(QueueUrl=self._url, Entries=entries)
            for failure in answer.get("Failed", []):
                raise OSError(f"SQS did not remove a message: {failure['Code']}")

    def depth(self) -> int:
        return sum(map(int, _attributes(self._client, self._url, _SIZES).values()))

    def _receive(self, *, wait: int) -> list[Delivery]:
        answer = self._client.receive_message(
            QueueUrl=self._url,
            MaxNumberOfMessages=MOST_AT_ONCE,
            WaitTimeSeconds=wait,
            VisibilityTimeout=HIDDEN_SECONDS,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        )
        return [_delivery(message) for message in answer.get("Messages", [])]


def _delivery(message: dict[str, Any]) -> Delivery:
    """Its envelope is what the AWS CLI would show, without the body."""
    for attribute in message.get("MessageAttributes", {}).values():
        if "BinaryValue" in attribute:
            attribute["BinaryValue"] = base64.b64encode(attribute["BinaryValue"]).decode()
    body = message.pop("Body", "").encode(errors="surrogatepass")
    handle = message.pop("ReceiptHandle")
    return Delivery(body, message, handle, redelivered=True)  # SQS does not say


def _has_room(deliveries: list[Delivery]) -> bool:
    size = sum(len(delivery.body) for delivery in deliveries)
    return len(deliveries) < BATCH and size < queues.BATCH_BYTES


def _has_room_for_mark(request: dict[str, Any], target: _Target) -> bool:
    attributes = request["MessageAttributes"]
    size = len(request["MessageBody"].encode()) + len(repr(attributes).encode())  # or less
    return len(attributes) < MOST_ATTRIBUTES and size + _MARK_BYTES <= target.max_bytes


def _not_sent(error: Exception) -> Receipt:
    """The receipt for a failure to find the queue, which leaves no doubt."""
    receipt = exceptions.classify(error) or Receipt(Outcome.UNKNOWN, "not_sent", str(error))
    if receipt.outcome == Outcome.UNKNOWN:
        return replace(receipt, outcome=Outcome.RETRYABLE)
    return receipt


def _attributes(client: Any, url: str, names: list[str]) -> dict[str, Any]:
    return client.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]


def _string(value: str) -> dict[str, str]:
    return {"DataType": "String", "StringValue": value}


def _name(queue: str) -> str:
    """A queue's name, from its URL, its ARN or its name."""
    return re.split("[/:]", queue)[-1]

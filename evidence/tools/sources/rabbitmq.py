"""A source that is a RabbitMQ virtual host."""

import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

import amqp
from amqp.exceptions import MessageNacked
from amqp.method_framing import frame_handler
from pydantic import Field

from evidence.receipts import Outcome, Receipt, Rejected, Retryable, Unknown
from evidence.tools.base import Call
from evidence.tools.remote import CaFile, Variable, secret
from evidence.tools.sources import amqp_properties, queues
from evidence.tools.sources.base import REPLAY_MARK
from evidence.tools.sources.queues import Delivery, Message, QueueSource

POLL_SECONDS = 0.5
HEARTBEAT_SECONDS = 60  # after which RabbitMQ takes back the messages of a machine that is gone
MAX_PROPERTY_BYTES = 130_000  # they must fit into one frame
NO_ROUTE = 312
# On Linux, the library would cut the connection to a broker that reads nothing for one second.
SOCKET_SETTINGS = {socket.TCP_USER_TIMEOUT: 0} if hasattr(socket, "TCP_USER_TIMEOUT") else {}
_PORTS = {"amqp": 5672, "amqps": 5671}
_ROUTING_HEADERS = ("CC", "BCC")  # RabbitMQ also delivers to the queues that these name
_CONTENT_HEADER = 2  # a frame's type
_PROPERTIES_START = 12  # in such a frame, after the class and the size of the body
_NO_PROPERTIES = b"\0\0"


class _Message(Message):
    headers: dict[str, Any] = {}
    properties: dict[str, Any] = {}

    def encoded_properties(self, replay_key: str) -> bytes:
        headers = {
            name: value for name, value in self.headers.items() if name not in _ROUTING_HEADERS
        }
        headers[REPLAY_MARK] = replay_key
        return amqp_properties.encode(self.properties | {"headers": headers})


class RabbitMqSource(QueueSource):
    """A dead-letter queue of RabbitMQ.

    A replay goes through the default exchange, as the original one may feed other queues too.
    """

    format = "rabbitmq"
    title = "RabbitMQ"

    effect: Literal["once"] = "once"
    broker_env: Variable = Field(description="The variable with an amqp:// or amqps:// URL.")
    ca_file: CaFile | None = Field(None, description="The authorities to trust for amqps://.")

    def secret_problem(self) -> str:
        """Why the broker's URL cannot be used, if it cannot."""
        with suppress(ValueError):
            url = urlsplit(secret(self.broker_env))
            if url.scheme in _PORTS and url.hostname and url.port != 0:
                return ""
        return f"broker_env: {self.broker_env} must hold an amqp:// or amqps:// URL"

    def check_message(self, original: Any) -> None:
        """Raise a ValueError unless this payload can be sent, and its queue is allowed."""
        message = _Message.model_validate(original)
        message.content()
        if len(message.encoded_properties("")) > MAX_PROPERTY_BYTES:
            raise ValueError(f"its headers have more than {MAX_PROPERTY_BYTES:,} bytes")
        self._target(message)

    def failed_queues(self, original: Any) -> list[str]:
        """All those in `x-death`: the last may be one in which it only waited for a retry."""
        match original:
            case {"headers": dict(headers)}:
                return list({death["queue"]: None for death in amqp_properties.deaths(headers)})
        return super().failed_queues(original)

    def call(self, payload: Any, call: Call) -> Receipt:
        """Publish the message, and wait until RabbitMQ confirms that its queue has it."""
        message = _Message.model_validate(payload["originalPayload"])
        queue = self._target(message)
        outgoing = _Outgoing(message.content(), message.encoded_properties(call.reference))
        with ExitStack() as stack:
            try:
                channel = stack.enter_context(self._channel())
                channel.confirm_select()
            except Exception as error:
                raise Retryable(f"Cannot connect: {error}", code="not_connected") from None
            call.check_deadline()
            _publish(channel, outgoing, queue)
        return Receipt(Outcome.ACCEPTED, code="confirmed", reply=f"RabbitMQ has it in {queue}")

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """The header that tells this replay from any other."""
        return {f"Header {REPLAY_MARK}": call.reference}

    @contextmanager
    def reader(self) -> Iterator["_Reader"]:
        """Connect to the dead-letter queue."""
        with self._channel() as channel:
            yield _Reader(channel, self.dead_letter_queue)

    def _target(self, message: _Message) -> str:
        queue = message.queue or self.only_queue()
        if queue == self.dead_letter_queue:
            raise ValueError("its queue is the dead-letter queue itself")
        if len(queue.encode()) > 255:
            raise ValueError("its queue has a name of more than 255 bytes")
        self.check_listed(queue)
        return queue

    @contextmanager
    def _channel(self) -> Iterator[amqp.Channel]:
        url = urlsplit(secret(self.broker_env))
        tls: dict[str, Any] = {}
        if url.scheme == "amqps":
            tls = {
                "cert_reqs": ssl.CERT_REQUIRED,
                "server_hostname": url.hostname,
                "ca_certs": self.ca_file,
            }
        host = url.netloc.rpartition("@")[2]
        connection = _Connection(
            host=host if url.port else f"{host}:{_PORTS[url.scheme]}",
            userid=unquote(url.username or "guest"),
            password=unquote(url.password or "guest"),
            login_method="PLAIN",
            virtual_host=unquote(url.path[1:]) or "/",
            ssl=tls,
            connect_timeout=self.timeout / 3,
            heartbeat=HEARTBEAT_SECONDS,
            socket_settings=SOCKET_SETTINGS,
            client_properties={"connection_name": f"Nixie ({self.name})"},
        )
        try:
            connection.connect()
            connection.sock.settimeout(self.timeout / 3)
            yield connection.channel()
            with suppress(Exception):  # all that matters has been answered
                connection.close()
        finally:
            connection.collect()


def _publish(channel: amqp.Channel, message: "_Outgoing", queue: str) -> None:
    try:
        channel.basic_publish_confirm(message, exchange="", routing_key=queue, mandatory=True)
    except MessageNacked:
        refusal = f"RabbitMQ refused the message. {queue} may be full."
        raise Rejected(refusal, code="nack") from None
    except amqp.ChannelError as error:
        if error.reply_code == NO_ROUTE:
            raise Rejected(f"There is no queue {queue}.", code="no_queue") from None
        raise Rejected(f"RabbitMQ refused it: {error.reply_text}", code="refused") from None
    except (OSError, amqp.AMQPError) as error:
        raise Unknown(f"No confirmation came: {error}", code="not_confirmed") from None


class _Reader:
    """Asks for one message at a time, so that no more are in memory than a batch may have."""

    def __init__(self, channel: amqp.Channel, queue: str) -> None:
        self._channel = channel
        self._queue = queue

    def receive(self) -> list[Delivery]:
        deliveries: list[Delivery] = []
        size = 0
        until = time.monotonic() + queues.BATCH_SECONDS
        while len(deliveries) < queues.BATCH and size < queues.BATCH_BYTES:
            message = self._channel.basic_get(self._queue)
            if message is None:
                break
            delivery = Delivery(
                body=bytes(message.body or b""),
                envelope=self._channel.connection.latest_properties,
                handle=message.delivery_tag,
                redelivered=message.delivery_info["redelivered"],
            )
            deliveries.append(delivery)
            size += len(delivery.body) + len(delivery.envelope)
            if time.monotonic() > until:
                break
        if not deliveries:
            time.sleep(POLL_SECONDS)
        return deliveries

    def remove(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            self._channel.basic_ack(delivery.handle)

    def depth(self) -> int:
        return self._channel.queue_declare(self._queue, passive=True).message_count


class _Connection(amqp.Connection):
    """Keeps a message's properties from the library's parser; `amqp_properties` says why."""

    latest_properties = b""

    def __init__(self, **options: Any) -> None:
        super().__init__(frame_handler=self._frame_handler, **options)

    def _frame_handler(self, connection: Any, callback: Any) -> Callable[[Any], bool]:
        handle = frame_handler(connection, callback)

        def on_frame(frame: Any) -> bool:
            kind, channel, content = frame
            if kind == _CONTENT_HEADER:
                self.latest_properties = bytes(content[_PROPERTIES_START:])
                content = content[:_PROPERTIES_START] + _NO_PROPERTIES
            return handle((kind, channel, content))

        return on_frame


class _Outgoing(amqp.Message):
    """A message whose properties are encoded already."""

    def __init__(self, body: bytes, properties: bytes) -> None:
        super().__init__(body)
        self._encoded = properties

    def _serialize_properties(self) -> bytes:
        return self._encoded

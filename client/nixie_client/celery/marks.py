"""A mark in the broker, which says that a task has taken steps that Nixie has not heard of.

While Nixie is down, the broker is all that two machines share. A mark is a queue of one message.
"""

import logging
from collections.abc import Callable
from typing import Any

import kombu
from kombu.exceptions import ChannelError, OperationalError

logger = logging.getLogger("nixie_client")

LASTS = 7 * 86400  # seconds, in RabbitMQ
_BROKERS = ("amqp", "redis")


def leave(app: Any, progress_id: str) -> None:
    """Where the broker does not take it, the step goes ahead all the same."""

    def put(queue: Any) -> None:
        queue.queue_declare()
        kombu.Producer(queue.channel).publish("mark", routing_key=queue.name, delivery_mode=2)

    _with_queue(app, progress_id, put)


def is_there(app: Any, progress_id: str) -> bool:
    """Whether a try of this task has left one. A broker that does not say may have one."""

    def exists(queue: Any) -> bool:
        try:
            queue.queue_declare(passive=True)
        except ChannelError:
            return False
        return True

    return bool(_with_queue(app, progress_id, exists, on_failure=True))


def remove(app: Any, progress_id: str) -> None:
    """Nixie has now heard of the steps."""

    def delete(queue: Any) -> None:
        queue.queue_declare()
        queue.purge()  # which in Redis is the end of it
        queue.delete()

    _with_queue(app, progress_id, delete)


def _with_queue(
    app: Any, progress_id: str, use: Callable[[Any], Any], *, on_failure: Any = None
) -> Any:
    with app.connection_for_write(transport_options={"confirm_publish": True}) as broker:
        if broker.transport.driver_type not in _BROKERS:
            return None
        try:
            channel = broker.ensure_connection(max_retries=1).default_channel
            name = f"nixie.unrecorded.{progress_id}"
            return use(kombu.Queue(name, channel=channel, expires=LASTS))
        except (OperationalError, *broker.connection_errors, *broker.channel_errors) as error:
            logger.warning("The broker did not answer about a task's mark: %s", error)
            return on_failure

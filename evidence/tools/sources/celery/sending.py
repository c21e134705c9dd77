"""Puts a task in one queue of a broker, or says why it reached none."""

import json
import re
from typing import Any

import kombu
from amqp.exceptions import AccessRefused, MessageNacked, NotFound
from celery import Celery
from kombu.utils import json as celery_json

from evidence.receipts import Outcome, Receipt, Rejected, Retryable
from evidence.tools.base import Call
from evidence.tools.sources.celery.tasks import Task

_PROTOCOL = Celery("nixie", set_as_current=False, fixups=[])  # only to lay out messages
MAX_AMQP_HEADERS = 120_000  # bytes; they must fit in one frame


def send(
    broker: kombu.Connection, task: Task, *, task_id: str, more_headers: dict[str, str], call: Call
) -> Receipt:
    """Connects before anything is sent, so that a broker that is down leaves no doubt."""
    message = _message(task, task_id, more_headers)
    is_redis = broker.transport.driver_type == "redis"
    try:
        channel = broker.ensure_connection(max_retries=0).default_channel
        queue = _queue_in_redis(channel, task) if is_redis else task.queue
    except Rejected:
        raise
    except Exception as error:  # each transport has exceptions of its own
        raise Retryable(f"The broker did not answer: {error}", code="not_connected") from None
    call.check_deadline()
    if is_redis:
        kombu.Producer(channel).publish(routing_key=queue, **message)
    else:
        _publish_in_rabbitmq(channel, task, message, call)
    return Receipt(Outcome.ACCEPTED, code="queued", reply=f"Queued in {queue}")


def _message(task: Task, task_id: str, more_headers: dict[str, str]) -> dict[str, Any]:
    headers, properties, body, _ = _PROTOCOL.amqp.as_task_v2(
        task_id=task_id,
        name=task.task,
        args=task.args,
        kwargs=task.kwargs,
        time_limit=task.time_limit,
        soft_time_limit=task.soft_time_limit,
        expires=task.expires,
        ignore_result=task.ignore_result,
        shadow=task.shadow,
        root_id=task.root_id,
        parent_id=task.parent_id,
        group_id=task.group_id,
        group_index=task.group_index,
        chain=task.chain[::-1] or None,
        callbacks=task.link or None,
        errbacks=task.link_error or None,
    )
    if task.stamps:
        headers |= {"stamped_headers": list(task.stamps), "stamps": task.stamps}
    try:
        own_headers = celery_json.loads(json.dumps(task.headers))  # dates, decimals and bytes
    except (ValueError, TypeError, ArithmeticError) as error:
        raise Rejected(f"Its headers cannot be read: {error}", code="bad_headers") from None
    return properties | {
        "body": body,
        "serializer": "json",
        "headers": headers | own_headers | more_headers,
        "priority": task.priority or 0,
        "delivery_mode": kombu.Exchange.PERSISTENT_DELIVERY_MODE,
    }


def _publish_in_rabbitmq(channel: Any, task: Task, message: dict[str, Any], call: Call) -> None:
    """RabbitMQ returns a message that reaches no queue, and only then confirms it."""
    if len(celery_json.dumps(message["headers"])) > MAX_AMQP_HEADERS:
        raise Rejected("Its headers are too large for RabbitMQ.", code="bad_headers")
    returned = []
    producer = kombu.Producer(channel, on_return=lambda *facts: returned.append(facts))
    try:
        producer.publish(
            exchange=task.exchange,
            routing_key=task.queue,
            mandatory=True,
            timeout=call.seconds_left,
            **message,
        )
    except NotFound:
        raise _no_queue(task) from None
    except AccessRefused as error:
        raise Rejected(f"The broker refused it: {error}", code="access_refused") from None
    except MessageNacked:
        if task.exchange:  # another of its queues may have taken it
            raise
        raise Rejected(
            f"The queue {task.queue} refused it, as a full one does.", code="nack"
        ) from None
    if returned:
        raise _no_queue(task)


def _queue_in_redis(channel: Any, task: Task) -> str:
    """Redis knows no exchanges, and takes any name for a queue. Celery lists its bindings there."""
    if not task.exchange:
        if not _may_be_read(channel, task.queue):
            raise _no_queue(task)
        return task.queue
    queues = sorted(
        {
            queue
            for key, pattern, queue in channel.get_table(task.exchange)
            if key == task.queue or (pattern and re.match(pattern, task.queue))
        }
    )
    if not queues:
        raise _no_queue(task)
    if len(queues) > 1:
        raise Rejected(
            f"The exchange {task.exchange} would put it in each of {', '.join(queues)}. "
            "Edit the payload: name one as its `queue`, and remove `exchange`.",
            code="several_queues",
        )
    return queues[0]


def _may_be_read(channel: Any, queue: str) -> bool:
    """False if the app has declared its queues, and this is none of them."""
    if any(bound == queue for _, _, bound in channel.get_table(queue)):
        return True
    start = channel.global_keyprefix + channel.keyprefix_queue % ""
    declared = set()
    for key in channel.client.scan_iter(match=f"{start}*", count=10_000, _type="set"):
        exchange = key.decode().removeprefix(start)
        declared |= {binding[-1] for binding in channel.get_table(exchange)}
        if queue in declared:
            return True
    return not declared


def _no_queue(task: Task) -> Rejected:
    if task.exchange:
        why = f"No queue is bound to the exchange {task.exchange} for the key {task.queue}."
    else:
        why = f"The broker has no queue named {task.queue}."
    advice = "Start a worker that reads it, or edit the payload."
    return Rejected(f"{why} Nothing was queued. {advice}", code="no_queue")

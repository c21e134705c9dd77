"""Writes a Celery task's message down as JSON, from which Nixie can send the task again."""

import json
from typing import Any, NamedTuple

from kombu.transport.virtual.exchange import TopicExchange
from kombu.utils import json as celery_json

from nixie_client.celery.trace import HEADER

MAX_PAYLOAD = 2 * 2**20 - 2000
MAX_DEPTH = 60
MAX_SHOWN = 5000  # characters, of a part that JSON cannot carry

# Nixie knows this sentence, and takes no edit for it.
FOLLOWERS_LOST = "Other tasks were to follow it, and a replay would not start them."

# What Celery and the brokers add to the headers, about one delivery
_NOT_THE_APPS = (
    "x-death",
    "x-first-death-",
    "x-last-death-",
    "x-delivery-count",
    "x-acquired-count",
    "celery_delayed",
)
_CELERYS_OWN = {HEADER, "redelivered", "ignore_result", "stamps", "stamped_headers"}


class Payload(NamedTuple):
    """A task's message, in Celery's own spelling of dates and decimals."""

    value: dict[str, Any]
    problem: str = ""  # why this is not the whole task


def payload_of(task: Any, request: Any) -> Payload:
    """The message that `request` came in."""
    call = {"args": list(request.args or ()), "kwargs": request.kwargs or {}}
    parts = [
        (_followers(request), FOLLOWERS_LOST),
        (call, "Its arguments are shown cut short: {error}."),
        (_options(request), "Its headers are shown cut short: {error}."),
    ]
    written: dict[str, Any] = {}
    problems = []
    for part, problem in parts:
        try:
            written = exact_json(part, beside=written) | written
        except Exception as error:  # an argument's own code may raise anything
            written = {name: _shown(value) for name, value in part.items()} | written
            problems.append(problem.format(error=error))
    route = _route(task, request)
    return Payload(route | dict.fromkeys(call) | written, problem=" ".join(problems))


def exact_json(value: Any, *, beside: Any = None) -> Any:
    """`value` as JSON that Celery reads back unchanged, or an error that says why not."""
    text = celery_json.dumps(value, allow_nan=False)
    if len(text) + len(json.dumps(beside)) > MAX_PAYLOAD:
        raise ValueError("they are larger than 2 MiB")
    if celery_json.loads(text) != value or _depth(value) > MAX_DEPTH:
        raise ValueError("JSON would change them")
    return json.loads(text)


def _route(task: Any, request: Any) -> dict[str, Any]:
    """The queue itself where that is known, as its exchange may feed other queues too."""
    delivery = request.delivery_info or {}
    exchange = delivery.get("exchange")
    key = delivery.get("routing_key") or ""
    if not exchange:
        return {"task": task.name, "queue": key or "celery"}
    consumed = task.app.amqp.queues.consume_from.values()
    fed = [queue.name for queue in consumed if _is_fed(queue, exchange, key)]
    if len(fed) == 1 and not _is_broadcast_over_redis(task.app, fed[0]):
        return {"task": task.name, "queue": fed[0]}
    return {"task": task.name, "queue": key or "celery", "exchange": exchange}


def _is_broadcast_over_redis(app: Any, queue: str) -> bool:
    """There a broadcast passes through no queue."""
    exchange = app.amqp.queues[queue].exchange
    if exchange is None or exchange.type != "fanout":
        return False
    return app.connection_for_read().transport.driver_type == "redis"


def _is_fed(queue: Any, exchange: str, key: str) -> bool:
    for binding in [queue, *queue.bindings]:
        if binding.exchange is None or binding.exchange.name != exchange:
            continue
        if binding.routing_key == key or binding.exchange.type == "fanout":
            return True
        topics = TopicExchange(None)
        if binding.exchange.type == "topic":
            table = [topics.prepare_bind(queue.name, exchange, binding.routing_key or "", None)]
            if topics.lookup(table, exchange, key, None):
                return True
    return False


def _options(request: Any) -> dict[str, Any]:
    """Under the names that `apply_async` has for them."""
    time_limit, soft_time_limit = request.timelimit or (None, None)
    stamps = request.stamps or {}
    headers = {
        name: value
        for name, value in (request.headers or {}).items()
        if name not in _CELERYS_OWN and name not in stamps and not name.startswith(_NOT_THE_APPS)
    }
    options = {
        "headers": headers,
        "stamps": stamps,
        "priority": (request.delivery_info or {}).get("priority"),
        "time_limit": time_limit,
        "soft_time_limit": soft_time_limit,
        "expires": request.expires,
        "ignore_result": request.ignore_result,
        "shadow": request.shadow,
        "parent_id": request.parent_id if request.parent_id != request.id else None,
        "root_id": request.root_id if request.root_id != request.id else None,
        "group_id": request.group,
    }
    given = {name: value for name, value in options.items() if value}
    if request.group_index is not None:
        given["group_index"] = request.group_index
    return given


def _followers(request: Any) -> dict[str, Any]:
    followers = {
        "chain": list(reversed(request.chain or [])),  # a message has the next task last
        "link": request.callbacks,
        "link_error": request.errbacks,
        "chord": request.chord,
    }
    return {name: _with_lists(value) for name, value in followers.items() if value}


def _with_lists(signatures: Any) -> Any:
    """A pickled signature has tuples where one that came as JSON has lists."""
    if isinstance(signatures, list | tuple):
        return [_with_lists(part) for part in signatures]
    if isinstance(signatures, dict):
        return {name: _with_lists(part) for name, part in signatures.items()}
    return signatures


def _shown(value: Any) -> Any:
    if isinstance(value, int):
        return value
    if isinstance(value, str):
        return value[:MAX_SHOWN]
    return repr(value)[:MAX_SHOWN]


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        return _depth(list(value.values()))
    if isinstance(value, list):
        return 1 + max(map(_depth, value), default=0)
    return 0

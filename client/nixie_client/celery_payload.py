"""Writes a Celery task's call down as JSON, from which Nixie can send the task again."""

import json
from typing import Any, NamedTuple

from kombu.utils import json as celery_json

MAX_PAYLOAD = 2 * 2**20 - 2000
MAX_DEPTH = 60
MAX_SHOWN = 5000  # characters, of arguments that JSON cannot carry


class Payload(NamedTuple):
    """A task's call, in Celery's own spelling of dates and decimals."""

    text: str
    problem: str = ""  # why this is not the whole task


def payload_of(task: Any, request: Any) -> Payload:
    """The call that `request` makes of `task`."""
    route = _route(task, request)
    args = list(request.args or ())
    kwargs = request.kwargs or {}
    try:
        text = _exact_json(route | {"args": args, "kwargs": kwargs})
    except Exception as error:  # an argument's own code may raise anything
        shown = route | {"args": repr(args)[:MAX_SHOWN], "kwargs": repr(kwargs)[:MAX_SHOWN]}
        return Payload(json.dumps(shown), problem=f"Its arguments are shown cut short: {error}.")
    if request.chain or request.chord or request.callbacks:
        problem = "Other tasks were to follow it, and a replay would not start them."
        return Payload(text, problem=problem)
    return Payload(text)


def _route(task: Any, request: Any) -> dict[str, Any]:
    delivery = request.delivery_info or {}
    route = {"task": task.name, "queue": delivery.get("routing_key") or "celery"}
    if delivery.get("exchange"):
        route["exchange"] = delivery["exchange"]
    return route


def _exact_json(call: dict[str, Any]) -> str:
    text = celery_json.dumps(call, allow_nan=False)
    if len(text) > MAX_PAYLOAD:
        raise ValueError("they are larger than 2 MiB")
    if celery_json.loads(text) != call or _depth(call) > MAX_DEPTH:
        raise ValueError("JSON would change them")
    return text


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        return _depth(list(value.values()))
    if isinstance(value, list):
        return 1 + max(map(_depth, value), default=0)
    return 0

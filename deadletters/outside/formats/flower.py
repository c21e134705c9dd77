"""A task as Flower's `/api/tasks` shows it, as a record.

Flower has arguments only as a display string, which Celery cuts without a sure sign. So they stay
text in the payload, which no Celery source takes until a person has written them out.
"""

import ast
import re
from typing import Any

from celery import states
from pydantic import BaseModel, Field

from deadletters.outside import records
from deadletters.outside.records import Record

NOT_WHOLE = (
    "Flower has its arguments only as text for display, which may be cut. "
    "Write args as a JSON list and kwargs as an object."
)
NO_QUEUE = ' Flower did not see its queue: add "queue", unless that is celery.'
_STATES = {*states.ALL_STATES, states.REJECTED}
_EXCEPTION = re.compile(r"([\w.]{1,128})\((.*)", re.DOTALL)


class _Task(BaseModel):
    uuid: str | None = None
    name: str | None = None  # not known if Flower started after the task was received
    state: str = Field(pattern="^[A-Z_-]+$")
    routing_key: str | None = None
    exchange: str | None = None
    exception: str | None = None
    traceback: str | None = None
    retries: int | None = None
    failed: records.Time | None = None
    timestamp: records.Time | None = None  # of its latest event


def recognises(shown: Any) -> bool:
    """Whether this looks like one of Flower's tasks."""
    match shown:
        case {"state": str(state), "args": _}:
            return state in _STATES
    return False


def record(shown: Any, source: str = "", *, task_id: str = "") -> Record | None:
    """The record of a task that failed, None for any other, or Invalid."""
    task = records.read_as(_Task, shown)
    if task.state != states.FAILURE:
        return None
    code, message = _code_and_message(task.exception or "")
    problem = NOT_WHOLE
    if not task.routing_key:
        problem += NO_QUEUE
    fields = {
        "taskId": task_id or task.uuid,
        "source": source,
        "workflow": (task.name or "")[-128:],
        "originalPayload": _payload(task, shown.get("args"), shown.get("kwargs")),
        "payloadProblem": problem,
        "failureReason": {
            "errorCode": code,
            "errorMessage": message,
            "retryCount": task.retries,
            "traceback": (task.traceback or "")[-8000:],
        },
        "enqueuedAt": task.failed or task.timestamp,
    }
    return records.read(fields)


def _payload(task: _Task, args: Any, kwargs: Any) -> dict[str, Any]:
    """In the form that a Celery source takes. Only arguments that are empty are surely whole."""
    payload = {"task": task.name, "args": args, "kwargs": kwargs}
    if args in ("()", "[]"):
        payload["args"] = []
    if kwargs == "{}":
        payload["kwargs"] = {}
    if task.routing_key:
        payload["queue"] = task.routing_key
    if task.routing_key and task.exchange:
        payload["exchange"] = task.exchange
    return payload


def _code_and_message(exception: str) -> tuple[str, str]:
    """`ValueError('No card')` is split as the Celery hook would report it, to share its cause."""
    match = _EXCEPTION.fullmatch(exception)
    if not match:
        return "", exception
    try:
        argument = ast.literal_eval(match[2].removesuffix(")"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return match[1], exception
    return match[1], str(argument)

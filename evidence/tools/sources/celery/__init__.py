"""A source that is a Celery app."""

import json
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

import kombu
from pydantic import Field, ValidationError, model_validator

from evidence.errors import problems
from evidence.receipts import Receipt
from evidence.tools.base import Call, Seconds
from evidence.tools.remote import Variable, secret
from evidence.tools.sources.base import Source
from evidence.tools.sources.celery import sending, tasks
from evidence.tools.sources.celery.tasks import Queue, Route, Task
from evidence.tools.sources.rabbitmq import SOCKET_SETTINGS

MAX_RESULTS_IN_HEADER = 32 * 2**10  # a task asks Nixie for the others


class CelerySource(Source):
    """A Celery app, which takes its work back through its own broker."""

    reports_undo = True
    keeps_results = True

    effect: Literal["once"] = "once"
    report_within: Seconds | None = 3600
    timeout: Seconds = 20
    broker_env: Variable = Field(description="The variable that holds the URL of the app's broker.")
    transport_options: dict[str, Any] = Field(
        {}, description="The app's `broker_transport_options`."
    )
    tasks: list[str] = Field(
        [], description="The names of the tasks that may be sent, with `*` for any text."
    )
    wake_task: str = Field(
        "", description="The task that is given the id of a run that waits for its agent."
    )
    wake_queue: Queue = Field("celery", description="The queue for that task.")
    undo_task: str = Field("", description="The task that undoes the steps of a failed task.")
    undo_queue: Queue | None = Field(
        None, description="The queue of `undo_task`; by default that of the failed task."
    )

    @model_validator(mode="after")
    def _has_something_to_send(self) -> Self:
        if bool(self.wakes) != bool(self.wake_task):
            raise ValueError("wakes and wake_task: give both or neither")
        if not self.tasks and not self.wakes:
            raise ValueError("tasks: name at least one task that may be sent")
        if self.undo_queue and not self.undo_task:
            raise ValueError("undo_queue: give undo_task too")
        if self.undo_task.startswith("celery."):
            raise ValueError("undo_task: name a task of your app")
        return self

    @property
    def can_compensate(self) -> bool:
        """Whether it names an undo task."""
        return bool(self.undo_task)

    def normalise(self, payload: Any) -> Any:
        """An undo takes only its route and headers from the task."""
        if payload["type"] != "compensate":
            return super().normalise(payload)
        if problem := self.undo_problem(payload["originalPayload"]):
            raise ValueError(problem)
        return payload

    def problem(self, original: Any) -> str:
        """Why the payload is no task that may be sent, if it is none."""
        try:
            task = Task.model_validate(original)
        except ValidationError as error:
            return f"The payload is no Celery task: {problems(error)}."
        if tasks.is_in_a_chord(original):
            return tasks.IN_A_CHORD
        for name in task.names:
            is_listed = any(fnmatchcase(name, pattern) for pattern in self.tasks)
            # Celery's own tasks run any other that their arguments name.
            if name.startswith("celery.") or not is_listed:
                return f"The task {name[:200]!r} is not among the tasks of the source {self.name}."
        if task.has_expired:
            return f"It expired at {task.expires}. To run it all the same, edit `expires`."
        return ""

    def lasting_problem(self, original: Any, reported: str) -> str:
        """A chord, or followers that the report left out."""
        if tasks.FOLLOWERS_LOST in reported:
            return tasks.FOLLOWERS_LOST
        if isinstance(original, dict) and tasks.is_in_a_chord(original):
            return tasks.IN_A_CHORD
        return ""

    def edit_problem(self, original: Any, edited: Any) -> str:
        """An edit drops neither the tasks that follow nor the headers."""
        if isinstance(original, dict) and isinstance(edited, dict):
            return tasks.left_out(original, edited)
        return ""

    def undo_problem(self, original: Any) -> str:
        """Why the undo task cannot be sent where this task ran, if it cannot."""
        if not self.undo_task:
            return f"The source {self.name} has no undo_task."
        try:
            Route.model_validate(original or {})
        except ValidationError as error:
            return f"The payload is no Celery task: {problems(error)}."
        return ""

    def call(self, payload: Any, call: Call) -> Receipt:
        """Queue the task again, or its undo, with a header that says which steps to skip."""
        if payload["type"] == "compensate":
            return self._undo(payload, call)
        task = Task.model_validate(payload["originalPayload"])
        task_id = payload["taskId"]
        header = _header(payload["executionTrace"], key=call.reference, task=task_id)
        return self._queue(task, task_id=task_id, more_headers=header, call=call)

    def wake(self, workflow: str, call: Call) -> Receipt:
        """Queue `wake_task` with the run's id."""
        task = Task(task=self.wake_task, args=[call.run_id], queue=self.wake_queue)
        return self._queue(task, task_id=call.reference, more_headers={}, call=call)

    def secret_problem(self) -> str:
        """Why the broker's URL cannot be used, if it cannot."""
        if secret(self.broker_env).startswith(("redis://", "rediss://", "amqp://", "amqps://")):
            return ""
        return f"broker_env: {self.broker_env} must hold a redis:// or amqp:// URL"

    def connection_problem(self) -> str:
        """Why the broker does not answer, if it does not."""
        try:
            with self._connection() as broker:
                broker.ensure_connection(max_retries=0)
        except Exception as error:  # each transport has exceptions of its own
            return f"Cannot connect to the broker in {self.broker_env}: {error}"
        return ""

    def _undo(self, envelope: dict[str, Any], call: Call) -> Receipt:
        route = Route.model_validate(envelope["originalPayload"] or {})
        if self.undo_queue:
            route = Route(queue=self.undo_queue, headers=route.headers)
        key = call.reference
        failed = {name: part for name, part in envelope.items() if name != "undoTrace"}
        header = _header(envelope.get("undoTrace", {}), key=key, task=key, undo=True)
        task = Task(task=self.undo_task, args=[failed | {"key": key}], **dict(route))
        return self._queue(task, task_id=key, more_headers=header, call=call)

    def _queue(
        self, task: Task, *, task_id: str, more_headers: dict[str, str], call: Call
    ) -> Receipt:
        with self._connection() as broker:
            return sending.send(broker, task, task_id=task_id, more_headers=more_headers, call=call)

    def _connection(self) -> kombu.Connection:
        options = {
            "socket_timeout": self.timeout / 2,
            "socket_connect_timeout": self.timeout / 2,
            "socket_settings": SOCKET_SETTINGS,
            **self.transport_options,
            "confirm_publish": True,
        }
        return kombu.Connection(secret(self.broker_env), transport_options=options)


def _header(trace: dict[str, Any], **fields: Any) -> dict[str, str]:
    results = {}
    room = MAX_RESULTS_IN_HEADER
    for name, result in trace.get("stepResults", {}).items():
        size = len(json.dumps({name: result}))
        if size <= room:
            results[name] = result
            room -= size
    fields |= {"done": trace.get("completedSteps"), "results": results}
    return {"nixie": json.dumps(fields)}

"""A source that is a Celery app."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

import kombu
from celery import Celery
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from evidence.errors import problems
from evidence.receipts import Outcome, Receipt, Retryable
from evidence.tools.base import Call, Seconds
from evidence.tools.remote import Variable, secret
from evidence.tools.sources.base import Source
from evidence.values import dumps

_PROTOCOL = Celery("nixie", set_as_current=False, fixups=[])  # only to lay out messages


Queue = Annotated[str, Field(pattern=r"^[\w.:{}-]{1,200}$")]


class _Task(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue: Queue = "celery"
    exchange: str = Field("", pattern=r"^[\w.:-]{0,200}$")


class CelerySource(Source):
    """A Celery app, which takes its work back through its own broker."""

    effect: Literal["once"] = "once"
    report_within: Seconds | None = 3600
    timeout: Seconds = 20
    broker_env: Variable
    transport_options: dict[str, Any] = {}
    tasks: list[str] = []  # the names that may be sent, with * for any text
    wake_task: str = ""  # is given the id of a run that waits for its agent
    wake_queue: Queue = "celery"

    @model_validator(mode="after")
    def _has_something_to_send(self) -> Self:
        if bool(self.wakes) != bool(self.wake_task):
            raise ValueError("wakes and wake_task: give both or neither")
        if not self.tasks and not self.wakes:
            raise ValueError("tasks: name at least one task that may be sent")
        return self

    def problem(self, original: Any) -> str:
        """Why the payload is no task that may be sent, if it is none."""
        try:
            name = _Task.model_validate(original).task
        except ValidationError as error:
            return f"The payload is no Celery task: {problems(error)}."
        is_listed = any(fnmatchcase(name, pattern) for pattern in self.tasks)
        # Celery's own tasks run any other that their arguments name.
        if name.startswith("celery.") or not is_listed:
            return f"The task {name[:200]!r} is not among the tasks of the source {self.name}."
        return ""

    def call(self, payload: Any, call: Call) -> Receipt:
        """Queue the task again, with a header that names the replay and the completed steps."""
        task = _Task.model_validate(payload["originalPayload"])
        done = payload["executionTrace"].get("completedSteps")
        replay = {"nixie": dumps({"key": call.reference, "done": done})}
        return self._queue(task, task_id=payload["taskId"], more_headers=replay, call=call)

    def wake(self, workflow: str, call: Call) -> Receipt:
        """Queue `wake_task` with the run's id."""
        task = _Task(task=self.wake_task, args=[call.run_id], queue=self.wake_queue)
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

    def _queue(
        self, task: _Task, *, task_id: str, more_headers: dict[str, str], call: Call
    ) -> Receipt:
        headers, properties, body, _ = _PROTOCOL.amqp.as_task_v2(
            task_id=task_id, name=task.task, args=task.args, kwargs=task.kwargs
        )
        with self._connection() as broker:
            producer = _producer(broker)
            call.check_deadline()
            producer.publish(
                body,
                serializer="json",
                headers=headers | more_headers,
                exchange=task.exchange,
                routing_key=task.queue,
                delivery_mode=kombu.Exchange.PERSISTENT_DELIVERY_MODE,
                **properties,
            )
        return Receipt(Outcome.ACCEPTED, code="queued", reply=f"Queued in {task.queue}")

    def _connection(self) -> kombu.Connection:
        options = {
            "confirm_publish": True,
            "socket_timeout": self.timeout / 2,
            "socket_connect_timeout": self.timeout / 2,
            **self.transport_options,
        }
        return kombu.Connection(secret(self.broker_env), transport_options=options)


def _producer(broker: kombu.Connection) -> kombu.Producer:
    """Connects before anything is sent, so that a broker that is down leaves no doubt."""
    try:
        return kombu.Producer(broker.ensure_connection(max_retries=0).default_channel)
    except Exception as error:
        raise Retryable(f"The broker did not answer: {error}", code="not_connected") from None

"""The systems that work goes back to. Only nixie.toml says where they are; a record never does."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Literal, Self

import kombu
from celery import Celery
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from standardwebhooks import Webhook

from evidence.errors import problems
from evidence.receipts import Outcome, Receipt, Retryable
from evidence.tools.base import Call, Seconds, Tool
from evidence.tools.http import HttpTool
from evidence.tools.http_request import Request
from evidence.tools.remote import Variable, secret
from evidence.values import dumps

PREFIX = "source:"  # before a source's name among the tools; no tool's own name has a colon

_PROTOCOL = Celery("nixie", set_as_current=False, fixups=[])  # only to lay out messages


class Source(Tool):
    """Its payload is an envelope: `type`, `taskId`, `originalPayload` and `executionTrace`."""

    can_compensate: ClassVar[bool] = False

    effect: Literal["idempotent", "once"] = "once"
    compensate_with: None = None
    approve: Literal[False] = False  # a hand-back is a person's or a rule's replay already
    approve_if: None = None
    report_within: Seconds | None = None  # it promises to report how a replay ended
    safe_to_repeat: bool = False
    wakes: list[str] = []  # the workflows whose agent it is told to wake

    def normalise(self, payload: Any) -> Any:
        """The envelope unchanged, or a ValueError if this source cannot take what is in it."""
        if problem := self.problem(payload["originalPayload"]):
            raise ValueError(problem)
        return payload

    def problem(self, original: Any) -> str:
        """Why it cannot take this payload back, if it cannot."""
        return ""

    def wake(self, workflow: str, call: Call) -> Receipt:
        """Tell the system that the run `call.run_id` waits for its agent."""
        raise NotImplementedError

    def connection_problem(self) -> str:
        """Why it cannot be reached now, where that can be learned without sending it anything."""
        return ""

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """The key under which the source received the replay."""
        return {"Replay key": call.reference}


class WebhookSource(Source, HttpTool):
    """A system that takes its work back by a signed POST."""

    can_compensate = True

    secret_env: Variable
    # The request is laid down, so these settings of an `http` tool do not apply.
    method: Literal["POST"] = "POST"
    encoding: Literal["json"] = "json"
    body: None = None
    key_header: Literal["Idempotency-Key"] = "Idempotency-Key"
    key_field: None = None
    lookup_url: None = None

    def call(self, payload: Any, call: Call) -> Receipt:
        """POST the envelope with its replay key, signed as Standard Webhooks lays down."""
        key = call.reference
        now = timezone.now()
        body = dumps(payload | {"key": key})
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": key,
            "webhook-id": key,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret(self.secret_env)).sign(key, now, body),
        }
        return self._send(Request("POST", self.url, headers, body), call)

    def wake(self, workflow: str, call: Call) -> Receipt:
        """POST a message of the type `wake`, signed like any other."""
        return self.call({"type": "wake", "run_id": call.run_id, "workflow": workflow}, call)

    def secret_problem(self) -> str:
        """Why the secret cannot sign, if it cannot."""
        try:
            Webhook(secret(self.secret_env))
        except Exception:
            return f"secret_env: {self.secret_env} must hold whsec_ and then Base64"
        return ""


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

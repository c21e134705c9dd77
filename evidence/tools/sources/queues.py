"""What the sources have in common whose dead-letter queue Nixie drains."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from evidence.errors import problems
from evidence.tools.base import Seconds
from evidence.tools.sources import message_bodies
from evidence.tools.sources.base import Source

BATCH = 500  # messages in one transaction, at most
BATCH_BYTES = 8 * 2**20
BATCH_SECONDS = 1.0  # for which a reader collects them


@dataclass(frozen=True)
class Delivery:
    """A message that stays in its queue until it is removed."""

    body: bytes
    envelope: Any  # the rest of it, as its broker gives that
    handle: Any  # by which it is removed
    redelivered: bool  # it may have been handed out before


class Reader(Protocol):
    """A connection to a dead-letter queue. What it has not removed goes back into the queue."""

    def receive(self) -> list[Delivery]:
        """The next messages. If there is none, it waits for a few seconds at most."""

    def remove(self, deliveries: list[Delivery]) -> None:
        """Take these out of the queue for good."""

    def depth(self) -> int:
        """How many messages the queue holds."""


class Message(BaseModel):
    """The payload of a letter from a queue."""

    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)

    queue: str = Field(max_length=400)
    body: Any
    body_format: str

    def content(self) -> bytes:
        """The body's bytes, or a ValueError."""
        return message_bodies.content_of(self.body, self.body_format)


class QueueSource(Source):
    """A broker that moves failed messages to a queue, and reports no success."""

    format: ClassVar[str]  # of its messages, as `nixie import` calls it
    title: ClassVar[str]

    effect: Literal["idempotent", "once"] = "once"
    timeout: Seconds = 20
    dead_letter_queue: str = Field(
        min_length=1, max_length=255, description="The queue that Nixie drains into letters."
    )
    queues: list[str] = Field(
        [], description="The only queues that a replay may go to, with * for any text."
    )
    watch_for: Seconds = Field(
        10, description="The seconds for which a wave waits to see whether its replays die again."
    )
    wakes: list[str] = Field([], max_length=0, description="A queue cannot wake an agent.")

    def reader(self) -> AbstractContextManager[Reader]:
        """Connect to the dead-letter queue."""
        raise NotImplementedError

    def check_message(self, original: Any) -> None:
        """Raise a ValueError unless this payload can be sent, and its queue is allowed."""
        raise NotImplementedError

    def failed_queues(self, original: Any) -> list[str]:
        """The queues in which this message says that it has died."""
        return [queue] if (queue := queue_of(original)) else []

    def problem(self, original: Any) -> str:
        """Why the payload is no message that may be sent, if it is none."""
        if isinstance(original, dict) and message_bodies.CUT in original:
            return (
                "It has only the start of its body. "
                f"Write the body that is to be sent, and remove `{message_bodies.CUT}`."
            )
        try:
            self.check_message(original)
        except ValidationError as error:
            return f"The payload is no {self.title} message: {problems(error)}."
        except ValueError as error:
            return f"The message cannot be sent: {error}."
        return ""

    def edit_problem(self, original: Any, edited: Any) -> str:
        """An edit may name the queue that failed, but cannot send the message elsewhere."""
        failed = self.failed_queues(original)
        if failed and queue_of(edited) not in failed:
            return f"A replay goes only to the queue that failed: {', '.join(failed)[:400]}."
        return ""

    def connection_problem(self) -> str:
        """Why the dead-letter queue cannot be reached, if it cannot. No message is read."""
        try:
            with self.reader() as reader:
                reader.depth()
        except Exception as error:  # each library has exceptions of its own
            return f"Cannot reach {self.dead_letter_queue}: {error}"
        return ""

    def only_queue(self) -> str:
        """Where a message belongs that does not say, if nixie.toml leaves no choice."""
        if len(self.queues) == 1 and "*" not in self.queues[0]:
            return self.queues[0]
        raise ValueError("it does not say which queue failed, so edit its queue")

    def check_listed(self, queue: str) -> None:
        """Raise a ValueError unless `queues` allows a replay to this one."""
        if not any(fnmatchcase(queue, pattern) for pattern in self.queues):
            raise ValueError(f"{queue!r} is not among sources.{self.name}.queues in nixie.toml")


def queue_of(original: Any) -> str:
    """The queue that a payload names, whatever its shape."""
    match original:
        case {"queue": str(queue)}:
            return queue
    return ""

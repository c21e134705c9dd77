"""A Celery task as a letter's payload has it, and the tasks that it would set off."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from django.utils import timezone
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

# What the client gives as the `payloadProblem` of a task whose followers it has left out
FOLLOWERS_LOST = "Other tasks were to follow it, and a replay would not start them."
IN_A_CHORD = (
    "It is part of a chord, which has counted it as failed, so a replay would not start the "
    "chord's last task. Start the chord again in the app."
)

_FOLLOWERS = ("chain", "link", "link_error", "chord")
_CONTAINERS = {"celery.chain": "chain", "celery.group": "group", "celery.chord": "chord"}
_ONLY_COLLECTS = "celery.accumulate"

# Celery reads these from the headers as the task's name, id, followers and so on.
_RESERVED_HEADERS = {
    *("task", "id", "args", "kwargs", "lang", "nixie", "shadow", "eta", "expires", "retries"),
    *("timelimit", "group", "group_index", "root_id", "parent_id", "compression"),
    *("chain", "callbacks", "errbacks", "chord", "is_eager", "called_directly"),
}


def _the_apps_own(headers: dict[str, Any]) -> dict[str, Any]:
    if reserved := sorted(_RESERVED_HEADERS.intersection(headers)):
        raise ValueError(f"{reserved[0]} is a header of Celery's or Nixie's own")
    return headers


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _is_a_time(text: str) -> str:
    _moment(text)
    return text


def _names_a_task(signature: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(signature.get("task"), str):
        raise ValueError("must be a signature, with the name of its task")
    return signature


Queue = Annotated[str, Field(pattern=r"^[\w.:{}@/-]+$", max_length=255)]
Signature = Annotated[dict[str, Any], AfterValidator(_names_a_task)]


class Route(BaseModel):
    """Where a message goes, and for whom."""

    model_config = ConfigDict(strict=True)

    queue: Queue = "celery"  # with an exchange, the routing key
    exchange: str = Field("", pattern=r"^[\w.:-]*$", max_length=200)
    headers: Annotated[dict[str, Any], AfterValidator(_the_apps_own)] = {}


class Task(Route):
    """The further fields are the options of `apply_async`. `chain` has the next task first."""

    model_config = ConfigDict(extra="forbid")

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    priority: int | None = Field(None, ge=0, le=255)
    time_limit: int | float | None = Field(None, gt=0)
    soft_time_limit: int | float | None = Field(None, gt=0)
    expires: Annotated[str, AfterValidator(_is_a_time)] | None = None
    ignore_result: bool = False
    shadow: str | None = None
    stamps: dict[str, Any] = {}
    root_id: str | None = None
    parent_id: str | None = None
    group_id: str | None = None
    group_index: int | None = None
    chain: list[Signature] = []
    link: list[Signature] = []
    link_error: list[Signature] = []
    chord: Signature | None = None

    @property
    def names(self) -> list[str]:
        """Its own, and those of all the tasks that may follow it."""
        return [self.task, *_names_in([self.chain, self.link, self.link_error, self.chord])]

    @property
    def has_expired(self) -> bool:
        """Whether a worker would now drop it."""
        return self.expires is not None and _moment(self.expires) <= timezone.now()


def is_in_a_chord(payload: dict[str, Any]) -> bool:
    """Itself, or through the chain that it is part of."""
    chain = payload.get("chain")
    followers = chain if isinstance(chain, list) else []
    options = [follower.get("options") for follower in followers if isinstance(follower, dict)]
    return any(isinstance(given, dict) and given.get("chord") for given in [payload, *options])


def left_out(original: dict[str, Any], edited: dict[str, Any]) -> str:
    """What an edit lacks, without which the task would not be the one that failed."""
    for part in _FOLLOWERS:
        if list(_names_in(original.get(part))) != list(_names_in(edited.get(part))):
            return f"An edit must keep the tasks under `{part}`, so that they run as they would."
    if original.get("headers") and "headers" not in edited:
        return 'An edit must keep `headers`. To send none, write "headers": {}.'
    return ""


def _names_in(value: Any) -> Iterator[str]:
    """A signature's arguments are data, but its options and a container's members name tasks."""
    if isinstance(value, list):
        for part in value:
            yield from _names_in(part)
    elif isinstance(value, dict) and "task" in value:
        yield from _names_of(value)
    elif isinstance(value, dict):
        yield from _names_in(list(value.values()))


def _names_of(signature: dict[str, Any]) -> Iterator[str]:
    name = str(signature["task"])
    kind = signature.get("subtask_type")
    is_container = name in _CONTAINERS and kind == _CONTAINERS[name]
    if not is_container and name != _ONLY_COLLECTS:
        yield name
    if kind:
        yield from _names_in(signature.get("kwargs"))
    yield from _names_in(signature.get("options"))

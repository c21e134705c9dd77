"""What systems outside report."""

from typing import Annotated, Any

from ninja import Field, Schema, Status

from deadletters.api.letters import router  # `/dead-letters` is a path of both
from deadletters.models import Letter
from deadletters.outside import handback, intake, records
from deadletters.outside.progress import updates
from evidence.errors import Invalid
from evidence.routes import ApiRequest
from evidence.values import loads


class Taken(Schema):
    """What became of one record."""

    id: int | None  # None once retention has removed the letter, or if the record joined another
    run_id: str
    status: str | None
    result: intake.Result


class AllTaken(Schema):
    """What became of each record of a list."""

    items: list[Taken]


class Turn(Schema):
    """What a try is to do. With `go` come the steps that earlier ones have taken."""

    next: updates.Next
    revision: int = 0
    execution_trace: dict[str, Any] = Field({}, alias="executionTrace")


class Alive(Schema):
    """The tries that a worker is running."""

    holders: list[Annotated[str, Field(pattern=updates.ID)]] = Field(max_length=100_000)


MAX_RECORDS = 1000
_RECORDS = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"type": ["object", "array"]}}},
    }
}


@router.post(
    "/dead-letters",
    response={200: Taken | AllTaken, 201: Taken | AllTaken},
    openapi_extra=_RECORDS,
)
def report(request: ApiRequest) -> Status:
    """Take in one interchange record, or a list of up to 1,000: all of it or, if one is bad, none.
    201 if that made a letter. Sending it again makes no second one."""
    request.auth.require("submit runs")
    body = _parsed_body(request)
    if isinstance(body, list):
        given = [records.read(value, str(place)) for place, value in enumerate(body)]
    else:
        given = [records.read(body)]
    arrivals = intake.take(given, actor=request.auth)
    status = 200
    if any(arrival.result == intake.Result.ADDED for arrival in arrivals):
        status = 201
    items = _as_json(arrivals)
    if isinstance(body, list):
        return Status(status, {"items": items})
    return Status(status, items[0])


@router.post("/replays/{key}/succeeded")
def replay_succeeded(request: ApiRequest, key: str) -> dict[str, str]:
    """The replay or undo with this key ran to its end. A failure is reported as a new record."""
    run = handback.succeeded(key, actor=request.auth)
    return {"run_id": run.name, "status": run.status}


@router.post("/task-progress", response=Turn, by_alias=True)
def task_progress(request: ApiRequest, update: updates.Update) -> dict[str, Any]:
    """Say how far a running task has come, before and after each step, and learn whether this
    delivery of it may go on. A task that then goes silent gets a letter."""
    turn, progress = updates.hear(update, actor=request.auth)
    answer: dict[str, Any] = {"next": turn}
    if turn == updates.Next.GO:
        answer |= {"revision": progress.revision, "executionTrace": progress.trace}
    return answer


@router.post("/task-progress/heartbeat")
def task_heartbeat(request: ApiRequest, alive: Alive) -> dict[str, str]:
    """These tries are still running. Send it every second."""
    updates.heartbeat(alive.holders, actor=request.auth)
    return {}


def _parsed_body(request: ApiRequest) -> Any:
    try:
        body = loads(request.body)
    except ValueError as error:
        raise Invalid("body", str(error)) from None
    if isinstance(body, list) and len(body) > MAX_RECORDS:
        raise Invalid("body", f"holds more than {MAX_RECORDS:,} records")
    return body


def _as_json(arrivals: list[intake.Arrival]) -> list[dict[str, Any]]:
    letter_ids = [arrival.letter_id for arrival in arrivals if arrival.letter_id]
    letters = Letter.objects.filter(pk__in=letter_ids)
    statuses: dict[int | None, str] = dict(letters.values_list("pk", "status"))
    return [
        {
            "id": arrival.letter_id,
            "run_id": arrival.record.task_id,
            "status": statuses.get(arrival.letter_id),
            "result": arrival.result,
        }
        for arrival in arrivals
    ]

"""What systems outside report."""

from ninja import Schema, Status

from deadletters.api.letters import router  # `/dead-letters` is a path of both
from deadletters.models import Letter
from deadletters.outside import handback, intake, records
from evidence.api import ApiRequest
from evidence.errors import Invalid
from evidence.values import loads


class Taken(Schema):
    id: int | None  # None once retention has removed the letter, or if the record joined another
    run_id: str
    status: str | None
    result: intake.Result


class AllTaken(Schema):
    items: list[Taken]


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
    try:
        body = loads(request.body)
    except ValueError as error:
        raise Invalid("body", str(error)) from None
    many = isinstance(body, list)
    if many and len(body) > MAX_RECORDS:
        raise Invalid("body", f"holds more than {MAX_RECORDS:,} records")
    given = (
        [records.read(one, str(at)) for at, one in enumerate(body)]
        if many
        else [records.read(body)]
    )
    arrivals = intake.take(given, actor=request.auth)
    statuses = dict(
        Letter.objects.filter(pk__in=[a.letter_id for a in arrivals]).values_list("pk", "status")
    )
    items = [
        {
            "id": a.letter_id,
            "run_id": a.record.task_id,
            "status": statuses.get(a.letter_id or 0),
            "result": a.result,
        }
        for a in arrivals
    ]
    added = any(arrival.result == intake.Result.ADDED for arrival in arrivals)
    return Status(201 if added else 200, {"items": items} if many else items[0])


@router.post("/replays/{key}/succeeded")
def replay_succeeded(request: ApiRequest, key: str) -> dict[str, str]:
    """The replay with this key ran to its end. A failure is reported as a new record."""
    run = handback.succeeded(key, actor=request.auth)
    return {"run_id": run.name, "status": run.status}

"""The account of effects: those of one run, and those that one customer has had."""

from datetime import datetime
from typing import Any

from ninja import Router, Schema

from deadletters import effects
from deadletters.effects import Effect
from deadletters.filters import MAX_FILTER
from evidence.errors import Invalid
from evidence.masking import mask_text
from evidence.routes import ApiRequest
from evidence.submissions import find_run
from evidence.values import storable_text

router = Router(tags=["effects"])


class WordOut(Schema):
    """Who says so: the `provider`, the `agent` that made the call, a `source` or a `person`."""

    witness: str
    name: str
    at: datetime | None


class EffectOut(Schema):
    """What became of one step that changes the world."""

    run_id: str
    step_id: str
    tool: str
    state: str
    stands: bool
    is_undo: bool
    concerns: list[str]  # the addresses in its payload
    subject: str  # its run's
    at: datetime
    at_is_latest: bool  # the time is not known, only that it was no later
    provider_message_id: str | None
    not_delivered: dict[str, str]
    word: WordOut | None
    undo_word: WordOut | None
    contradicted: bool


class EffectsOut(Schema):
    """Some effects. In the runs that are `untraced`, any other may have happened too."""

    items: list[EffectOut]
    untraced: list[str]


class HadOut(EffectsOut):
    """A customer's effects in a page of runs. The `rest` are not known to be theirs."""

    rest: list[EffectOut]
    cut_short: list[str]  # runs with more effects than are listed
    next_cursor: str | None


@router.get("/runs/{run_id}/effects", response=EffectsOut)
def of_run(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """Each effect of a run of any kind, in the run's order."""
    request.auth.require("read runs")
    run = find_run(run_id)
    return {
        "items": [_as_json(effect) for effect in effects.of_run(run)],
        "untraced": [run.name for run in effects.untraced([run])],
    }


@router.get("/effects", response=HadOut)
def of_customer(request: ApiRequest, q: str = "", cursor: str = "") -> dict[str, Any]:
    """What the customer search finds for an address, a subject, a key or an id. Newest first."""
    request.auth.require("read letters")
    if not q.strip():
        raise Invalid("q", "is blank; give an address, a subject, a key or an id")
    if len(q) > MAX_FILTER:
        raise Invalid("q", f"is longer than {MAX_FILTER} characters")
    had = effects.had_by(storable_text(q.strip()), cursor=cursor)
    return {
        "items": [_as_json(effect) for effect in had.effects],
        "rest": [_as_json(effect) for effect in had.rest],
        "untraced": [run.name for run in had.untraced],
        "cut_short": [run.name for run in had.cut_short],
        "next_cursor": had.runs.next_cursor,
    }


def _as_json(effect: Effect) -> dict[str, Any]:
    return {
        "run_id": effect.run.name,
        "step_id": effect.name,
        "tool": effect.tool,
        "state": effect.state,
        "stands": effect.stands,
        "is_undo": effect.is_undo,
        "concerns": [mask_text(whom) for whom in effect.addresses],
        "subject": mask_text(effect.run.subject),
        "at": effect.at,
        "at_is_latest": effect.at_is_latest,
        "provider_message_id": effect.provider_message_id or None,
        "not_delivered": effect.mailing.not_delivered,
        "word": effect.word,
        "undo_word": effect.undo_word,
        "contradicted": effect.contradicted,
    }

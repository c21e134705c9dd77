"""Tokens and cost through the API: of a period, a run and a cause."""

from datetime import datetime
from typing import Any

from ninja import Router, Schema

from dashboard.costs import accounting, totals
from dashboard.measures.series import Span
from deadletters import causes
from deadletters.spending import runs
from evidence.errors import Invalid
from evidence.masking import mask_text
from evidence.requests import Moment
from evidence.routes import ApiRequest
from evidence.submissions import find_run
from evidence.values import storable_text

router = Router(tags=["costs"])


class SpendOut(Schema):
    """`usd` is null if the cost of any call is unknown. `known_usd` is that of the others."""

    usd: float | None
    known_usd: float
    calls: int
    no_usage: int  # calls that reported no tokens
    no_price: int  # calls with tokens whose price is not known
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int


class ShareOut(Schema):
    """So many of so many."""

    part: int
    whole: int


class WorkflowCostOut(Schema):
    """What a workflow spent, and what its failures cost."""

    workflow: str
    spend: SpendOut
    failures: SpendOut


class PromptSpendOut(Schema):
    """What one prompt version spent with one model."""

    model: str
    prompt_version: str
    spend: SpendOut


class PromptCostOut(PromptSpendOut):
    """The same in one workflow, and how often its calls and its runs failed."""

    workflow: str
    failed: ShareOut
    invalid: ShareOut
    failed_runs: ShareOut


class CauseCostOut(Schema):
    """What runs had spent when they failed for one cause."""

    cause: int | None
    title: str
    letters: int
    spend: SpendOut


class CostsOut(Schema):
    """A period's totals. Each list has at most 50 rows: the dearest, or of prompts the worst."""

    since: datetime
    until: datetime
    counted_until: datetime | None
    counting_older_runs: bool
    total: SpendOut
    failed_calls: SpendOut
    failed_runs: SpendOut
    workflows: list[WorkflowCostOut]
    prompts: list[PromptCostOut]
    causes: list[CauseCostOut]


class RunCostOut(Schema):
    """What a run has spent so far."""

    total: SpendOut
    failed_calls: SpendOut
    prompts: list[PromptSpendOut]


@router.get("/costs", response=CostsOut)
def get_costs(
    request: ApiRequest,
    since: Moment | None = None,
    until: Moment | None = None,
    workflow: str = "",
    provider: str = "",
) -> dict[str, Any]:
    """By default the last 24 hours. The answer gives the period as it was rounded."""
    request.auth.require("read letters")
    filters = {"workflow": storable_text(workflow), "provider": storable_text(provider)}
    span = _span(since, until, filters)
    progress = accounting.progress()
    return totals.overall(span) | {
        "since": span.since,
        "until": span.until,
        "counted_until": progress and progress.until,
        "counting_older_runs": bool(progress and progress.older_runs),
        "workflows": totals.by_workflow(span),
        "prompts": totals.by_prompt(span),
        "causes": totals.by_cause(span),
    }


@router.get("/runs/{run_id}/cost", response=RunCostOut)
def get_run_cost(request: ApiRequest, run_id: str) -> dict[str, Any]:
    """Every attempt of the run's model steps, up to this moment."""
    request.auth.require("read runs")
    spent = runs.of(find_run(run_id))
    prompts = [
        {"model": mask_text(model), "prompt_version": mask_text(version), "spend": spend}
        for model, version, spend in spent.prompts
    ]
    return {"total": spent.total, "failed_calls": spent.failed_calls, "prompts": prompts}


@router.get("/causes/{id}/cost", response=CauseCostOut)
def get_cause_cost(request: ApiRequest, id: int) -> totals.CauseRow:
    """What the failures of one cause have cost, over all time."""
    request.auth.require("read letters")
    return totals.of_cause(causes.get(id))


def _span(since: datetime | None, until: datetime | None, filters: dict[str, Any]) -> Span:
    if since is None and until is None:
        return Span.latest("24h", **filters)
    if since is None:
        raise Invalid("since", "is needed with until")
    until = until or Span.latest("24h").until
    if until <= since:
        raise Invalid("until", "must be after since")
    return Span.between(since, until, points=1, **filters)

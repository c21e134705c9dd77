"""Finds the calls of models among the attempts, and reads what each one used."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from django.db.models import Exists, OuterRef, Q, QuerySet, TextField
from django.db.models.functions import Cast

from deadletters.models import CallOutcome, ModelCall, Stage
from deadletters.spending import prices
from deadletters.spending.prices import Tariff, Tokens
from evidence.catalog import catalog
from evidence.models import Attempt
from evidence.receipts import Outcome
from evidence.tools.completions import BAD_GENERATION, Ending
from evidence.values import storable_text

if TYPE_CHECKING:  # only a deployment with such a tool loads its HTTP client
    from evidence.tools.llm import LlmTool

MOST_TOKENS = 10**9  # in one call; a larger count is taken for a mistake
_UNUSABLE = ("schema", Ending.MALFORMED, Ending.TRUNCATED, Ending.REFUSED, *BAD_GENERATION)
# Not 400, 408 or most 5xx, which providers also send after the model has run.
_REFUSED_AT_THE_DOOR = (401, 402, 403, 404, 413, 429, 529)
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "not_sent")  # codes of an `llm` tool's attempt
_GIVES_TOKENS = Q(its_detail__contains='"input_tokens":')
_COLUMNS = [
    "pk",
    "started_at",
    "outcome",
    "code",
    "detail",
    "step_id",
    "step__run_id",
    "step__run__workflow",
    "step__provider",
    "step__tool",
    "step__model",
    "step__prompt_version",
]


@dataclass(frozen=True)
class Reading:
    """What an attempt says of its call, before that is priced."""

    attempt: Any  # with the names in _COLUMNS
    tariff: Tariff
    tokens: Tokens
    reported: bool  # it gave both its input and its output
    never_ran: bool  # so it cost nothing

    def priced(self) -> ModelCall:
        """The call with the price of its time. It is not saved."""
        attempt = self.attempt
        call = ModelCall(
            id=attempt.pk,
            run_id=attempt.step__run_id,
            at=attempt.started_at,
            workflow=attempt.step__run__workflow,
            provider=attempt.step__provider,
            tool=attempt.step__tool,
            model=self.tariff.asked,
            prompt_version=_label(attempt, "prompt_version") or attempt.step__prompt_version,
            outcome=_outcome(attempt),
            calls=1,
            **self.tokens._asdict(),
        )
        if self.never_ran:
            return call
        if not self.reported:
            call.no_usage = 1
        elif (usd := prices.cost(self.tokens, self.tariff, call.at)) is None:
            call.no_price = 1
        else:
            call.known_usd = usd
        return call


def llm_tools() -> dict[str, "LlmTool"]:
    """The models that workers call, by the names of their tools."""
    models = [tool for tool in catalog().workers_tools() if tool.stage == Stage.LLM_CALL]
    return {tool.name: cast("LlmTool", tool) for tool in models}


def attempts() -> QuerySet[Attempt]:
    """The ended attempts of `llm` tools and of agents' turns, and any that give tokens."""
    return _ended().filter(
        Q(step__tool__in=list(llm_tools()))
        | Q(its_tool__contains='"turn":true')
        | Q(its_detail__contains='"asked_model":')
        | _GIVES_TOKENS
    )


def giving_tokens() -> QuerySet[Attempt]:
    """Those that have a count of tokens."""
    return _ended().filter(_GIVES_TOKENS)


def unpriced() -> QuerySet[Attempt]:
    """Those that the scheduler has yet to come to."""
    return attempts().filter(~Exists(ModelCall.objects.filter(pk=OuterRef("pk"))))


def read(rows: QuerySet[Attempt]) -> Iterator[Reading]:
    """What each of these attempts used, in one query."""
    tools = llm_tools()
    for attempt in rows.values_list(*_COLUMNS, named=True):
        counts = _counts(attempt)
        has_both = counts.keys() >= {"input_tokens", "output_tokens"}
        tool = tools.get(attempt.step__tool)
        yield Reading(
            attempt=attempt,
            tariff=_tariff(attempt, tool),
            tokens=Tokens(**counts),
            # Frameworks give two zeros where the provider gave nothing.
            reported=has_both and any(counts.values()),
            never_ran=not any(counts.values()) and _was_turned_away(attempt, tool),
        )


def with_added_prices(without_price: list[ModelCall]) -> list[ModelCall]:
    """Those of these calls that `[prices]` now gives a cost, with it. They are not saved."""
    by_id = {call.pk: call for call in without_price}
    priced = []
    for reading in read(Attempt.objects.filter(pk__in=by_id)):
        if not prices.given_for(reading.tariff):
            continue
        call = by_id[reading.attempt.pk]
        usd = prices.cost(reading.tokens, reading.tariff, call.at)
        if usd is not None:
            call.no_price = 0
            call.known_usd = usd
            priced.append(call)
    return priced


def _ended() -> QuerySet[Attempt]:
    # JSON is searched as text: PostgreSQL's operators refuse a value that holds \u0000.
    ended = Attempt.objects.filter(ended_at__isnull=False).order_by()
    return ended.alias(
        its_detail=Cast("detail", TextField()), its_tool=Cast("step__declared", TextField())
    )


def _counts(attempt: Any) -> dict[str, int]:
    detail = attempt.detail or {}
    counts = {}
    for name in Tokens._fields:
        count = detail.get(name)
        if type(count) is int and 0 <= count <= MOST_TOKENS:
            counts[name] = count
    return counts


def _was_turned_away(attempt: Any, tool: "LlmTool | None") -> bool:
    if attempt.outcome not in (Outcome.RETRYABLE, Outcome.REJECTED):
        return False
    if tool and attempt.code in _NEVER_SENT:
        return True
    return (attempt.detail or {}).get("http_status") in _REFUSED_AT_THE_DOOR


def _tariff(attempt: Any, tool: "LlmTool | None") -> Tariff:
    """A failed call has no answer to name its model, so calls are told apart by the one asked."""
    answered = _label(attempt, "model")
    if tool:  # whose step may name the model that decided on it, and not the one that it calls
        asked = _label(attempt, "asked_model") or answered or storable_text(tool.model, 128)
        endpoint = tool.url
    else:
        asked = _label(attempt, "asked_model") or attempt.step__model or answered
        endpoint = _label(attempt, "endpoint", limit=500)
    return Tariff(asked=asked, answered=answered or asked, endpoint=endpoint)


def _label(attempt: Any, name: str, limit: int = 128) -> str:
    text = (attempt.detail or {}).get(name)
    return storable_text(text, limit) if isinstance(text, str) else ""


def _outcome(attempt: Any) -> CallOutcome:
    if attempt.code in _UNUSABLE or (attempt.detail or {}).get("invalid_output") is True:
        return CallOutcome.INVALID
    if attempt.outcome == Outcome.ACCEPTED:
        return CallOutcome.ANSWERED
    return CallOutcome.FAILED

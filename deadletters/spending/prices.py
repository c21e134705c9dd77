"""What tokens cost: by `[prices]` in nixie.toml, or else by the list that genai-prices bundles."""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from evidence.config import Price, config

PER = 1_000_000  # tokens that a price is for


class Tokens(NamedTuple):
    """What one call used. The cached ones are a part of the input, and reasoning of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Tariff(NamedTuple):
    """What decides the price of a call, apart from its time."""

    asked: str  # the model's name in the request
    answered: str  # in the answer, which is often more exact
    endpoint: str  # empty if it is not known


def cost(tokens: Tokens, tariff: Tariff, at: datetime) -> float | None:
    """US dollars, or None if the price is not known."""
    if tokens.cache_read_tokens + tokens.cache_write_tokens > tokens.input_tokens:
        return None  # its server counts in some other way
    price = given_for(tariff)
    if price is None:
        return _listed(tokens, tariff, at)
    if price.provider:
        return _listed(tokens, tariff, at, provider=price.provider)
    return _configured(tokens, price)


def given_for(tariff: Tariff) -> Price | None:
    """Its entry in `[prices]`."""
    prices = config().prices
    return prices.get(tariff.answered) or prices.get(tariff.asked)


def _configured(tokens: Tokens, price: Price) -> float:
    assert price.input is not None and price.output is not None
    cache_read = price.input if price.cache_read is None else price.cache_read
    cache_write = price.input if price.cache_write is None else price.cache_write
    uncached = tokens.input_tokens - tokens.cache_read_tokens - tokens.cache_write_tokens
    return (
        uncached * price.input
        + tokens.cache_read_tokens * cache_read
        + tokens.cache_write_tokens * cache_write
        + tokens.output_tokens * price.output
    ) / PER


def _listed(tokens: Tokens, tariff: Tariff, at: datetime, provider: str = "") -> float | None:
    """An endpoint that the list does not know may be a server of one's own, so it has no price."""
    from genai_prices import Usage

    usage = Usage(
        input_tokens=tokens.input_tokens,
        output_tokens=tokens.output_tokens,
        cache_read_tokens=tokens.cache_read_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        output_reasoning_tokens=tokens.reasoning_tokens,
    )
    price_list = _price_list(tariff)
    try:
        priced = price_list.calc(
            usage, tariff.answered, provider or None, tariff.endpoint or None, at
        )
    except (LookupError, ValueError):  # no such model, or counts that do not fit together
        return None
    return float(priced.total_price)


@lru_cache(maxsize=256)
def _price_list(tariff: Tariff) -> Any:
    """A view of the bundled list for each tariff, as one remembers every name that it is asked.

    The list takes half a second and 19 MB, so it is imported only when a call needs it.
    """
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers, from_auto_update=False)

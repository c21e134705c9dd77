from datetime import UTC, datetime

import pytest
from genai_prices.data import providers
from pytest import approx

from deadletters.spending.prices import Tariff, Tokens, cost
from evidence.config import ListedProvider, config
from evidence.errors import ConfigError

MILLION = Tokens(1_000_000, 0)
DAY = datetime(2026, 1, 1, tzinfo=UTC)
OPENAI = "https://api.openai.com/v1"


def price(model, endpoint="", tokens=MILLION, at=DAY):
    return cost(tokens, Tariff(model, model, endpoint), at)


def test_the_list_prices_cached_tokens_and_counts_reasoning_once():
    tokens = Tokens(1000, 100, cache_read_tokens=500, reasoning_tokens=40)
    assert price("gpt-4o-2024-08-06", OPENAI, tokens) == approx(0.00125 + 0.000625 + 0.001)


def test_a_list_price_is_that_of_the_day():
    assert price("o3", at=datetime(2025, 5, 1, tzinfo=UTC)) == 10
    assert price("o3", at=datetime(2025, 7, 1, tzinfo=UTC)) == 2


def test_the_address_says_whose_prices_apply(configure):
    assert price("gpt-4o", "http://localhost:4000") is None
    assert price("nobody-knows-it", OPENAI) is None
    configure('prices."gpt-4o".provider = "openai"')
    assert price("gpt-4o", "http://localhost:4000") == 2.5
    assert set(ListedProvider.__args__) <= {provider.id for provider in providers}


def test_the_configuration_comes_first_and_may_say_free(configure):
    configure("""
        prices."gpt-4o" = { input = 1, output = 10, cache_read = 0 }
        prices.local = { input = 0, output = 0 }
    """)
    tokens = Tokens(3_000_000, 1_000_000, cache_read_tokens=1_000_000, cache_write_tokens=1_000_000)
    assert price("gpt-4o", OPENAI, tokens) == 12
    assert price("local") == 0
    assert price("gpt-4o", tokens=Tokens(10, 1, cache_read_tokens=500)) is None


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("{ input = 1 }", "prices.m: .*needs both"),
        ("{ input = -1, output = 1 }", "prices.m.input"),
        ("{ input = nan, output = 1 }", "prices.m.input"),
        ('{ provider = "opnai" }', "prices.m.provider"),
        ('{ provider = "openai", input = 1 }', "prices.m: .*not both"),
    ],
)
def test_a_wrong_price_is_named(configure, table, named):
    configure(f"prices.m = {table}")
    with pytest.raises(ConfigError, match=named):
        config()

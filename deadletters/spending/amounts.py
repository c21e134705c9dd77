"""Tokens and money, added up without losing what is not known."""

from dataclasses import dataclass, fields
from typing import Any, Self

from django.db.models import Sum

from deadletters.spending.prices import Tokens

SMALLEST_SHOWN = 0.0001


@dataclass
class Spend:
    """The total of some calls. See `Spent` for the fields."""

    calls: int = 0
    no_usage: int = 0
    no_price: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    known_usd: float = 0

    @classmethod
    def of(cls, row: Any) -> Self:
        """The figures of a call or of a rollup."""
        return cls(**{name: getattr(row, name) for name in FIGURES})

    @classmethod
    def alike(cls, calls: int, tokens: Tokens, usd: float | None) -> Self:
        """So many calls, each with these tokens and at this cost."""
        spend = cls(calls=calls, **{name: calls * each for name, each in tokens._asdict().items()})
        if usd is None:
            spend.no_price = calls
        else:
            spend.known_usd = calls * usd
        return spend

    @classmethod
    def summed(cls, group: dict[str, Any]) -> Self:
        """The figures of a group that was annotated with `sums`."""
        return cls(**{name: group[f"all_{name}"] for name in FIGURES})

    def add(self, other: Any) -> None:
        """Take in a Spend, a call or a rollup."""
        for name in FIGURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def unknown(self) -> int:
        """How many of the calls have no known cost."""
        return self.no_usage + self.no_price

    @property
    def usd(self) -> float | None:
        """The whole cost, if all of it is known."""
        return None if self.unknown else self.known_usd

    @property
    def has_tokens(self) -> bool:
        """Whether any call reported some."""
        return bool(self.input_tokens or self.output_tokens)

    @property
    def words(self) -> str:
        """The cost, as far as it is known."""
        if not self.unknown:
            return dollars(self.known_usd)
        if self.known_usd < SMALLEST_SHOWN:
            return "unknown"
        return f"at least {dollars(self.known_usd)}"

    @property
    def gaps(self) -> str:
        """What the cost leaves out, as a sentence. Empty if that is nothing."""
        reasons = []
        if self.no_usage:
            reasons.append(f"{_calls(self.no_usage)} with no reported usage")
        if self.no_price:
            reasons.append(f"{_calls(self.no_price)} with no known price")
        if not reasons:
            return ""
        return f"The cost of {' and '.join(reasons)} is unknown."

    def as_json(self) -> dict[str, Any]:
        """As the API gives it, and as batches and reports keep it."""
        return vars(self) | {"usd": self.usd}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The reverse of `as_json`."""
        return cls(**{name: stored[name] for name in FIGURES})


FIGURES = [field.name for field in fields(Spend)]


def sums(*more: str) -> dict[str, Sum]:
    """The aggregates that `Spend.summed` reads, and those of further columns."""
    return {f"all_{name}": Sum(name, default=0) for name in [*FIGURES, *more]}


def dollars(amount: float) -> str:
    """One call often costs less than a cent, so small amounts have more digits."""
    if 0 < amount < SMALLEST_SHOWN:
        return f"under ${SMALLEST_SHOWN}"
    if 0 < amount < 0.1:
        return f"${amount:.4f}"
    return f"${amount:,.2f}"


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count:,} calls"

"""Keeps secrets out of what is shown, logged or sent to a model: by key name and by value."""

import json
import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from evidence.catalog import catalog
from evidence.config import config
from evidence.values import storable_text, walk

MASK = "[masked]"
SHORTEST = 4  # masking a shorter value would shred ordinary text

_NAMES = (
    r"(?:pass(?:word|wd|phrase)|secret|token|authorization|cookie|credentials?|signature"
    r"|(?:api|access|private|secret|signing)[_ -]?key|card[_ -]?number|cv[cv])"
)
_SECRET_KEY = re.compile(_NAMES + "$", re.IGNORECASE)
_MAY_HOLD_ONE = re.compile("[:=]|bearer", re.IGNORECASE)  # each pattern below needs one of these
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^/\s:@]{0,256}:)[^/\s]{1,256}(?=@)",  # the password in a URL
        r"(\bBearer\s{1,8})(?=[\w.~+/=-]{0,256}[\d_.-][\w])[\w.~+/=-]{6,}",
        rf"({_NAMES}\\?[\"']?\s{{0,8}}[:=]\s{{0,8}}\\?[\"'])[^\"'\\]+",  # a quoted value
        rf"({_NAMES}=)(?![\"'\\]|\[masked)[^\s&\"',;)]+",  # a query or a keyword argument
        r"((?:authorization|api[_-]?key|[_-]token|cookie): {1,8}(?:Basic |Bearer )?+)"
        r"(?![\"'\\]|\[masked|Input |Field |Extra )\S+",  # a header line
    )
]


@lru_cache(4096)
def is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


@cache
def configured_secrets() -> list[str]:
    variables = ["NIXIE_SECRET_KEY", *config().secret_env, *config().secret_variables()]
    for tool in catalog().tools.values():
        variables += tool.secret_variables()
    values = [os.environ.get(variable, "") for variable in variables]
    for variable in ("DATABASE_URL", "NIXIE_BROKER_URL"):
        password = unquote(urlsplit(os.environ.get(variable, "")).password or "")
        # A development database is often called after its password, and so is much else.
        values.append(password if len(password) > 8 else "")
    return _spellings(values)


def secrets_in(value: Any) -> list[str]:
    """The strings that `value` holds under secret names, which a provider may echo."""
    found: list[str] = []
    for _, item in walk(value):
        if isinstance(item, dict):
            for key in filter(is_secret_key, item):
                texts = [text for _, text in walk(item[key]) if isinstance(text, str)]
                found += texts + [re.sub("^(Bearer|Basic) ", "", text) for text in texts]
    return found and _spellings(found)


def _spellings(values: Iterable[str]) -> list[str]:
    """Each value as itself, in a URL and in JSON; longest first, as one may contain another."""
    spellings = {
        spelling
        for value in values
        if len(value) >= SHORTEST
        for spelling in (value, quote(storable_text(value), safe=""), json.dumps(value)[1:-1])
    }
    return sorted(spellings, key=len, reverse=True)


def mask_values(text: str, also: Iterable[str] = ()) -> str:
    """Mask known secret values only, and guess at nothing."""
    for secret in (*configured_secrets(), *also):
        text = text.replace(secret, MASK)
    return text


def mask_text(text: str, also: Iterable[str] = ()) -> str:
    text = mask_values(text, also)
    for pattern in _IN_TEXT if _MAY_HOLD_ONE.search(text) else ():
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def safe_text(text: str, limit: int, also: Iterable[str] = ()) -> str:
    """Text from outside, fit to store: masked before it is cut, so no half of a secret stays."""
    return text and storable_text(mask_text(text[: limit + 10_000], also), limit)


def mask(value: Any, also: Iterable[str] = ()) -> Any:
    """A copy of a JSON value with its secrets masked."""
    if not value:
        return value
    known = [*secrets_in(value), *also]

    def masked(item: Any) -> Any:
        if isinstance(item, dict):
            return {
                mask_values(key): MASK if is_secret_key(key) and part is not None else masked(part)
                for key, part in item.items()
            }
        if isinstance(item, list):
            return [masked(part) for part in item]
        return mask_text(item, known) if isinstance(item, str) else item

    return masked(value)

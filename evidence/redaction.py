"""How secrets are found and masked: by value, by the name of a key, and by patterns in text.

These functions are told the secret values. Those of `evidence.masking` know the deployment's.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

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


@lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    """Whether a key's name says that its value is a secret."""
    return bool(_SECRET_KEY.search(key))


def secrets_in(value: Any) -> list[str]:
    """The strings that `value` holds under secret names, which a provider may echo."""
    secrets: list[str] = []
    for _, item in walk(value):
        if isinstance(item, dict):
            for key in filter(is_secret_key, item):
                texts = [text for _, text in walk(item[key]) if isinstance(text, str)]
                secrets += texts
                secrets += [re.sub("^(Bearer|Basic) ", "", text) for text in texts]
    return spellings(secrets)


def spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as itself, in a URL and in JSON; longest first, as one may contain another."""
    spelled = set()
    for secret in secrets:
        if len(secret) >= SHORTEST:
            spelled.add(secret)
            spelled.add(quote(storable_text(secret), safe=""))
            spelled.add(json.dumps(secret)[1:-1])
    return sorted(spelled, key=len, reverse=True)


def mask_values(text: str, secrets: Iterable[str]) -> str:
    """Mask these secrets only, and guess at nothing."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_text(text: str, secrets: Iterable[str]) -> str:
    """Mask these secrets, and whatever else looks like one."""
    text = mask_values(text, secrets)
    if _MAY_HOLD_ONE.search(text):
        for pattern in _IN_TEXT:
            text = pattern.sub(rf"\1{MASK}", text)
    return text


def mask(value: Any, secrets: Sequence[str], also: Iterable[str] = ()) -> Any:
    """A copy of a JSON value with its secrets masked.

    `secrets` are masked in keys and in strings. `also`, and what the value itself holds under
    secret names, are masked in strings only.
    """
    in_strings = [*secrets, *secrets_in(value), *also]

    def masked(item: Any) -> Any:
        if isinstance(item, str):
            return mask_text(item, in_strings)
        if isinstance(item, list):
            return [masked(part) for part in item]
        if isinstance(item, dict):
            return {mask_values(key, secrets): under_key(key, part) for key, part in item.items()}
        return item

    def under_key(key: str, item: Any) -> Any:
        if is_secret_key(key) and item is not None:
            return MASK
        return masked(item)

    return masked(value)

"""Masks this process's own secrets, which the server does not know, in what is sent to it."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

MASK = "[masked]"
SHORTEST = 8  # a shorter value of a variable is more likely a switch than a secret
_SECRET_NAME = re.compile("(PASS(WORD|WD|PHRASE)|SECRET|TOKEN|CREDENTIALS?|_KEY|APIKEY)$", re.I)


def mask(value: Any, secrets: Iterable[str]) -> Any:
    """A copy of a JSON value without `secrets`, or the values of variables named like secrets."""
    spellings = set()
    for secret in filter(None, [*secrets, *_in_environment()]):
        spellings.add(secret)
        spellings.add(quote(secret, safe="", errors="replace"))
        spellings.add(json.dumps(secret)[1:-1])
    return _masked(value, sorted(spellings, key=len, reverse=True))


def _in_environment() -> list[str]:
    values = [os.environ.get(name, "") for name in os.environ if _SECRET_NAME.search(name)]
    return [value.strip() for value in values if len(value.strip()) >= SHORTEST]


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, list):
        return [_masked(part, secrets) for part in value]
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(part, secrets) for key, part in value.items()}
    return value

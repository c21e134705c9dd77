"""Masks this process's own secrets, which the server does not know, in what is sent to it."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

MASK = "[masked]"
# How the name of a secret variable ends, and the fewest characters of its value. A shorter one is
# more likely a switch or a column's name, and masking that would spoil a model's stored answer.
_SECRET_NAMES = {
    re.compile("(PASS(WORD|WD|PHRASE)|SECRET|TOKEN|CREDENTIALS?|API_?KEY)$", re.IGNORECASE): 8,
    re.compile("_KEY$", re.IGNORECASE): 16,
}
_SHORTEST_NUMBER = 8  # digits; a shorter one turns up by chance, as a year or an amount


def mask(value: Any, secrets: Iterable[str]) -> Any:
    """A copy of a JSON value without `secrets`, or the values of variables named like secrets."""
    spellings = set()
    # A secret is sent without the white space around it, such as the last newline of its file.
    given = [secret.strip() for secret in secrets if secret]
    for secret in filter(None, [*given, *_in_environment()]):
        spellings.add(secret)
        spellings.add(quote(secret, safe="", errors="replace"))
        spellings.add(json.dumps(secret)[1:-1])
    return _masked(value, sorted(spellings, key=len, reverse=True))


def _in_environment() -> list[str]:
    secrets = []
    for pattern, shortest in _SECRET_NAMES.items():
        for name in filter(pattern.search, list(os.environ)):
            value = os.environ.get(name, "").strip()
            if len(value) >= shortest:
                secrets.append(value)
    return secrets


def _masked(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, int) and len(str(value)) >= _SHORTEST_NUMBER and str(value) in secrets:
        return MASK
    if isinstance(value, list):
        return [_masked(part, secrets) for part in value]
    if isinstance(value, dict):
        return {_masked(key, secrets): _masked(part, secrets) for key, part in value.items()}
    return value

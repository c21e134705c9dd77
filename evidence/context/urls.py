"""Web addresses that pages link to, and those of `[links]`, which have places for values."""

import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator

from evidence.context.metadata import NAME

LONGEST_URL = 1000
_PLACE = re.compile(rf"\{{({NAME})\}}")
_PATH_STEPS = (".", "..")  # a browser follows these, however they are quoted


def web_url(text: str) -> str:
    """`text`, or a ValueError unless every browser would take it for the same web address."""
    if len(text) > LONGEST_URL:
        raise ValueError(f"is longer than {LONGEST_URL:,} characters")
    if not re.match(r"https?://[^/?#]", text, re.IGNORECASE):
        raise ValueError("must be a web address that starts with http:// or https://")
    if not text.isprintable() or " " in text or "\\" in text:
        raise ValueError("must have no white space or backslash; write a space as %20")
    if "@" in urlsplit(text).netloc:
        raise ValueError("must have no user or password before its host")
    return text


def _template(text: str) -> str:
    web_url(text)
    if _PLACE.search(urlsplit(text).netloc):
        raise ValueError("must name its host in full; a {name} may stand only after it")
    if re.search("[{}]", _PLACE.sub("", text)):
        raise ValueError("has a brace that is no {name}; write other braces as %7B and %7D")
    return text


WebUrl = Annotated[str, AfterValidator(web_url)]
UrlTemplate = Annotated[str, AfterValidator(_template)]


def filled(template: str, values: Mapping[str, str]) -> str | None:
    """The address with each value quoted in its place. None if one is missing or cannot be."""
    for name in _PLACE.findall(template):
        if not values.get(name) or values[name] in _PATH_STEPS:
            return None
    return _PLACE.sub(lambda place: quote(values[place[1]], safe=""), template)

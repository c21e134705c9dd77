"""How secrets are found and masked: by value, by the name of a key, and by patterns in text.

These functions are told the secret values. Those of `evidence.masking` know the deployment's.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from evidence.values import storable_text, walk

MASK = "[masked]"
SHORTEST = 4  # masking a shorter value would shred ordinary text
SHORTEST_NUMBER = 8  # digits; a shorter one turns up by chance, as a year or an amount
LONGEST_ECHO = 10_000  # characters; a longer value is masked only under its own name

# A token with one of these words before it says where a listing goes on, and opens nothing.
_CURSORS = (
    "page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|delta|skip"
    "|scroll|resume|resumption|starting|forward|backward|idempotency"
)
_TOKEN = "token" + "".join(f"(?<!{word}token)(?<!{word}[_ -]token)" for word in _CURSORS.split("|"))
CREDENTIALS = (
    rf"pass(?:word|wd|phrase)|secret|{_TOKEN}|authorization|cookie|credentials?"
    r"|(?:api|access|private|secret|signing)[_ -]?key|card[_ -]?number|cv[cv]"
)
_MAY_HOLD_ONE = re.compile("[:=]|bearer", re.IGNORECASE)  # each pattern in text needs one of these
_NAME = re.compile(r"[A-Za-z_-]{5,}")  # a shorter one turns up in any bytes by chance

Hide = Callable[[Any], str]  # gives what stands in the place of a secret


def _plain_mask(_secret: Any) -> str:
    return MASK


class Guesses:
    """Takes for a secret whatever stands under a name that ends in one of `names`."""

    def __init__(self, names: str) -> None:
        key = re.compile(f"(?:{names})$", re.IGNORECASE)
        self._search_key = lru_cache(maxsize=4096)(key.search)  # payloads share their keys
        assigned = rf"(?:{names})\\?[\"']?\s{{0,8}}[:=]\s{{0,8}}"
        patterns = [
            r"(://[^/\s:@]{0,256}:)([^/\s]{1,256})(?=@)",  # the password in a URL
            r"(\bBearer\s{1,8})(?=[\w.~+/=-]{0,256}[\d_.-][\w])([\w.~+/=-]{6,})",
            rf"({assigned}\\?[\"'])([^\"'\\]+)",  # a quoted value
            rf"((?:{names})=)(?![\"'\\]|\[masked)([^\s&\"',;)]+)",  # a query or a keyword argument
            rf"((?:authorization|api[_-]?key|[_-]{_TOKEN}|cookie): {{1,8}}(?:Basic |Bearer )?+)"
            r"(?![\"'\\]|\[masked|Input |Field |Extra )(\S+)",  # a header line
            rf"({assigned})(\d{{3,}}(?:[ -]\d{{3,6}}){{0,4}})",  # a number
        ]
        self._in_text = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]

    def is_secret_key(self, key: str) -> bool:
        """Whether a key's name says that its value is a secret."""
        return bool(self._search_key(key[-32:]))

    def values_in(self, value: Any) -> Iterator[str]:
        """The strings and long numbers that `value` holds under secret names, as text."""
        for _, item in walk(value):
            if isinstance(item, dict):
                for key in filter(self.is_secret_key, item):
                    yield from _texts(item[key])

    def mask_text(self, text: str, hide: Hide = _plain_mask) -> str:
        """Mask whatever looks like a secret."""
        if _MAY_HOLD_ONE.search(text):
            for pattern in self._in_text:
                text = pattern.sub(lambda match: match[1] + hide(match[2]), text)
        return text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for part in value:
            yield from _texts(part)
    elif isinstance(value, str) and len(value) <= LONGEST_ECHO:
        yield value
        yield re.sub("^(Bearer|Basic) ", "", value)
    elif isinstance(value, int | float) and abs(value) >= 10 ** (SHORTEST_NUMBER - 1):
        yield _as_text(value)


def _as_text(number: float) -> str:
    return str(number).removesuffix(".0")


GUESSES = Guesses(f"{CREDENTIALS}|signature")
is_secret_key = GUESSES.is_secret_key


def secrets_in(value: Any) -> list[str]:
    """What `value` holds under secret names, which a provider may echo."""
    return spellings(GUESSES.values_in(value))


def spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as itself, in a URL and in JSON; longest first, as one may contain another.

    A secret is sent without the white space around it, such as the last newline of its file.
    """
    spelled = set()
    for secret in set(map(str.strip, secrets)):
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
    return GUESSES.mask_text(mask_values(text, secrets))


def holds_mask(value: Any) -> bool:
    """Whether any key or string has the mask in it."""
    return any(isinstance(item, str) and MASK in item for _, item in walk(value))


def mask(value: Any, secrets: Sequence[str], also: Iterable[str] = ()) -> Any:
    """A copy of a JSON value with its secrets masked.

    `secrets` are masked in keys and in strings. `also`, and what the value itself holds under
    secret names, are masked in strings only.
    """
    return Masker(secrets, echoes=[*secrets_in(value), *also]).mask(value)


class Masker:
    """Masks a JSON value in one pass over each string, however many secrets there are."""

    guesses = GUESSES

    def __init__(self, secrets: Sequence[str], *, echoes: Iterable[str]) -> None:
        self._secrets = secrets
        self._echoes = set(echoes)
        self._finder = BytesAhoCorasick(
            [_encoded(secret) for secret in {*secrets, *self._echoes}],
            matchkind=MatchKind.LeftmostLongest,
            implementation=Implementation.NoncontiguousNFA,  # the quickest to build
        )

    def hide(self, secret: Any) -> str:
        """What stands in the place of a secret."""
        return MASK

    def mask(self, item: Any) -> Any:
        """A masked copy."""
        if isinstance(item, str):
            return self.mask_text(item)
        if isinstance(item, list):
            return [self.mask(part) for part in item]
        if isinstance(item, dict):
            masked = {
                mask_values(key, self._secrets): self._under_key(key, part)
                for key, part in item.items()
            }
            if item.get("bodyFormat") == "base64" and self._is_secret_in_base64(item.get("body")):
                masked["body"] = self.hide(item["body"])
            return masked
        if self._is_echoed_number(item):
            return self.hide(item)
        return item

    def mask_text(self, text: str) -> str:
        """A string with the known secrets masked, and whatever else looks like one."""
        encoded = _encoded(text)
        pieces = []
        position = 0
        for _, start, end in self._finder.find_matches_as_indexes(encoded):
            pieces.append(_decoded(encoded[position:start]))
            pieces.append(self.hide(_decoded(encoded[start:end])))
            position = end
        pieces.append(_decoded(encoded[position:]))
        return self.guesses.mask_text("".join(pieces), self.hide)

    def _under_key(self, key: str, item: Any) -> Any:
        says_nothing = item is None or isinstance(item, bool)
        if self.guesses.is_secret_key(key) and not says_nothing:
            return self.hide(item)
        return self.mask(item)

    def _is_secret_in_base64(self, body: Any) -> bool:
        """A queue message's bytes. In a binary format, only its name may give a secret away."""
        try:
            text = base64.b64decode(body).decode(errors="replace")
        except (ValueError, TypeError):
            return False
        names = set(_NAME.findall(text))
        return any(map(self.guesses.is_secret_key, names)) or self.mask_text(text) != text

    def _is_echoed_number(self, item: Any) -> bool:
        if not isinstance(item, int | float):
            return False
        text = _as_text(item)
        return len(text) >= SHORTEST_NUMBER and (text in self._echoes or text in self._secrets)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decoded(content: bytes) -> str:
    return content.decode(errors="surrogatepass")

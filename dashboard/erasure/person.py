"""Recognises one person in text: in any letter case, escaped, URL-encoded or in Base64."""

import re
import unicodedata
from base64 import b64decode
from html.entities import codepoint2name

from deadletters.search import address_in
from evidence.errors import Invalid
from evidence.steps import addresses_in
from evidence.values import DROPPED, ERASED, storable_text

LONGEST = 256  # as a run's subject
SHORTEST_WORD = 10  # of only letters or no letters, that is taken for one person's
SHORTEST_MIXED = 6
MOST_ENCODINGS = 2  # of Base64 inside Base64

_IN_A_WORD = r"[0-9a-z\u00c0-\u052f]"  # of the scripts that put spaces between words
_AFTER_AN_ESCAPE = (
    r"(?<=\\[nrt])|(?<=\\u[0-9a-f]{4})|(?<=[%=][0-9a-f]{2})|(?<=%25[0-9a-f]{2})"
    r"|(?<=\+)(?=[^\s@]{1,200}%40)"  # in a query, a plus is a space
)
_WRAP = r"(?:\r?\n|(?:\\+r)?\\+n)"
_SOFT_BREAK = rf"(?:={_WRAP})?"  # where quoted-printable wraps a line
_BASE64 = re.compile(rf"(?:[\w+/-]{{60,}}{_WRAP})*[\w+/-]{{8,}}(?:={{1,2}})?", re.ASCII)
_URL_SAFE = str.maketrans("-_", "+/")


class Person:
    """Whoever a subject stands for: a run's `subject`, or a mail address."""

    def __init__(self, subject: str) -> None:
        self.subject = _checked(subject)
        self.address = address_in(self.subject)
        text = self.address or self.subject
        # Whether the text means this person wherever it stands. `7` and `ann` do not.
        self.is_distinct = bool(self.address) or _is_distinct(text)

        spelled = _in_any_spelling(text)
        self._anywhere = re.compile(spelled, re.IGNORECASE)
        self._whole = re.compile(_bounded(spelled, bool(self.address)), re.IGNORECASE)
        self._in_id = _id_pattern(text)
        self._in_own_id = _id_pattern(self.address.partition("@")[0] or text)
        # Every spelling has these, unless a line is wrapped inside one.
        self._pieces = re.findall("[a-z0-9]+", unicodedata.normalize("NFC", text).lower())

    def is_subject(self, subject: str) -> bool:
        """Whether a run with this subject is theirs."""
        if _folded(subject) == _folded(self.subject):
            return True
        return bool(self.address) and "@" in subject and addresses_in(subject) == [self.address]

    def may_be_in(self, text: str) -> bool:
        """Whether the text has them in any form, even inside a longer word."""
        if not self.is_distinct:
            return False
        if self._has_pieces(text) and (self._anywhere.search(text) or self._in_id.search(text)):
            return True
        return any(self._is_encoded_in(found[0]) for found in _BASE64.finditer(text))

    def is_in_id(self, name: str) -> bool:
        """Ids spell `ann@example.com` as `welcome-ann_example.com`, or the like."""
        return self.is_distinct and bool(self._in_id.search(name))

    def is_in_own_id(self, name: str) -> bool:
        """In an id of their own run, a short subject or an address's first half is enough."""
        return bool(self._in_own_id.search(name) or self._whole.search(name))

    def removed_from(self, text: str) -> str:
        """The text with a mark in their place. Base64 that holds them goes as a whole."""
        if not self.is_distinct:
            return text
        if self._has_pieces(text):
            text = self._whole.sub(ERASED, text)
        return _BASE64.sub(self._without_encoded, text)

    def removed_from_own(self, text: str) -> str:
        """Likewise for a text that is known to be about them, however short their subject."""
        return self._whole.sub(ERASED, self.removed_from(text))

    def _has_pieces(self, text: str) -> bool:
        """Much quicker than the patterns, and false of nearly every text."""
        lowered = text.lower()
        if "=" in lowered:
            lowered = re.sub(f"={_WRAP}", "", lowered)
        return all(piece in lowered for piece in self._pieces)

    def _without_encoded(self, found: re.Match[str]) -> str:
        if self._is_encoded_in(found[0]):
            return ERASED
        return found[0]

    def _is_encoded_in(self, token: str, depth: int = 1) -> bool:
        if len(token) < len(self.address or self.subject):
            return False
        if token.islower() or token.isupper() or token.isdigit():  # a word, or hexadecimal
            return False
        digits = re.sub(f"{_WRAP}|=", "", token).translate(_URL_SAFE)
        for start in range(4):  # other characters may stand before it
            text = _decoded(digits[start:])
            if self._has_pieces(text) and self._whole.search(text):
                return True
            inner = _BASE64.findall(text) if depth < MOST_ENCODINGS else []
            if any(self._is_encoded_in(token, depth + 1) for token in inner):
                return True
        return False


def _checked(subject: str) -> str:
    subject = subject.strip()
    if not subject:
        raise Invalid("subject", "give a run's subject or a mail address")
    if len(subject) > LONGEST:
        raise Invalid("subject", f"is longer than {LONGEST} characters")
    if storable_text(subject) != subject:
        raise Invalid("subject", "holds a character that no subject can have")
    if subject.lower() in (ERASED, DROPPED):
        raise Invalid("subject", "is Nixie's own mark, and no person")
    return subject


def _is_distinct(text: str) -> bool:
    is_mixed = any(character.isalpha() for character in text) and not text.isalpha()
    return len(text) >= (SHORTEST_MIXED if is_mixed else SHORTEST_WORD)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())


def _decoded(digits: str) -> str:
    if len(digits) % 4 == 1:  # no byte ends there
        digits = digits[:-1]
    return b64decode(digits + "==").decode(errors="replace")


def _in_any_spelling(text: str) -> str:
    return _SOFT_BREAK.join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    forms = set()
    for cased in {character, character.lower(), character.upper()}:
        for written in {cased, unicodedata.normalize("NFD", cased)}:
            forms.add("".join(map(_escapes, written)))
    if character == " ":
        forms.add(r"\+")
    return f"(?:{'|'.join(sorted(forms))})"


def _escapes(character: str) -> str:
    """As itself, and as JSON, a URL, quoted-printable and HTML write it."""
    code = ord(character)
    units = character.encode("utf-16-be").hex(" ", 2).split()
    forms = [
        re.escape(character),
        "".join(rf"\\+u{unit}" for unit in units),
        "".join(rf"(?:%(?:25)?|{_SOFT_BREAK}=){byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if code in codepoint2name:
        forms.append(f"&{codepoint2name[code]};")
    if character in "/\"'":
        forms.append(rf"\\+{character}")
    return f"(?:{'|'.join(forms)})"


def _bounded(pattern: str, is_address: bool) -> str:
    """`joann@example.com` and `ann@example.com.au` are other people than `ann@example.com`."""
    starts = f"(?<!{_IN_A_WORD})"
    ends = f"(?!{_IN_A_WORD})"
    if is_address:
        starts += f"(?<!{_IN_A_WORD}[._+-])"
        ends += f"(?![.-]{_IN_A_WORD})"
    return f"(?:{starts}|{_AFTER_AN_ESCAPE}){pattern}{ends}"


def _id_pattern(text: str) -> re.Pattern[str]:
    """Its letters and digits with any signs between. An id may also have `_` for an `ö`."""
    words = re.findall(r"[^\W_]+", text) or [re.escape(text)]
    if re.search("[A-Za-z0-9]", text):
        words = [re.sub(r"[^\x00-\x7f]", r"[\g<0>_]", word) for word in words]
    between = r"(?:%[0-9a-f]{2}|[\W_])+"
    return re.compile(rf"(?<![^\W_]){between.join(words)}(?![^\W_])", re.IGNORECASE)

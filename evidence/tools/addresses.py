"""Checks and normalises mail addresses, and other text that goes into a mail's headers."""

import re
from email.headerregistry import Address
from email.utils import unquote
from typing import NamedTuple

import email_validator
from email_validator import EmailSyntaxError, ValidatedEmail

MAX_HEADER = 998

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_ENCODED_WORD = re.compile(r"=\?[^?]*\?[bq]\?", re.IGNORECASE)
_NAME_AND_ADDRESS = re.compile(r"""("(?:[^"\\]|\\.)*" *|[^"<>@]*)<([^<>]*)>""")
_MESSAGE_ID = re.compile(r"[!-;=?-~]{1,900}")  # visible ASCII, without angle brackets
_BEFORE_LABEL = re.compile("[@.\u3002\uff0e\uff61]")  # IDNA reads the last three as dots


class _Parts(NamedTuple):
    local: str
    domain: str
    ascii_domain: str


def header_text(text: str) -> str:
    """The text unchanged, or a ValueError if it could break out of its header."""
    if len(text) > MAX_HEADER:
        raise ValueError(f"is longer than {MAX_HEADER} characters")
    if _CONTROL_CHARACTER.search(text):
        raise ValueError("holds a line break or another control character")
    if _ENCODED_WORD.search(text):  # decoded, it could hide either
        raise ValueError("holds a MIME encoded word; write the text itself")
    return text


def normal_form(text: str) -> str:
    """The address as it is stored, with its domain in its own script."""
    name, parts = _parse(text)
    return str(Address(display_name=name, username=parts.local, domain=parts.domain))


def on_the_wire(text: str) -> Address:
    """The address with its domain in ASCII."""
    name, parts = _parse(text)
    return Address(display_name=name, username=parts.local, domain=parts.ascii_domain)


def message_id(text: str) -> str:
    """A Message-ID with its angle brackets, which many APIs leave off."""
    bare = text.strip().removeprefix("<").removesuffix(">")
    if not _MESSAGE_ID.fullmatch(bare):
        raise ValueError("must be one Message-ID, such as <id@example.com>")
    return f"<{header_text(bare)}>"


def ascii_domain(text: str) -> str:
    """A domain in ASCII. It may be given as `@example.com` or `*.example.com`."""
    domain = text.strip().strip("@*.")
    return on_the_wire(f"x@{domain}").domain


def _parse(text: str) -> tuple[str, _Parts]:
    """The display name, which may be in any script, and the address."""
    text = header_text(text).strip()
    if named := _NAME_AND_ADDRESS.fullmatch(text):
        name, address = named.groups()
        return unquote(name.strip()), _parts(address)
    return "", _parts(text)


def _parts(address: str) -> _Parts:
    needs_dot = not address.endswith("@localhost")
    try:
        valid = _validate(address, needs_dot=needs_dot)
    except EmailSyntaxError:
        last_label = _BEFORE_LABEL.split(address)[-1]
        special = _special_use_name(last_label)
        if special is None:
            raise
        # A company's own relay may well deliver to .local or .test. The library refuses these, and
        # has no switch but a list that the whole process shares. So it is shown a harmless label
        # of the same length, and checks all the rest.
        stand_in = "x" * len(special)
        valid = _validate(address.removesuffix(last_label) + stand_in, needs_dot=needs_dot)
        return _Parts(
            local=valid.local_part,
            domain=valid.domain.removesuffix(stand_in) + special,
            ascii_domain=valid.ascii_domain.removesuffix(stand_in) + special,
        )
    return _Parts(local=valid.local_part, domain=valid.domain, ascii_domain=valid.ascii_domain)


def _special_use_name(label: str) -> str | None:
    """The reserved name that this label spells, in whatever case or width, if it spells one."""
    try:
        domain = _validate(f"x@{label}.example.com").ascii_domain
    except EmailSyntaxError:
        return None
    name = domain.removesuffix(".example.com")
    return name if name in email_validator.SPECIAL_USE_DOMAIN_NAMES else None


def _validate(address: str, *, needs_dot: bool = True) -> ValidatedEmail:
    return email_validator.validate_email(
        address, check_deliverability=False, globally_deliverable=needs_dot
    )

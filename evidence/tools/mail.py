"""The payload, the checks and the result that the `smtp` and `email_api` kinds share."""

import re
from email.headerregistry import Address
from email.utils import unquote
from typing import Annotated, Any, Self

import email_validator
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from evidence.receipts import Outcome, Receipt, Rejected
from evidence.tools.base import JsonSchema, Tool

MAX_RECIPIENTS = 100  # what every SMTP server must take in one transaction
MAX_HEADER = 998

# A company's own relay may well deliver to .local or .test, which this library refuses by default.
email_validator.SPECIAL_USE_DOMAIN_NAMES.clear()


def _header(text: str) -> str:
    if len(text) > MAX_HEADER:
        raise ValueError(f"is longer than {MAX_HEADER} characters")
    if re.search("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]", text):
        raise ValueError("holds a line break or another control character")
    if re.search(r"=\?[^?]*\?[bq]\?", text, re.IGNORECASE):  # decoded, it could hide either
        raise ValueError("holds a MIME encoded word; write the text itself")
    return text


def _parsed(text: str) -> tuple[str, email_validator.ValidatedEmail]:
    """The display name, which may be in any script, and the address."""
    named = re.fullmatch(r"""("(?:[^"\\]|\\.)*" *|[^"<>@]*)<([^<>]*)>""", _header(text).strip())
    name, address = named.groups() if named else ("", text.strip())
    dotted = not address.endswith("@localhost")
    found = email_validator.validate_email(
        address, check_deliverability=False, globally_deliverable=dotted
    )
    return unquote(name.strip()), found


def on_the_wire(text: str) -> Address:
    """The address with its domain in ASCII."""
    name, found = _parsed(text)
    return Address(name, found.local_part, found.ascii_domain)


def _normal(text: str) -> str:
    name, found = _parsed(text)
    return str(Address(name, found.local_part, found.domain))


def _domain(text: str) -> str:
    return on_the_wire(f"x@{text.strip().strip('@*.')}").domain


Mailbox = Annotated[str, AfterValidator(_normal)]
Mailboxes = Annotated[
    list[Mailbox],
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) and given else given or [],
        json_schema_input_type=str | list[str],
    ),
]


class Mail(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    to: Mailboxes
    subject: Annotated[str, AfterValidator(_header)]
    body: str
    cc: Mailboxes = []
    bcc: Mailboxes = []
    html: str | None = None

    @model_validator(mode="after")
    def _has_recipients(self) -> Self:
        if not self.to:
            raise ValueError("to: give at least one address")
        if len(self.to + self.cc + self.bcc) > MAX_RECIPIENTS:
            raise ValueError(f"to: a mail has at most {MAX_RECIPIENTS} recipients")
        return self

    @property
    def recipients(self) -> list[str]:
        """Each address once, as the envelope has it."""
        everyone = self.to + self.cc + self.bcc
        return list(dict.fromkeys(on_the_wire(text).addr_spec for text in everyone))


class MailTool(Tool):
    sender: Mailbox
    blocked_domains: list[Annotated[str, AfterValidator(_domain)]] = []
    input_schema: JsonSchema = Mail.model_json_schema()
    # Null too: a person who finds the mail in the provider's log need not type a result.
    output_schema: JsonSchema = {
        "type": ["object", "null"],
        "properties": {
            "message_id": {"type": "string"},
            "accepted": {"type": "array", "items": {"type": "string"}},
            "refused": {"type": "object", "additionalProperties": {"type": "string"}},
        },
    }

    def normalise(self, payload: Any) -> Any:
        mail = Mail.model_validate(payload)
        for address in mail.recipients:
            # Some relays still route user%domain@relay and domain!user@relay.
            for domain in re.findall(r"(?<=[@%])[^@%]+|[^!]+(?=!)", address.lower()):
                if any(f".{domain}".endswith(f".{blocked}") for blocked in self.blocked_domains):
                    raise Rejected(f"Mail to {domain} is blocked.", code="blocked_domain")
        fields = mail.model_dump(exclude_defaults=True)
        for name in ("to", "cc", "bcc"):
            if name in fields and isinstance(payload[name], str):
                fields[name] = fields[name][0]
        return super().normalise(fields) if "input_schema" in self.model_fields_set else fields


def sent(message_id: str, everyone: list[str], refused: dict[str, str], reply: str) -> Receipt:
    """The receipt of a mail that the provider took, for all its recipients or for some."""
    accepted = [address for address in everyone if address not in refused]
    return Receipt(
        Outcome.ACCEPTED,
        "partly_refused" if refused else "",
        f"Accepted for {len(accepted)} of {len(everyone)} recipients." if refused else "",
        reply=reply,
        result={"message_id": message_id, "accepted": accepted, "refused": refused},
        provider_message_id=message_id,
        detail={"recipients": dict.fromkeys(everyone, "accepted") | refused} if refused else {},
    )

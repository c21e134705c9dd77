"""The payload, the checks and the result that the `smtp` and `email_api` kinds share."""

import re
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from evidence.receipts import Outcome, Receipt, Rejected
from evidence.tools.addresses import ascii_domain, header_text, message_id, normal_form, on_the_wire
from evidence.tools.attachments import MAX_ATTACHMENTS, Attachment
from evidence.tools.base import JsonSchema, Tool

MAX_RECIPIENTS = 100  # what every SMTP server must take in one transaction
MAX_REFERENCES = 200

# Some relays still route user%domain@relay and domain!user@relay.
_ROUTED_DOMAINS = re.compile(r"(?<=[@%])[^@%]+|[^!]+(?=!)")


def _as_list(given: Any) -> Any:
    if not given:
        return []
    if isinstance(given, str):
        return [given]
    return given


def _as_ids(given: Any) -> Any:
    if isinstance(given, str):  # as the header of a received mail has them
        return given.replace("><", "> <").split()
    return given or []


MessageId = Annotated[str, AfterValidator(message_id)]
MessageIds = Annotated[
    list[MessageId],
    Field(max_length=MAX_REFERENCES),
    BeforeValidator(_as_ids, json_schema_input_type=str | list[str]),
]
Mailbox = Annotated[str, AfterValidator(normal_form)]
Mailboxes = Annotated[
    list[Mailbox], BeforeValidator(_as_list, json_schema_input_type=str | list[str])
]


class Mail(BaseModel):
    """The payload of a mail tool."""

    model_config = ConfigDict(extra="forbid", strict=True)

    to: Mailboxes
    subject: Annotated[str, AfterValidator(header_text)]
    body: str
    cc: Mailboxes = []
    bcc: Mailboxes = []
    html: str | None = None
    reply_to: Mailboxes = []
    in_reply_to: MessageId | None = None
    references: MessageIds = []
    attachments: list[Attachment] = Field([], max_length=MAX_ATTACHMENTS)

    @model_validator(mode="after")
    def _has_recipients(self) -> Self:
        if not self.to:
            raise ValueError("to: give at least one address")
        if len(self.to + self.cc + self.bcc) > MAX_RECIPIENTS:
            raise ValueError(f"to: a mail has at most {MAX_RECIPIENTS} recipients")
        if len(self.reply_to) > MAX_RECIPIENTS:
            raise ValueError(f"reply_to: give at most {MAX_RECIPIENTS} addresses")
        return self

    @property
    def thread(self) -> dict[str, list[str]]:
        """The headers that put it in a thread, each with its ids. The parent is referenced last."""
        headers = {}
        references = self.references
        if self.in_reply_to:
            headers["In-Reply-To"] = [self.in_reply_to]
            if self.in_reply_to not in references:
                references = [*references, self.in_reply_to]
        if references:
            headers["References"] = references
        return headers

    @property
    def recipients(self) -> list[str]:
        """Each address once, as the envelope has it."""
        everyone = self.to + self.cc + self.bcc
        return list(dict.fromkeys(on_the_wire(text).addr_spec for text in everyone))


def _mail_schema() -> dict[str, Any]:
    schema = Mail.model_json_schema()
    del schema["description"]  # Mail's docstring is no part of what a model is offered
    # Not every model's API follows a $ref.
    schema["properties"]["attachments"]["items"] = schema.pop("$defs")["Attachment"]
    return schema


class MailTool(Tool):
    """A tool that sends one Mail from its `sender`."""

    sender: Mailbox = Field(description="The From address, with or without a name.")
    blocked_domains: list[Annotated[str, AfterValidator(ascii_domain)]] = Field(
        [], description="Domains that never get a mail, with their subdomains."
    )
    input_schema: JsonSchema = _mail_schema()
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
        """The mail with its addresses in normal form. Rejected if one is at a blocked domain."""
        mail = Mail.model_validate(payload)
        for address in mail.recipients:
            self._refuse_blocked(address)
        fields = mail.model_dump(exclude_defaults=True)
        for name in ("to", "cc", "bcc", "reply_to"):
            if name in fields and isinstance(payload[name], str):
                fields[name] = fields[name][0]  # a single address stays a string
        if "input_schema" in self.model_fields_set:  # nixie.toml narrows what may be sent
            return super().normalise(fields)
        return fields

    def _refuse_blocked(self, address: str) -> None:
        for domain in _ROUTED_DOMAINS.findall(address.lower()):
            for blocked in self.blocked_domains:
                if domain == blocked or domain.endswith(f".{blocked}"):
                    raise Rejected(f"Mail to {domain} is blocked.", code="blocked_domain")


def sent(message_id: str, everyone: list[str], refused: dict[str, str], reply: str) -> Receipt:
    """The receipt of a mail that the provider took, for all its recipients or for some."""
    accepted = [address for address in everyone if address not in refused]
    receipt = Receipt(
        Outcome.ACCEPTED,
        reply=reply,
        result={"message_id": message_id, "accepted": accepted, "refused": refused},
        provider_message_id=message_id,
    )
    if not refused:
        return receipt
    return replace(
        receipt,
        code="partly_refused",
        message=f"Accepted for {len(accepted)} of {len(everyone)} recipients.",
        detail={"recipients": dict.fromkeys(everyone, "accepted") | refused},
    )

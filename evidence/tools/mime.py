"""Writes a mail as the bytes that go to an SMTP server."""

from dataclasses import dataclass
from email import policy
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from typing import Any

from evidence.tools.addresses import on_the_wire
from evidence.tools.mail import Mail

_FOLD = "\r\n "


@dataclass(frozen=True)
class _Folded:
    """A header that is written as it stands.

    The library's folding drops the quotes of a long name, which then reads as several addresses,
    and encodes a long message id, which then names no mail.
    """

    name: str
    text: str

    def fold(self, *, policy: Any) -> str:
        return f"{self.name}: {self.text}\r\n"


def render(mail: Mail, *, sender: str, message_id: str, utf8: bool) -> bytes:
    """The mail in 7 bits; or, with `utf8`, with its headers in UTF-8."""
    rules = policy.SMTPUTF8 if utf8 else policy.SMTP
    message = EmailMessage(rules.clone(cte_type="7bit"))
    people = {"From": [sender], "To": mail.to, "Cc": mail.cc, "Reply-To": mail.reply_to}
    for name, addresses in people.items():
        if addresses:
            mailboxes = [_mailbox(on_the_wire(text), utf8=utf8) for text in addresses]
            message[name] = _Folded(name, f",{_FOLD}".join(mailboxes))
    for name, ids in mail.thread.items():
        message[name] = _Folded(name, _FOLD.join(ids))
    message["Subject"] = mail.subject
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = _Folded("Message-ID", message_id)
    message.set_content(mail.body)
    if mail.html:
        message.add_alternative(mail.html, subtype="html")
    for attachment in mail.attachments:
        maintype, _, subtype = attachment.media_type.partition("/")
        message.add_attachment(
            attachment.content,
            maintype=maintype,
            subtype=subtype,
            filename=attachment.filename,
            params=attachment.type_parameters,
        )
    return message.as_bytes()


def _mailbox(address: Address, *, utf8: bool) -> str:
    name = address.display_name
    fits_a_line = len(str(address).encode()) < 900
    if not name or (fits_a_line and (name.isascii() or utf8)):
        return str(address)
    encoded = Header(name, "utf-8", header_name="Reply-To").encode(linesep="\r\n")
    return f"{encoded}{_FOLD}<{address.addr_spec}>"

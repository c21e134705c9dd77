"""The `smtp` kind. It speaks each command itself: only the phase tells a drop from a doubt."""

import re
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from email import policy
from email.message import EmailMessage
from email.utils import formatdate
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from evidence.receipts import Outcome, Receipt, Rejected
from evidence.tools.addresses import on_the_wire
from evidence.tools.base import YEAR, Call, Seconds
from evidence.tools.mail import Mail, MailTool, sent
from evidence.tools.remote import CaFile, Variable, secret, tls, url_of

PORTS = {"smtp": 25, "smtps": 465, "smtp+starttls": 587}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
CONNECT_TIMEOUT = 30

_own_name = cache(socket.getfqdn)


class _Reply(NamedTuple):
    code: int
    text: bytes | str

    @property
    def is_success(self) -> bool:
        return 200 <= self.code < 300

    @property
    def is_refusal(self) -> bool:
        return 400 <= self.code < 600

    @property
    def is_permanent(self) -> bool:
        return 500 <= self.code < 600

    @property
    def words(self) -> str:
        text = self.text
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        return f"{self.code} {text}"[:1000]


class SmtpTool(MailTool):
    """Mail through an SMTP server."""

    url: Annotated[str, url_of(*PORTS)]
    username: str | None = None  # or in the URL
    password_env: Variable | None = None
    ca_file: CaFile | None = None
    effect: Literal["once"] = "once"  # SMTP promises nothing about a repeated Message-ID
    timeout: Seconds = 600  # RFC 5321 waits this long for the last reply; less makes doubt
    backoff: float = Field(60, ge=0, le=YEAR)  # greylisting lasts minutes
    max_attempts: int = Field(8, ge=1, le=1000)

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        parts = urlsplit(self.url)
        if bool(self.username or parts.username) != bool(self.password_env):
            raise ValueError("give both username and password_env, or neither")
        if self.password_env and parts.scheme == "smtp" and parts.hostname not in LOOPBACK:
            raise ValueError("a password needs smtps:// or smtp+starttls://")
        return self

    def call(self, payload: Any, call: Call) -> Receipt:
        """Send the payload as one mail."""
        return self.send(Mail.model_validate(payload), call)

    def send(self, mail: Mail, call: Call, tables: dict[str, str] | None = None) -> Receipt:
        """Send one mail on a new connection. `tables` are CSV files to attach, by name."""
        connected = False
        try:
            with self._session(call) as server:
                connected = True
                return self._transact(server, mail, call, tables or {})
        except smtplib.SMTPResponseException as error:
            if error.smtp_error == "Line too long.":  # smtplib's own 500, not the server's
                return _broken(Outcome.RETRYABLE, error)
            refusal = _refusal(_Reply(error.smtp_code, error.smtp_error))
            must_sign_in = error.smtp_code == 530
            return replace(refusal, config=must_sign_in or not connected)
        except (smtplib.SMTPServerDisconnected, ssl.SSLEOFError) as error:
            return _broken(Outcome.RETRYABLE, error)
        except (smtplib.SMTPException, ssl.SSLError, UnicodeError) as error:
            return replace(_broken(Outcome.REJECTED, error), config=True)
        except OSError as error:
            return _broken(Outcome.RETRYABLE, error)

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """What a mail server's log has of this mail."""
        recipients = ", ".join(Mail.model_validate(payload).recipients)
        return {"Message-ID": self._message_id(call), "Recipients": recipients}

    def _message_id(self, call: Call) -> str:
        return f"<{call.reference}@{on_the_wire(self.sender).domain}>"

    def _connect(self, call: Call) -> smtplib.SMTP:
        url = urlsplit(self.url)
        options: dict[str, Any] = {
            "host": url.hostname or "",
            "port": url.port or PORTS[url.scheme],
            "local_hostname": _own_name(),
            "timeout": min(call.seconds_left, CONNECT_TIMEOUT),
        }
        if url.scheme == "smtps":
            return smtplib.SMTP_SSL(**options, context=tls(self.ca_file))
        return smtplib.SMTP(**options)

    @contextmanager
    def _session(self, call: Call) -> Iterator[smtplib.SMTP]:
        url = urlsplit(self.url)
        server = self._connect(call)
        try:
            if url.scheme == "smtp+starttls":
                server.starttls(context=tls(self.ca_file))
            server.ehlo_or_helo_if_needed()
            if self.password_env:
                username = self.username or unquote(url.username or "")
                server.login(username, secret(self.password_env))
            yield server
        finally:
            with suppress(OSError):  # how the goodbye goes changes nothing
                server.putcmd("QUIT")
            server.close()

    def _transact(
        self, server: smtplib.SMTP, mail: Mail, call: Call, tables: dict[str, str]
    ) -> Receipt:
        """MAIL, then RCPT for each recipient, then DATA."""
        sender = on_the_wire(self.sender).addr_spec
        everyone = mail.recipients
        utf8 = not all(address.isascii() for address in [sender, *everyone])
        if utf8 and not server.has_extn("smtputf8"):
            raise Rejected("This server takes no address outside ASCII.", code="no_smtputf8")
        content = self._render(mail, call, utf8=utf8, tables=tables)

        _keep_deadline(server, call)
        extensions = ["SMTPUTF8", "BODY=8BITMIME"] if utf8 else []
        reply = _Reply(*server.mail(sender, extensions))
        if not reply.is_success:
            raise smtplib.SMTPResponseException(reply.code, reply.text)

        refused: dict[str, _Reply] = {}
        for address in everyone:
            _keep_deadline(server, call)
            reply = _Reply(*server.rcpt(address))
            if reply.is_success:
                continue
            if reply.code == 421 or not reply.is_refusal:  # it ends for everyone
                return _refusal(reply)
            refused[address] = reply
        if len(refused) == len(everyone):
            return _refused_for_everyone(refused)

        _keep_deadline(server, call)
        reply = _Reply(*server.docmd("DATA"))
        if reply.code != 354:
            return _refusal(reply)
        _keep_deadline(server, call)
        try:  # from here on, the server may have the mail
            server.send(_dot_stuffed(content))
            reply = _Reply(*server.getreply())
        except OSError as error:
            lost = f"The mail went to the server, but no readable reply came: {error}"
            return Receipt(Outcome.UNKNOWN, code="no_reply", message=lost)
        if not reply.is_success:
            return _failure_after_content(reply)
        return sent(self._message_id(call), everyone, refused=_words(refused), reply=reply.words)

    def _render(self, mail: Mail, call: Call, *, utf8: bool, tables: dict[str, str]) -> bytes:
        rules = policy.SMTPUTF8 if utf8 else policy.SMTP
        message = EmailMessage(rules.clone(cte_type="7bit"))
        for name, addresses in (("From", [self.sender]), ("To", mail.to), ("Cc", mail.cc)):
            if addresses:
                message[name] = [on_the_wire(address) for address in addresses]
        message["Subject"] = mail.subject
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = self._message_id(call)
        message.set_content(mail.body)
        if mail.html:
            message.add_alternative(mail.html, subtype="html")
        for name, text in tables.items():
            message.add_attachment(text, subtype="csv", filename=name)
        return message.as_bytes()


def _keep_deadline(server: smtplib.SMTP, call: Call) -> None:
    """Call before each command: none is sent after the deadline, or waits beyond it."""
    call.check_deadline()
    if server.sock:
        server.sock.settimeout(call.seconds_left)


def _dot_stuffed(content: bytes) -> bytes:
    """A line with only a dot ends the mail, so a dot that begins any other line is doubled."""
    return re.sub(rb"(?m)^\.", b"..", content) + b".\r\n"


def _words(refused: dict[str, _Reply]) -> dict[str, str]:
    return {address: reply.words for address, reply in refused.items()}


def _refused_for_everyone(refused: dict[str, _Reply]) -> Receipt:
    """It is worth another try if any one recipient's refusal may pass."""
    refusals = [_refusal(reply, to_recipient=True) for reply in refused.values()]
    passing = [refusal for refusal in refusals if refusal.outcome == Outcome.RETRYABLE]
    deciding = passing[0] if passing else refusals[0]
    return replace(deciding, detail={"recipients": _words(refused)})


def _failure_after_content(reply: _Reply) -> Receipt:
    if reply.is_refusal:
        return _refusal(reply)
    odd = "The mail went to the server, but the reply makes no sense."
    return Receipt(Outcome.UNKNOWN, code="odd_reply", message=odd, reply=reply.words)


def _refusal(reply: _Reply, *, to_recipient: bool = False) -> Receipt:
    """Certainly not sent. The three digits decide; an enhanced code only names the cause."""
    match = re.match(r"\d+ ([245]\.\d{1,3}\.\d{1,3})\b", reply.words)
    enhanced = match[1] if match else ""
    # RFC 5321 4.5.3.1.10: this one means "too many recipients", and is not permanent.
    too_many = to_recipient and reply.code == 552 and enhanced in ("", "5.5.3")
    outcome = Outcome.REJECTED if reply.is_permanent and not too_many else Outcome.RETRYABLE
    code = f"smtp_{reply.code} {enhanced}".strip()
    return Receipt(outcome, code=code, message=reply.words, reply=reply.words)


def _broken(outcome: Outcome, error: Exception) -> Receipt:
    return Receipt(outcome, code=type(error).__name__, message=f"Nothing was sent: {error}")

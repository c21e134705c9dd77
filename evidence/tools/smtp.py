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
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from evidence.receipts import Outcome, Receipt, Rejected
from evidence.tools.base import YEAR, Call, Seconds
from evidence.tools.mail import Mail, MailTool, on_the_wire, sent
from evidence.tools.remote import CaFile, Variable, secret, tls, url_of

PORTS = {"smtp": 25, "smtps": 465, "smtp+starttls": 587}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
CONNECT_TIMEOUT = 30

Reply = tuple[int, bytes | str]
_own_name = cache(socket.getfqdn)


class SmtpTool(MailTool):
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
        return self.send(Mail.model_validate(payload), call)

    def send(self, mail: Mail, call: Call, tables: dict[str, str] | None = None) -> Receipt:
        """`tables` are CSV files to attach, by name."""
        connected = False
        try:
            with self._session(call) as server:
                connected = True
                return self._transact(server, mail, call, tables or {})
        except smtplib.SMTPResponseException as error:
            if error.smtp_error == "Line too long.":  # smtplib's own 500, not the server's
                return _broken(Outcome.RETRYABLE, error)
            refusal = _refusal((error.smtp_code, error.smtp_error))
            return replace(refusal, config=not connected or error.smtp_code == 530)
        except (smtplib.SMTPServerDisconnected, ssl.SSLEOFError) as error:
            return _broken(Outcome.RETRYABLE, error)
        except (smtplib.SMTPException, ssl.SSLError, UnicodeError) as error:
            return replace(_broken(Outcome.REJECTED, error), config=True)
        except OSError as error:
            return _broken(Outcome.RETRYABLE, error)

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        recipients = ", ".join(Mail.model_validate(payload).recipients)
        return {"Message-ID": self._message_id(call), "Recipients": recipients}

    def _message_id(self, call: Call) -> str:
        return f"<{call.reference}@{on_the_wire(self.sender).domain}>"

    @contextmanager
    def _session(self, call: Call) -> Iterator[smtplib.SMTP]:
        url = urlsplit(self.url)
        place = (url.hostname or "", url.port or PORTS[url.scheme], _own_name())
        timeout = min(call.seconds_left, CONNECT_TIMEOUT)
        server = (
            smtplib.SMTP_SSL(*place, timeout=timeout, context=tls(self.ca_file))
            if url.scheme == "smtps"
            else smtplib.SMTP(*place, timeout=timeout)
        )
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
        def timed() -> smtplib.SMTP:
            call.check_deadline()
            if server.sock:
                server.sock.settimeout(call.seconds_left)
            return server

        sender, everyone = on_the_wire(self.sender).addr_spec, mail.recipients
        utf8 = not "".join([sender, *everyone]).isascii()
        if utf8 and not server.has_extn("smtputf8"):
            raise Rejected("This server takes no address outside ASCII.", code="no_smtputf8")
        content = self._render(mail, call, utf8, tables)
        reply: Reply = timed().mail(sender, ["SMTPUTF8", "BODY=8BITMIME"] if utf8 else [])
        if reply[0] // 100 != 2:
            raise smtplib.SMTPResponseException(*reply)
        refused: dict[str, Reply] = {}
        for address in everyone:
            reply = timed().rcpt(address)
            if reply[0] // 100 not in (2, 4, 5) or reply[0] == 421:  # it ends for everyone
                return _refusal(reply)
            if reply[0] // 100 != 2:
                refused[address] = reply
        words = {address: _words(reply) for address, reply in refused.items()}
        if len(refused) == len(everyone):
            refusals = [_refusal(reply, to_recipient=True) for reply in refused.values()]
            hopeful = (refusal for refusal in refusals if refusal.outcome == Outcome.RETRYABLE)
            return replace(next(hopeful, refusals[0]), detail={"recipients": words})
        if (reply := timed().docmd("DATA"))[0] != 354:
            return _refusal(reply)
        timed()
        try:  # from here on, the server may have the mail
            server.send(re.sub(rb"(?m)^\.", b"..", content) + b".\r\n")
            reply = server.getreply()
        except OSError as error:
            lost = f"The mail went to the server, but no readable reply came: {error}"
            return Receipt(Outcome.UNKNOWN, "no_reply", lost)
        if reply[0] // 100 == 2:
            return sent(self._message_id(call), everyone, words, _words(reply))
        if reply[0] // 100 in (4, 5):
            return _refusal(reply)
        odd = "The mail went to the server, but the reply makes no sense."
        return Receipt(Outcome.UNKNOWN, "odd_reply", odd, _words(reply))

    def _render(self, mail: Mail, call: Call, utf8: bool, tables: dict[str, str]) -> bytes:
        message = EmailMessage((policy.SMTPUTF8 if utf8 else policy.SMTP).clone(cte_type="7bit"))
        for name, addresses in (("From", [self.sender]), ("To", mail.to), ("Cc", mail.cc)):
            if addresses:
                message[name] = [on_the_wire(address) for address in addresses]
        message["Subject"], message["Date"] = mail.subject, formatdate(usegmt=True)
        message["Message-ID"] = self._message_id(call)
        message.set_content(mail.body)
        if mail.html:
            message.add_alternative(mail.html, subtype="html")
        for name, text in tables.items():
            message.add_attachment(text, subtype="csv", filename=name)
        return message.as_bytes()


def _words(reply: Reply) -> str:
    code, text = reply
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"[:1000]


def _refusal(reply: Reply, *, to_recipient: bool = False) -> Receipt:
    """Certainly not sent. The three digits decide; an enhanced code only names the cause."""
    words = _words(reply)
    enhanced = re.match(r"\d+ ([245]\.\d{1,3}\.\d{1,3})\b", words)
    code = enhanced[1] if enhanced else ""
    too_many = to_recipient and reply[0] == 552 and code in ("", "5.5.3")  # RFC 5321 4.5.3.1.10
    outcome = Outcome.REJECTED if reply[0] // 100 == 5 and not too_many else Outcome.RETRYABLE
    return Receipt(outcome, f"smtp_{reply[0]} {code}".strip(), words, words)


def _broken(outcome: Outcome, error: Exception) -> Receipt:
    return Receipt(outcome, type(error).__name__, f"Nothing was sent: {error}")

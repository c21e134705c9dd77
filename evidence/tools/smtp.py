"""The `smtp` kind. It speaks each command itself: only the phase tells a drop from a doubt."""

import re
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, model_validator

from evidence.receipts import Outcome, Receipt, Rejected
from evidence.tools import mime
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

    url: Annotated[str, url_of(*PORTS)] = Field(
        description="The server, as `smtp://`, `smtp+starttls://` or `smtps://`."
    )
    username: str | None = Field(
        None, description="The name to sign in with. It may be in `url` instead."
    )
    password_env: Variable | None = Field(None, description="The variable that holds its password.")
    ca_file: CaFile | None = Field(
        None, description="A PEM file with the certificate authorities to trust."
    )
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

    def send(self, mail: Mail, call: Call) -> Receipt:
        """Send one mail on a new connection."""
        connected = False
        try:
            with self._session(call) as server:
                connected = True
                return self._transact(server, mail, call)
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

    def _transact(self, server: smtplib.SMTP, mail: Mail, call: Call) -> Receipt:
        """MAIL, then RCPT for each recipient, then DATA."""
        sender = on_the_wire(self.sender).addr_spec
        recipients = _still_to_try(mail, call)
        named = [sender, *mail.recipients, *(on_the_wire(to).addr_spec for to in mail.reply_to)]
        utf8 = not all(address.isascii() for address in named)
        if utf8 and not server.has_extn("smtputf8"):
            raise Rejected("This server takes no address outside ASCII.", code="no_smtputf8")
        content = mime.render(
            mail, sender=self.sender, message_id=self._message_id(call), utf8=utf8
        )

        _keep_deadline(server, call)
        extensions = ["SMTPUTF8", "BODY=8BITMIME"] if utf8 else []
        reply = _Reply(*server.mail(sender, extensions))
        if not reply.is_success:
            raise smtplib.SMTPResponseException(reply.code, reply.text)

        refused: dict[str, _Reply] = {}
        for address in recipients:
            _keep_deadline(server, call)
            reply = _Reply(*server.rcpt(address))
            if reply.is_success:
                continue
            if reply.code == 421 or not reply.is_refusal:  # it ends for everyone
                return _refusal(reply)
            refused[address] = reply
        if len(refused) == len(recipients):
            so_far = call.so_far and call.so_far | {"refused": _all_refused(call, refused)}
            return replace(_refused_for_everyone(refused), result=so_far)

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
        left_out = _all_refused(call, refused)
        receipt = sent(self._message_id(call), mail.recipients, refused=left_out, reply=reply.words)
        return replace(receipt, unfinished=any(map(_may_pass, left_out.values())))


def _still_to_try(mail: Mail, call: Call) -> list[str]:
    """Everyone; or, once some have the mail, those whom the server put off."""
    if not call.so_far:
        return mail.recipients
    return [address for address, words in call.so_far["refused"].items() if _may_pass(words)]


def _all_refused(call: Call, refused: dict[str, _Reply]) -> dict[str, str]:
    """Those whom this attempt left out, and those whom an earlier one did for good."""
    earlier = call.so_far["refused"] if call.so_far else {}
    for_good = {address: words for address, words in earlier.items() if not _may_pass(words)}
    return for_good | _words(refused)


def _may_pass(words: str) -> bool:
    """Whether a recipient who was refused in these words is worth another try."""
    code, _, text = words.partition(" ")
    return _refusal(_Reply(int(code), text), to_recipient=True).outcome == Outcome.RETRYABLE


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

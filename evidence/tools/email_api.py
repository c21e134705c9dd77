"""The `email_api` kind: mail through a provider's HTTP API, on django-anymail."""

import re
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, Self
from urllib.parse import urlencode

from anymail.exceptions import (
    AnymailAPIError,
    AnymailConfigurationError,
    AnymailError,
    AnymailRecipientsRefused,
    AnymailUnsupportedFeature,
)
from anymail.message import AnymailMessage, AnymailStatus
from pydantic import Field, model_validator

from evidence.receipts import Outcome, Receipt
from evidence.tools import email_transport, exceptions, statuses
from evidence.tools.addresses import on_the_wire
from evidence.tools.base import Call
from evidence.tools.exchanges import Reply, exchange
from evidence.tools.mail import Mail, MailTool, sent
from evidence.tools.remote import HttpUrl, Variable, secret

TAG = "nixie"  # the name under which a step's reference travels with its mail
TOKEN_OPTIONS = {"postmark": "server_token", "mailersend": "api_token", "mailtrap": "api_token"}
WEBHOOK_OPTION = re.compile("webhook_|signing_secret|tracking_secret")  # no backend takes these
MAILGUN_WRONG_ADDRESS = "Mailgun Magnificent API"  # its whole answer, under a 200
RESEND_KEY_WINDOW = 86400
RESEND_DEFAULTS = {"effect": "idempotent", "key_window": RESEND_KEY_WINDOW, "stores_refusals": True}


class EmailApiTool(MailTool):
    """Mail through any provider that Anymail has a backend for."""

    backend: str = Field(
        pattern=r"^[a-z_]+$",
        description="The name of Anymail's backend, such as `postmark` or `amazon_ses`.",
    )
    url: HttpUrl | None = Field(None, description="An address in place of the provider's own.")
    token_env: Variable | None = Field(
        None, description="The variable that holds the provider's API key."
    )
    options: dict[str, Any] = Field({}, description="The backend's other settings.")
    options_env: dict[str, Variable] = Field(
        {}, description="Those of them that are secret, each with the variable that holds it."
    )
    webhook_secret_env: Variable | None = Field(
        None, description="The variable with the secret that the provider's webhook is checked by."
    )
    effect: Literal["idempotent", "once"] = Field(
        "once",
        description="Only `resend` drops repeats. For it the defaults are `idempotent`, a "
        "`key_window` of 86400, and `stores_refusals`.",
    )
    timeout: float = Field(30, gt=0, le=3600)
    backoff: float = Field(5, ge=0, le=86400)

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, table: dict[str, Any]) -> dict[str, Any]:
        if table.get("backend") == "resend":
            return RESEND_DEFAULTS | table
        return table

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.keyed and (self.backend != "resend" or self.key_window > RESEND_KEY_WINDOW):
            raise ValueError("effect: only Resend drops repeats, and for at most 86400 seconds")
        try:
            self._backend(self.timeout)
        except (ImportError, AttributeError):
            raise ValueError(f"backend: Anymail has none named {self.backend!r}") from None
        except AnymailConfigurationError as error:
            raise ValueError(f"give token_env, options or options_env: {error}") from None
        return self

    def secret_variables(self) -> list[str]:
        """Those of `options_env`, too."""
        return [*super().secret_variables(), *self.options_env.values()]

    def secret_problem(self) -> str:
        """Amazon SES needs a region, from the options or from wherever else AWS looks."""
        if self.backend != "amazon_ses":
            return ""
        from boto3.session import Session  # slow to import
        from botocore.exceptions import BotoCoreError

        try:
            region = Session(**self.settings()["session_params"]).region_name
        except (BotoCoreError, TypeError) as error:
            return f"options: {error}"
        if not region:
            return "options: Amazon SES needs region_name, or AWS_DEFAULT_REGION to be set"
        return ""

    def call(self, payload: Any, call: Call) -> Receipt:
        """Send the payload as one mail, tagged with the step's reference."""
        mail = Mail.model_validate(payload)
        backend = self._backend(call.seconds_left)
        key = {"Idempotency-Key": call.key} if self.keyed else {}
        replies: list[Reply] = []
        try:
            message = self._message(mail, call, backend)
            with backend:
                replies = email_transport.listen(backend, call, headers=key)
                call.check_deadline()
                backend.send_messages([message])
        except AnymailRecipientsRefused as error:
            if replies and not message.anymail_status.recipients:  # it says so of an empty list too
                return self._answered(replies[0])
            words = f"The provider refused every recipient. {_text(replies)}"
            return Receipt(
                Outcome.REJECTED, code="recipients_refused", message=words, reply=str(error)
            )
        except AnymailAPIError as error:
            if replies and not self._is_ses_refusal(replies[0]):
                return self._answered(replies[0])
            unknown = Receipt(Outcome.UNKNOWN, code=type(error).__name__, message=str(error))
            return exceptions.classify(error.__cause__ or error) or unknown
        except AnymailError as error:  # it could not make a request of this mail
            words = f"Nothing was sent: {error}"
            return Receipt(Outcome.REJECTED, code=type(error).__name__, message=words)
        if replies and not self._shows_a_mail(message.anymail_status, replies[0]):
            return self._answered(replies[0])
        return _taken(mail, fates=message.anymail_status.recipients, reply=_text(replies))

    @property
    def can_look_up(self) -> bool:
        """Only Postmark is searched for a step's reference."""
        return self.backend == "postmark"

    def look_up(self, payload: Any, call: Call) -> Receipt | None:
        """Search Postmark's sent mail for the step's reference."""
        backend = self._backend(call.seconds_left)
        query = {"count": "10", "offset": "0", f"metadata_{TAG}": call.reference}
        if backend.message_stream:
            query["messagestream"] = backend.message_stream
        token = {"X-Postmark-Server-Token": backend.server_token, "Accept": "application/json"}
        url = f"{backend.api_url}messages/outbound?{urlencode(query)}"
        reply = exchange("GET", url, call, headers=[token])
        if reply.status != 200:
            return self._answered(reply)
        for message in reply.json()["Messages"]:
            if message.get("Metadata", {}).get(TAG) == call.reference:
                message_id = message["MessageID"]
                result = {"message_id": message_id}
                return Receipt(Outcome.ACCEPTED, result=result, provider_message_id=message_id)
        return None

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        """What the provider's console shows of this mail."""
        mail = Mail.model_validate(payload)
        return {
            "Recipients": ", ".join(mail.recipients),
            "Subject": mail.subject,
            f"Tag or metadata “{TAG}”": call.reference,
        }

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of Anymail's backend."""
        settings = dict(self.options)
        for name, variable in self.options_env.items():
            settings[name] = secret(variable)
        if self.backend == "amazon_ses":
            names = [name for name in settings if name.startswith(("aws_", "region_", "profile_"))]
            settings["session_params"] = {name: settings.pop(name) for name in names}
            settings["client_params"] = {"endpoint_url": self.url}
            return settings
        if self.token_env:
            settings[TOKEN_OPTIONS.get(self.backend, "api_key")] = secret(self.token_env)
        if self.url:
            settings["api_url"] = self.url
        return settings

    def _backend(self, seconds: float) -> Any:
        settings = {
            name: value
            for name, value in self.settings().items()
            if not WEBHOOK_OPTION.search(name)
        }
        if self.backend == "amazon_ses":
            settings["client_params"]["config"] = {
                "connect_timeout": seconds,
                "read_timeout": seconds,
                # By itself, botocore sends again after a timeout or a 500.
                "retries": {"total_max_attempts": 1},
            }
        else:
            settings["timeout"] = seconds
        return import_module(f"anymail.backends.{self.backend}").EmailBackend(**settings)

    def _message(self, mail: Mail, call: Call, backend: Any) -> AnymailMessage:
        message = AnymailMessage(
            subject=mail.subject,
            body=mail.body,
            from_email=self.sender,
            to=mail.to,
            cc=mail.cc,
            bcc=mail.bcc,
            reply_to=mail.reply_to,
            headers={name: " ".join(ids) for name, ids in mail.thread.items()},
        )
        if mail.html:
            message.attach_alternative(mail.html, "text/html")
        for attachment in mail.attachments:
            message.attach(attachment.filename, attachment.content, attachment.media_type)
        message.metadata = {TAG: call.reference}
        if self.backend == "resend":
            message.esp_extra = {"tags": [{"name": TAG, "value": call.reference}]}
        elif self.backend == "amazon_ses":
            message.esp_extra = {"EmailTags": [{"Name": TAG, "Value": call.reference}]}
        try:
            backend.build_message_payload(message, {})
        except AnymailUnsupportedFeature:  # not every provider carries metadata
            del message.metadata
        return message

    def _shows_a_mail(self, status: AnymailStatus, reply: Reply) -> bool:
        """Any server may answer 200. Only the provider gives the mail an id."""
        if self.backend == "sendgrid":  # it gives none, but answers 202; Anymail makes the id up
            return reply.status == 202
        # "unknown" is Anymail's word where SparkPost took it for only some of its recipients.
        return bool(status.message_id and status.status & {"sent", "queued", "unknown"})

    def _is_ses_refusal(self, reply: Reply) -> bool:
        """botocore's exception says more of one than its reply does."""
        return self.backend == "amazon_ses" and reply.status >= 400

    def _answered(self, reply: Reply) -> Receipt:
        """An answer that shows no sent mail."""
        body = reply.body.excerpt
        if self.backend == "mailgun" and body.startswith(MAILGUN_WRONG_ADDRESS):
            words = "Mailgun knows no such address. Check url, and sender_domain in options."
            return Receipt(Outcome.REJECTED, "wrong_address", words, reply=body, config=True)
        if statuses.is_success(reply.status):
            words = f"The reply {reply.body.flaw or 'names no message'}."
            return Receipt(Outcome.UNKNOWN, code="odd_reply", message=words, reply=body)
        receipt = statuses.of_effect(reply.status, reply.headers, body, keyed=self.keyed)
        if receipt.code in ("daily_quota_exceeded", "monthly_quota_exceeded"):
            return replace(receipt, outcome=Outcome.REJECTED, config=True)
        if receipt.code == "resource_locked":
            return replace(receipt, outcome=Outcome.RETRYABLE)
        return receipt


def _taken(mail: Mail, *, fates: dict[str, Any], reply: str) -> Receipt:
    """The receipt of a mail that went out. `fates` has Anymail's status for each recipient."""
    refused = {
        on_the_wire(address).addr_spec: fate.status
        for address, fate in fates.items()
        if fate.status in ("invalid", "rejected", "failed")
    }
    message_ids = [str(fate.message_id) for fate in fates.values() if fate.message_id]
    message_id = message_ids[0] if message_ids else ""
    return sent(message_id, mail.recipients, refused=refused, reply=reply or message_id)


def _text(replies: list[Reply]) -> str:
    if not replies:  # Anymail's console and test backends make no request
        return ""
    return replies[0].body.excerpt

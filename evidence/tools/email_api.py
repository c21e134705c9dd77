"""The `email_api` kind: mail through a provider's HTTP API, on django-anymail."""

from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, Self

import httpx
from anymail.exceptions import (
    AnymailAPIError,
    AnymailConfigurationError,
    AnymailError,
    AnymailRecipientsRefused,
    AnymailUnsupportedFeature,
)
from anymail.message import AnymailMessage
from pydantic import Field, model_validator
from requests import RequestException, Response

from evidence.receipts import Outcome, Receipt
from evidence.tools import exceptions, statuses
from evidence.tools.addresses import on_the_wire
from evidence.tools.base import Call
from evidence.tools.mail import Mail, MailTool, sent
from evidence.tools.remote import HttpUrl, Variable, secret, tls
from evidence.values import dumps

TAG = "nixie"  # the name under which a step's reference travels with its mail
TOKEN_OPTIONS = {"postmark": "server_token", "mailersend": "api_token", "mailtrap": "api_token"}
SES_ACCOUNT_ERRORS = (
    "AccountSuspended",
    "SendingPaused",
    "MailFromDomainNotVerified",
    "LimitExceeded",
    "NotFound",
)
RESEND_KEY_WINDOW = 86400
RESEND_DEFAULTS = {"effect": "idempotent", "key_window": RESEND_KEY_WINDOW, "stores_refusals": True}


class EmailApiTool(MailTool):
    """Mail through any provider that Anymail has a backend for."""

    backend: str = Field(pattern=r"^[a-z_]+$")  # the name of a module in anymail.backends
    url: HttpUrl | None = None  # in place of the provider's own
    token_env: Variable | None = None
    options: dict[str, Any] = {}  # the backend's other settings
    options_env: dict[str, Variable] = {}  # those of them that are secret
    webhook_secret_env: Variable | None = None
    effect: Literal["idempotent", "once"] = "once"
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

    def call(self, payload: Any, call: Call) -> Receipt:
        """Send the payload as one mail, tagged with the step's reference."""
        mail = Mail.model_validate(payload)
        backend = self._backend(call.seconds_left)
        responses: list[Response] = []  # stays empty at Amazon SES, which is not on requests
        try:
            message = self._message(mail, call, backend)
            with backend:
                self._prepare_session(backend, call, responses)
                call.check_deadline()
                backend.send_messages([message])
        except AnymailRecipientsRefused as error:
            words = f"The provider refused every recipient. {_reply(responses)}"
            return Receipt(
                Outcome.REJECTED, code="recipients_refused", message=words, reply=str(error)
            )
        except AnymailAPIError as error:
            if responses:
                return self._answered(responses[0], mail)
            return self._unanswered(error.__cause__ or error)
        except AnymailError as error:  # it could not make a request of this mail
            words = f"Nothing was sent: {error}"
            return Receipt(Outcome.REJECTED, code=type(error).__name__, message=words)
        if responses and not message.anymail_status.status & {"sent", "queued"}:
            return self._answered(responses[0], mail)  # a refusal that Anymail could not read
        return _taken(mail, fates=message.anymail_status.recipients, reply=_reply(responses))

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
        answer = httpx.get(
            f"{backend.api_url}messages/outbound",
            params=query,
            headers={"X-Postmark-Server-Token": backend.server_token, "Accept": "application/json"},
            timeout=call.seconds_left,
            verify=tls(None),
        )
        for message in answer.raise_for_status().json()["Messages"]:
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
            if not name.startswith("webhook_")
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

    def _prepare_session(self, backend: Any, call: Call, responses: list[Response]) -> None:
        """Have the backend follow no redirect, send the key, and add its answer to `responses`."""
        session = getattr(backend, "session", None)
        if not session:
            return
        session.max_redirects = 0
        session.hooks["response"].append(lambda response, **_: responses.append(response))
        if self.keyed:
            session.headers["Idempotency-Key"] = call.key

    def _message(self, mail: Mail, call: Call, backend: Any) -> AnymailMessage:
        message = AnymailMessage(
            subject=mail.subject,
            body=mail.body,
            from_email=self.sender,
            to=mail.to,
            cc=mail.cc,
            bcc=mail.bcc,
        )
        if mail.html:
            message.attach_alternative(mail.html, "text/html")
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

    def _answered(self, response: Response, mail: Mail) -> Receipt:
        """An answer in which Anymail saw no sent mail."""
        status = response.status_code
        body = _reply([response])
        if 200 <= status < 300:
            if _is_json(response):  # some providers refuse under a 200
                words = "The reply names no message."
                return Receipt(Outcome.UNKNOWN, code="odd_reply", message=words, reply=body)
            receipt = sent(message_id="", everyone=mail.recipients, refused={}, reply=body)
            return replace(receipt, message="The reply is unreadable.")
        receipt = statuses.of_effect(status, response.headers, body, keyed=self.keyed)
        if receipt.code in ("daily_quota_exceeded", "monthly_quota_exceeded"):
            return replace(receipt, outcome=Outcome.REJECTED, config=True)
        if receipt.code == "resource_locked":
            return replace(receipt, outcome=Outcome.RETRYABLE)
        return receipt

    def _unanswered(self, error: BaseException) -> Receipt:
        """A failure of the connection, or of any kind at Amazon SES."""
        answer = getattr(error, "response", None)
        if isinstance(answer, dict) and "Error" in answer:
            return _ses_refusal(answer)
        if receipt := exceptions.classify(error):
            return receipt
        return Receipt(Outcome.UNKNOWN, code=type(error).__name__, message=str(error))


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


def _ses_refusal(answer: dict[str, Any]) -> Receipt:
    metadata = answer["ResponseMetadata"]
    code = answer["Error"].get("Code") or ""
    body = dumps({"code": code, "message": answer["Error"].get("Message")})
    status = 429 if code.startswith("Throttling") else metadata["HTTPStatusCode"]
    receipt = statuses.of_effect(status, metadata["HTTPHeaders"], body, keyed=False)
    if code.removesuffix("Exception") in SES_ACCOUNT_ERRORS:
        return replace(receipt, config=True)
    return receipt


def _is_json(response: Response) -> bool:
    try:
        response.json()
    except (ValueError, RequestException, RuntimeError):
        return False
    return True


def _reply(responses: list[Response]) -> str:
    if not responses:
        return ""
    try:
        return responses[0].text
    except (RequestException, RuntimeError):  # it broke off
        return ""

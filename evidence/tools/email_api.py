"""The `email_api` kind: mail through a provider's HTTP API, on django-anymail."""

from contextlib import suppress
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
from evidence.tools.base import Call
from evidence.tools.mail import Mail, MailTool, on_the_wire, sent
from evidence.tools.remote import HttpUrl, Variable, secret, tls
from evidence.values import dumps

TAG = "nixie"  # the name under which a step's reference travels with its mail
TOKEN_OPTIONS = {"postmark": "server_token", "mailersend": "api_token", "mailtrap": "api_token"}
SES_ACCOUNT_ERRORS = (
    "AccountSuspended SendingPaused MailFromDomainNotVerified LimitExceeded NotFound".split()  # noqa: SIM905
)


class EmailApiTool(MailTool):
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
        keyed = {"effect": "idempotent", "key_window": 86400, "stores_refusals": True}
        return keyed | table if table.get("backend") == "resend" else table

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.keyed and (self.backend != "resend" or self.key_window > 86400):
            raise ValueError("effect: only Resend drops repeats, and for at most 86400 seconds")
        try:
            self._backend(self.timeout)
        except (ImportError, AttributeError):
            raise ValueError(f"backend: Anymail has none named {self.backend!r}") from None
        except AnymailConfigurationError as error:
            raise ValueError(f"give token_env, options or options_env: {error}") from None
        return self

    def secret_variables(self) -> list[str]:
        return [*super().secret_variables(), *self.options_env.values()]

    def call(self, payload: Any, call: Call) -> Receipt:
        mail, backend = Mail.model_validate(payload), self._backend(call.seconds_left)
        responses: list[Response] = []
        try:
            message = self._message(mail, call, backend)
            with backend:
                if session := getattr(backend, "session", None):
                    session.max_redirects = 0
                    session.hooks["response"].append(lambda r, **_: responses.append(r))
                    session.headers.update({"Idempotency-Key": call.key} if self.keyed else {})
                call.check_deadline()
                backend.send_messages([message])
        except AnymailRecipientsRefused as error:
            words = f"The provider refused every recipient. {_reply(responses)}"
            return Receipt(Outcome.REJECTED, "recipients_refused", words, str(error))
        except AnymailAPIError as error:
            if responses:
                return self._answered(responses[0], mail)
            return self._unanswered(error.__cause__ or error)
        except AnymailError as error:  # it could not make a request of this mail
            return Receipt(Outcome.REJECTED, type(error).__name__, f"Nothing was sent: {error}")
        fates = message.anymail_status.recipients
        if responses and not message.anymail_status.status & {"sent", "queued"}:
            return self._answered(responses[0], mail)  # a refusal that Anymail could not read
        refused = {
            on_the_wire(address).addr_spec: fate.status
            for address, fate in fates.items()
            if fate.status in ("invalid", "rejected", "failed")
        }
        message_id = next((str(fate.message_id) for fate in fates.values() if fate.message_id), "")
        return sent(message_id, mail.recipients, refused, _reply(responses) or message_id)

    @property
    def can_look_up(self) -> bool:
        return self.backend == "postmark"

    def look_up(self, payload: Any, call: Call) -> Receipt | None:
        backend = self._backend(call.seconds_left)
        query = {"count": "10", "offset": "0", f"metadata_{TAG}": call.reference}
        stream = {"messagestream": backend.message_stream} if backend.message_stream else {}
        answer = httpx.get(
            f"{backend.api_url}messages/outbound",
            params=query | stream,
            headers={"X-Postmark-Server-Token": backend.server_token, "Accept": "application/json"},
            timeout=call.seconds_left,
            verify=tls(None),
        )
        for found in answer.raise_for_status().json()["Messages"]:
            if found.get("Metadata", {}).get(TAG) == call.reference:
                message_id = found["MessageID"]
                result = {"message_id": message_id}
                return Receipt(Outcome.ACCEPTED, result=result, provider_message_id=message_id)
        return None

    def search_terms(self, payload: Any, call: Call) -> dict[str, str]:
        mail = Mail.model_validate(payload)
        terms = {"Recipients": ", ".join(mail.recipients), "Subject": mail.subject}
        return terms | {f"Tag or metadata “{TAG}”": call.reference}

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of Anymail's backend."""
        given = self.options | {name: secret(each) for name, each in self.options_env.items()}
        if self.backend == "amazon_ses":
            names = [name for name in given if name.startswith(("aws_", "region_", "profile_"))]
            given["session_params"] = {name: given.pop(name) for name in names}
            return given | {"client_params": {"endpoint_url": self.url}}
        if self.token_env:
            given[TOKEN_OPTIONS.get(self.backend, "api_key")] = secret(self.token_env)
        return given | ({"api_url": self.url} if self.url else {})

    def _backend(self, seconds: float) -> Any:
        settings = {k: v for k, v in self.settings().items() if not k.startswith("webhook_")}
        if self.backend == "amazon_ses":
            # By itself, botocore sends again after a timeout or a 500.
            limits = {"connect_timeout": seconds, "read_timeout": seconds}
            settings["client_params"]["config"] = limits | {"retries": {"total_max_attempts": 1}}
        else:
            settings["timeout"] = seconds
        return import_module(f"anymail.backends.{self.backend}").EmailBackend(**settings)

    def _message(self, mail: Mail, call: Call, backend: Any) -> AnymailMessage:
        message = AnymailMessage(
            mail.subject, mail.body, self.sender, mail.to, mail.bcc, cc=mail.cc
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
        status, body = response.status_code, _reply([response])
        if status // 100 == 2:
            with suppress(ValueError, RequestException, RuntimeError):
                response.json()  # some providers refuse under a 200
                return Receipt(Outcome.UNKNOWN, "odd_reply", "The reply names no message.", body)
            return replace(sent("", mail.recipients, {}, body), message="The reply is unreadable.")
        receipt = statuses.of_effect(status, response.headers, body, keyed=self.keyed)
        if receipt.code in ("daily_quota_exceeded", "monthly_quota_exceeded"):
            return replace(receipt, outcome=Outcome.REJECTED, config=True)
        if receipt.code == "resource_locked":
            return replace(receipt, outcome=Outcome.RETRYABLE)
        return receipt

    def _unanswered(self, error: BaseException) -> Receipt:
        """A failure of the connection, or of any kind at Amazon SES."""
        answer = getattr(error, "response", None)
        if not isinstance(answer, dict) or "Error" not in answer:
            unclear = Receipt(Outcome.UNKNOWN, type(error).__name__, str(error))
            return exceptions.classify(error) or unclear
        facts, code = answer["ResponseMetadata"], answer["Error"].get("Code") or ""
        body = dumps({"code": code, "message": answer["Error"].get("Message")})
        status = 429 if code.startswith("Throttling") else facts["HTTPStatusCode"]
        receipt = statuses.of_effect(status, facts["HTTPHeaders"], body, keyed=False)
        about_account = code.removesuffix("Exception") in SES_ACCOUNT_ERRORS
        return replace(receipt, config=True) if about_account else receipt


def _reply(responses: list[Response]) -> str:
    with suppress(IndexError, RequestException, RuntimeError):  # there is none, or it broke off
        return responses[0].text
    return ""

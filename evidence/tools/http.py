"""The `http` kind: sends the payload to one endpoint, under its idempotency key."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Self
from urllib.parse import quote

from pydantic import Field, field_validator, model_validator

from evidence.receipts import Outcome, Receipt
from evidence.tools import http_records, paths, statuses
from evidence.tools.base import Call, Tool, id_in
from evidence.tools.exchanges import Reply, exchange
from evidence.tools.http_request import Request, RequestShape, UrlTemplate, fill_url
from evidence.tools.remote import CaFile, Variable, secret, tls
from evidence.values import digest

Pattern = Annotated[dict[str, Any], Field(min_length=1)]  # see `paths.fits`


class HttpTool(Tool, RequestShape):
    """An endpoint that answers in JSON."""

    token_env: Variable | None = Field(None, description="The variable that holds a Bearer token.")
    token_header: str | None = Field(
        None, description="Sends the bare token in this header, and not as a Bearer."
    )
    username: str | None = Field(None, description="The name for basic authentication.")
    password_env: Variable | None = Field(None, description="The variable that holds its password.")
    headers: dict[str, str] = Field({}, description="Headers that every request gets.")
    ca_file: CaFile | None = Field(
        None, description="A PEM file with the certificate authorities to trust."
    )
    id_field: str = Field(
        "id", description="Where the reply has the provider's id, such as `ticket.id`."
    )
    retry_statuses: list[Annotated[int, Field(ge=400, le=599)]] = Field(
        [], description="Statuses by which this provider promises that nothing was applied."
    )
    success: Pattern | None = Field(
        None,
        description="For a provider that also fails under a 2xx: the fields of a body that means "
        "success.",
    )
    refusal: Pattern | None = Field(
        None, description="The fields of a 2xx body that means a refusal."
    )
    retry: Pattern | None = Field(
        None,
        description="The fields of a 2xx body that means to try again. It wins over `refusal`.",
    )
    doubt: Pattern | None = Field(
        None,
        description="The fields of a 2xx body that leaves the outcome unknown, whatever else fits.",
    )
    lookup_url: UrlTemplate | None = Field(
        None,
        description="An address whose GET finds the record for `{key}`, to settle a step in doubt.",
    )
    lookup_match: dict[str, Any] = Field(
        {}, description="What that record must hold to count as applied."
    )
    # A new key after a certain refusal is harmless, and the old one may only repeat the refusal.
    stores_refusals: bool = Field(
        default_factory=lambda given: given.get("effect") == "idempotent",
        description="Whether a replay after a refusal needs a new key. By default it does if "
        "`effect` is `idempotent`.",
    )

    @field_validator("lookup_url")
    @classmethod
    def _takes_the_key(cls, url: str) -> str:
        if "{key}" not in url:
            raise ValueError("must hold {key}, where the idempotency key goes")
        return url

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.username) != bool(self.password_env):
            raise ValueError("give both username and password_env, or neither")
        if self.password_env and self.token_env and not self.token_header:
            raise ValueError("token_env and password_env both want the Authorization header")
        if (self.refusal or self.retry or self.doubt) and not self.success:
            raise ValueError("success: is needed beside refusal, retry or doubt")
        return self

    def encoded_secrets(self) -> list[str]:
        """The name and password of basic authentication, which an error may quote."""
        if not secret(self.password_env):
            return []
        return [self._basic_credentials()]

    def normalise(self, payload: Any) -> Any:
        """The payload unchanged, or a ValueError if no request can be made of it."""
        payload = super().normalise(payload)
        self.request(payload, key="key")
        return payload

    def call(self, payload: Any, call: Call) -> Receipt:
        """Send the payload as the settings lay it out."""
        return self._send(self.request(payload, call.key), call)

    @property
    def can_look_up(self) -> bool:
        """Whether it has a `lookup_url`."""
        return self.lookup_url is not None

    def look_up(self, payload: Any, call: Call) -> Receipt | None:
        """Ask `lookup_url` for a record under the key that fits `lookup_match`."""
        reply = self._ask(payload, call.key, call)
        if reply.status == 404:
            return None
        if reply.status != 200:
            return self._failure(reply)
        answer = reply.json()
        is_record = self._may_be_record(answer, call.key)
        if is_record and self._tells_keys_apart(payload, call, finds=self._may_be_record):
            return self._proof(answer, reply)
        for record in http_records.listed(answer, call.key):
            proof = self._proof(self._as_result(record), reply)
            if proof is None:
                continue
            # What has no id may be no record, but an error that quotes the key.
            if proof.provider_message_id or self._tells_keys_apart(payload, call, finds=_lists):
                return proof
            break
        return None

    def _send(self, request: Request, call: Call) -> Receipt:
        reply = self._exchange(request, call)
        if not statuses.is_success(reply.status):
            return self._failure(reply)
        try:
            result = reply.json()
        except ValueError as error:
            return self._unreadable(reply, str(error))
        outcome = self._outcome_in(result)
        if outcome != Outcome.ACCEPTED:
            return statuses.of_body(outcome, reply.status, reply.headers, reply.body.excerpt)
        return replace(self._accepted(result, reply), detail=statuses.repeat_mark(reply.headers))

    def _outcome_in(self, result: Any) -> Outcome:
        """What the body of a 2xx says."""
        if not self.success:
            return Outcome.ACCEPTED
        if _fits(result, self.doubt):
            return Outcome.UNKNOWN
        if _fits(result, self.success):
            contradicts_itself = _fits(result, self.refusal) or _fits(result, self.retry)
            return Outcome.UNKNOWN if contradicts_itself else Outcome.ACCEPTED
        if _fits(result, self.retry):
            return Outcome.RETRYABLE
        if _fits(result, self.refusal):
            return Outcome.REJECTED
        return Outcome.UNKNOWN

    def _unreadable(self, reply: Reply, why: str) -> Receipt:
        """A 2xx shows an effect even so, unless it is the body that tells. A read has nothing."""
        receipt = replace(self._accepted(None, reply), message=why, reply=reply.body.excerpt)
        if self.effect == "none":
            return replace(receipt, outcome=Outcome.RETRYABLE, code="unreadable", bad_output=True)
        if self.success:
            return replace(receipt, outcome=Outcome.UNKNOWN, code="unreadable")
        return replace(receipt, detail=statuses.repeat_mark(reply.headers))

    def _ask(self, payload: Any, key: str, call: Call) -> Reply:
        template = str(self.lookup_url).replace("{key}", quote(key, safe=""))
        return self._exchange(Request("GET", fill_url(template, payload), headers={}), call)

    def _may_be_record(self, answer: Any, key: str) -> bool:
        return http_records.may_be_record(
            answer, key, id_field=self.id_field, key_field=self.key_field
        )

    def _tells_keys_apart(
        self, payload: Any, call: Call, *, finds: Callable[[Any, str], bool]
    ) -> bool:
        """An endpoint that also has a record for a key that was never sent proves nothing."""
        unused = f"unused:{digest(call.key)[:16]}"
        reply = self._ask(payload, unused, call)
        if reply.status in (200, 204):
            return not finds(reply.json(), unused)
        return reply.status in (400, 404, 410, 422)

    def _as_result(self, record: dict[str, Any]) -> dict[str, Any]:
        """Where a call answers {"ticket": {...}}, a search lists the bare tickets."""
        wrapper, _, _ = self.id_field.rpartition(".")
        if wrapper and not id_in(record, self.id_field):
            return paths.with_value({}, wrapper, record)
        return record

    def _proof(self, record: dict[str, Any], reply: Reply) -> Receipt | None:
        if paths.fits(record, self.lookup_match):
            return self._accepted(record, reply)
        return None

    def _exchange(self, request: Request, call: Call) -> Reply:
        """A fixed header may replace the content's type, but never the key."""
        key = {name: value for name, value in request.headers.items() if name == self.key_header}
        return exchange(
            request.method,
            request.url,
            call,
            headers=[request.headers, self.headers, key, self._credentials()],
            content=request.content,
            trust=tls(self.ca_file),
        )

    def _credentials(self) -> dict[str, str]:
        headers = {}
        if self.username:
            headers["Authorization"] = f"Basic {self._basic_credentials()}"
        token = secret(self.token_env)
        if token and self.token_header:
            headers[self.token_header] = token
        elif token:
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _basic_credentials(self) -> str:
        return b64encode(f"{self.username}:{secret(self.password_env)}".encode()).decode()

    def _accepted(self, result: Any, reply: Reply) -> Receipt:
        return Receipt(
            Outcome.ACCEPTED,
            code=f"http_{reply.status}",
            reply=f"HTTP {reply.status}",
            result=result,
            provider_message_id=id_in(result, self.id_field),
        )

    def _failure(self, reply: Reply) -> Receipt:
        body = reply.body.excerpt
        receipt = statuses.of_effect(reply.status, reply.headers, body, keyed=self.keyed)
        if reply.status in self.retry_statuses:
            return replace(receipt, outcome=Outcome.RETRYABLE, final=False)
        return receipt


def _lists(answer: Any, key: str) -> bool:
    return any(http_records.listed(answer, key))


def _fits(result: Any, pattern: dict[str, Any] | None) -> bool:
    return pattern is not None and isinstance(result, dict) and paths.fits(result, pattern)

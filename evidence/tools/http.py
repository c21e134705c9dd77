"""The `http` kind: POSTs the payload as JSON, under its idempotency key."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import quote

import httpx
from pydantic import Field, field_validator

from evidence.receipts import Outcome, Receipt
from evidence.tools import statuses
from evidence.tools.base import Call, Tool, id_in
from evidence.tools.remote import CaFile, HttpUrl, Variable, secret, tls
from evidence.values import MAX_RESULT_BYTES, dumps, loads, walk

_TOO_LARGE = f"The reply is larger than {MAX_RESULT_BYTES // 2**20} MiB, and was not kept."


class HttpTool(Tool):
    """An endpoint that takes JSON."""

    url: HttpUrl
    token_env: Variable | None = None
    token_header: str | None = None  # sends the bare token in this header, not as a Bearer
    headers: dict[str, str] = {}
    ca_file: CaFile | None = None
    id_field: str = "id"  # where the reply has the provider's id
    quote_key: bool = False  # as the IETF's draft wants it
    # Statuses by which this provider promises that nothing was applied.
    retry_statuses: list[Annotated[int, Field(ge=400, le=599)]] = []
    lookup_url: HttpUrl | None = None
    lookup_match: dict[str, Any] = {}  # what a record must hold to count as applied
    # A new key after a certain refusal is harmless, and the old one may only repeat the refusal.
    stores_refusals: bool = Field(default_factory=lambda given: given.get("effect") == "idempotent")

    @field_validator("lookup_url")
    @classmethod
    def _takes_the_key(cls, url: str) -> str:
        if "{key}" not in url:
            raise ValueError("must hold {key}, where the idempotency key goes")
        return url

    def call(self, payload: Any, call: Call) -> Receipt:
        """POST the payload. Any 2xx is accepted, even with a reply that cannot be read."""
        key = f'"{call.key}"' if self.quote_key else call.key
        return self._post(dumps(payload), headers={"Idempotency-Key": key}, call=call)

    @property
    def can_look_up(self) -> bool:
        """Whether it has a `lookup_url`."""
        return self.lookup_url is not None

    def look_up(self, payload: Any, call: Call) -> Receipt | None:
        """Ask `lookup_url` for a record under the key that fits `lookup_match`."""
        url = str(self.lookup_url).replace("{key}", quote(call.key, safe=""))
        response, body = self._exchange("GET", url, call, headers={})
        if response.status_code == 404:
            return None
        if response.status_code != 200:
            return self._failure(response, body)
        for record in self._records(loads(body), call.key):
            if self.lookup_match.items() <= record.items():
                return self._accepted(record, response)
        return None

    def _post(self, content: str, *, headers: dict[str, str], call: Call) -> Receipt:
        headers = headers | {"Content-Type": "application/json"}
        response, body = self._exchange("POST", self.url, call, headers=headers, content=content)
        if not response.is_success:
            return self._failure(response, body)
        try:
            result = loads(body) if body else None
        except ValueError as error:
            unreadable = _TOO_LARGE if len(body) > MAX_RESULT_BYTES else f"The reply {error}."
            return replace(self._accepted(None, response), message=unreadable, reply=_text(body))
        return self._accepted(result, response)

    def _records(self, answer: Any, key: str) -> Iterator[dict[str, Any]]:
        """One record, or those in a list that name the key: a search may have ignored it."""
        if isinstance(answer, dict) and answer.get(self.id_field):
            yield answer
            return
        lists = (item for _, item in walk(answer) if isinstance(item, list))
        for records in lists:
            for record in records:
                if isinstance(record, dict) and _holds(record, key):
                    yield record

    def _exchange(
        self,
        method: str,
        url: str,
        call: Call,
        *,
        headers: dict[str, str],
        content: str | None = None,
    ) -> tuple[httpx.Response, bytes]:
        """Each on a fresh connection: a stale one fails just as a lost reply does."""

        def before_sending(event: str, _: object) -> None:
            if event.endswith("send_request_headers.started"):
                call.check_deadline()

        with (
            httpx.Client(verify=tls(self.ca_file), timeout=call.seconds_left) as client,
            client.stream(
                method,
                url,
                headers=self.headers | headers | self._credentials(),
                content=content,
                extensions={"trace": before_sending},
            ) as response,
        ):
            return response, _read(response)

    def _credentials(self) -> dict[str, str]:
        token = secret(self.token_env)
        if not token:
            return {}
        if self.token_header:
            return {self.token_header: token}
        return {"Authorization": f"Bearer {token}"}

    def _accepted(self, result: Any, response: httpx.Response) -> Receipt:
        return Receipt(
            Outcome.ACCEPTED,
            code=f"http_{response.status_code}",
            reply=f"HTTP {response.status_code}",
            result=result,
            provider_message_id=id_in(result, self.id_field),
        )

    def _failure(self, response: httpx.Response, body: bytes) -> Receipt:
        status = response.status_code
        receipt = statuses.of_effect(status, response.headers, _text(body), keyed=self.keyed)
        if status in self.retry_statuses:
            return replace(receipt, outcome=Outcome.RETRYABLE, final=False)
        return receipt


def _read(response: httpx.Response) -> bytes:
    """The body, or as much of it as came, or enough to show that it is too large."""
    body = bytearray()
    try:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_RESULT_BYTES:
                break
    except httpx.RequestError:  # the status still counts
        body += b" (the reply broke off)"
    return bytes(body)


def _holds(record: dict[str, Any], key: str) -> bool:
    return any(value == key for _, value in walk(record))


def _text(body: bytes) -> str:
    return body[:20_000].decode(errors="replace")

"""How an `http` tool makes a request of its payload.

A payload supplies values and never structure: it cannot choose the host, leave its part of the
path, or replace a parameter that the settings fix.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from pydantic import AfterValidator, BaseModel, Field, model_validator

from evidence.tools import paths
from evidence.tools.remote import HttpUrl
from evidence.values import dumps

MAX_URL = 8000  # what RFC 9110 asks every server to take

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}")


def _fixed_host(url: str) -> str:
    if "{" in urlsplit(url).netloc:
        raise ValueError("may hold a {field} in its path or query, but not in its host")
    return url


UrlTemplate = Annotated[HttpUrl, AfterValidator(_fixed_host)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]*$")]


@dataclass(frozen=True)
class Request:
    """All that is sent, but for the tool's fixed headers and its credentials."""

    method: str
    url: str
    headers: dict[str, str]
    content: str | None = None


class RequestShape(BaseModel):
    """The settings that say where a payload's fields and the key go."""

    url: UrlTemplate = Field(
        description="The endpoint. Its path and query may hold a `{field}` of the payload."
    )
    method: Literal["POST", "PUT", "PATCH", "DELETE", "GET"] = Field(
        "POST", description="The request's method. `GET` sends the fields as its query."
    )
    encoding: Literal["json", "form"] = Field(
        "json", description="How the body is written. A form nests as `metadata[order]=7`."
    )
    form_lists: Literal["indexed", "repeated"] = Field(
        "indexed", description="How a form or a query writes a list: `a[0]=x&a[1]=y`, or `a=x&a=y`."
    )
    body: dict[str, Any] | None = Field(
        None,
        description='Sent in place of the payload. A value that is exactly `"{field}"` becomes '
        "that field.",
    )
    key_header: HeaderName = Field(
        "Idempotency-Key", description="The header for the idempotency key. Empty for none."
    )
    key_field: str | None = Field(
        None, min_length=1, description="A field of the body that gets the key as well."
    )
    quote_key: bool = Field(
        False, description="Whether the key is quoted in its header, as the IETF's draft wants."
    )

    @model_validator(mode="after")
    def _body_is_json(self) -> Self:
        try:
            dumps(self.body)
        except (TypeError, ValueError):
            raise ValueError("body: holds a date or a number that JSON lacks; quote it") from None
        return self

    def request(self, payload: Any, key: str) -> Request:
        """The request for a payload, or a ValueError that names the field at fault."""
        url = fill_url(self.url, payload)
        fields = self._fields(payload, key)
        headers = {}
        if self.key_header:
            headers[self.key_header] = f'"{key}"' if self.quote_key else key
        if self.method == "GET":
            return Request("GET", self._with_query(url, fields), headers)
        if self.method == "DELETE" and not fields:
            return Request("DELETE", url, headers)
        if self.encoding == "form":
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            return Request(self.method, url, headers, urlencode(self._pairs(fields)))
        headers["Content-Type"] = "application/json"
        return Request(self.method, url, headers, dumps(fields))

    def _fields(self, payload: Any, key: str) -> Any:
        """What is sent beside the address."""
        fields = payload
        if self.body is not None:
            fields = _fill_body(self.body, payload)
        elif in_url := _PLACEHOLDER.findall(self.url):
            fields = {name: value for name, value in payload.items() if name not in in_url}
        if not self.key_field:
            return fields
        try:
            return paths.with_value(fields, self.key_field, key)
        except ValueError:
            raise ValueError(f"{self.key_field}: is where the idempotency key goes") from None

    def _with_query(self, url: str, fields: Any) -> str:
        pairs = self._pairs(fields)
        parts = urlsplit(url)
        fixed = parse_qs(parts.query, keep_blank_values=True)
        for name, _ in pairs:
            if name in fixed:
                raise ValueError(f"{name}: is already set by the tool's url")
        query = "&".join(filter(None, [parts.query, urlencode(pairs)]))
        return _bounded(parts._replace(query=query).geturl())

    def _pairs(self, fields: Any) -> list[tuple[str, str]]:
        if not isinstance(fields, dict):
            raise ValueError("The payload must be an object, to be sent as a form or a query.")
        return [pair for name, value in fields.items() for pair in self._flat(name, value)]

    def _flat(self, name: str, value: Any) -> Iterator[tuple[str, str]]:
        """Nested as Stripe, Rails and PHP read it: `metadata[order]=7`. Null is left out."""
        if isinstance(value, dict):
            for inner, part in value.items():
                yield from self._flat(f"{name}[{inner}]", part)
        elif isinstance(value, list) and self.form_lists == "repeated":
            for part in value:
                yield from self._flat(name, part)
        elif isinstance(value, list):
            for index, part in enumerate(value):
                yield from self._flat(f"{name}[{index}]", part)
        elif value is not None:
            yield name, _as_text(value)


def fill_url(template: str, payload: Any) -> str:
    """The address with each {field} replaced by that field of the payload, escaped."""

    def escaped(placeholder: re.Match[str]) -> str:
        path = placeholder[1]
        value = _required(payload, path)
        if isinstance(value, dict | list):
            raise ValueError(f"{path}: must be a text or a number, as it goes into the address")
        text = _as_text(value)
        # No escape keeps these from turning /users/{id} into /users/ or its parent.
        in_path = "?" not in template[: placeholder.start()]
        if in_path and {"", ".", ".."} & set(text.split("/")):
            raise ValueError(f"{path}: cannot be part of the address's path")
        return quote(text, safe="")

    return _bounded(_PLACEHOLDER.sub(escaped, template))


def _fill_body(template: Any, payload: Any) -> Any:
    """Only a text that is one {field} and no more is replaced, so GraphQL's braces stay."""
    if isinstance(template, dict):
        return {name: _fill_body(part, payload) for name, part in template.items()}
    if isinstance(template, list):
        return [_fill_body(part, payload) for part in template]
    if isinstance(template, str) and (placeholder := _PLACEHOLDER.fullmatch(template)):
        return _required(payload, placeholder[1])
    return template


def _required(payload: Any, path: str) -> Any:
    value = paths.value_at(payload, path)
    if value is None:
        raise ValueError(f"{path}: is missing from the payload, and the request needs it")
    return value


def _as_text(value: str | int | float) -> str:
    if isinstance(value, bool):
        return dumps(value)
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")  # never 1e-05
    return str(value)


def _bounded(url: str) -> str:
    if len(url) > MAX_URL:
        raise ValueError(f"The payload makes the address longer than {MAX_URL} characters.")
    return url

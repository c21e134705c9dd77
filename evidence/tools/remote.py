"""What the tool kinds that call a server have in common: address, secrets and TLS."""

import os
import ssl
from functools import cache
from typing import Annotated
from urllib.parse import urlsplit

import certifi
from pydantic import AfterValidator, Field

Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


def secret(variable: str | None) -> str:
    """The value of an environment variable. Empty if it is not set, or none is named."""
    return os.environ.get(variable or "", "").strip()


def url_of(*schemes: str) -> AfterValidator:
    """A validator for an address that has one of these schemes, and no password."""

    def check(url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or " " in url:
            beginnings = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(f"must be an address that starts with {beginnings}")
        if parts.password is not None:
            raise ValueError("must not hold a password; name an environment variable instead")
        return url

    return AfterValidator(check)


@cache
def tls(ca_file: str | None) -> ssl.SSLContext:
    """Checks certificates and host names. Making one is slow, so it is kept."""
    if file := ca_file or os.environ.get("SSL_CERT_FILE"):
        return ssl.create_default_context(cafile=file)
    if folder := os.environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context(capath=folder)
    return ssl.create_default_context(cafile=certifi.where())


def _loadable(ca_file: str) -> str:
    try:
        tls(ca_file)
    except OSError as error:
        raise ValueError(f"cannot be read as PEM certificates: {error.strerror}") from None
    return ca_file


HttpUrl = Annotated[str, url_of("http", "https")]
CaFile = Annotated[str, AfterValidator(_loadable)]

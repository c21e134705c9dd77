"""Reads NIXIE_URL, the address at which people and agents reach Nixie."""

import re
from urllib.parse import SplitResult, urlsplit

from evidence.errors import ConfigError

_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*")


def parse(url: str) -> SplitResult:
    """The parts of an address that has no slash at its end. They are empty if it is."""
    if url and not url.startswith(("http://", "https://")):
        raise ConfigError("NIXIE_URL must start with https:// or http://")
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise ConfigError(f"NIXIE_URL is not an address: {error}") from None
    if url and not parts.hostname:
        raise ConfigError("NIXIE_URL must name a host, as https://ops.example.com/nixie does")
    if "?" in url or "#" in url:
        raise ConfigError("NIXIE_URL must end with its host or its path, and have no ? or #")
    if not _PLAIN_PATH.fullmatch(parts.path):
        raise ConfigError(
            "NIXIE_URL must have a plain path, as https://ops.example.com/nixie has: "
            "letters, digits and . _ ~ - between single slashes"
        )
    return parts

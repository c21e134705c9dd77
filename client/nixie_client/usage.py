"""What a model's answer used, as a receipt's `detail` gives it."""

from typing import Any
from urllib.parse import urlsplit


def tokens(**counts: int | None) -> dict[str, int]:
    """The counts that say something. Frameworks give 0 for what the provider did not report."""
    reported = {name: count for name, count in counts.items() if count}
    if "input_tokens" in reported and counts.get("output_tokens") == 0:  # an empty answer
        reported["output_tokens"] = 0
    return reported


def endpoint(address: Any) -> str | None:
    """A model's address without credentials or query. It tells Nixie whose prices apply."""
    if not address:
        return None
    parts = urlsplit(str(address))
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, query="", fragment="").geturl()


def http_status(error: BaseException) -> int | None:
    """The status in an SDK's exception. Some show that the model never ran."""
    status = getattr(error, "status_code", None)
    return status if isinstance(status, int) else None

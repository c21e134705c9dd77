"""A worker's settings, from the environment."""

import os
from typing import Any

from evidence.catalog import catalog
from evidence.errors import ConfigError

DEFAULT_CONCURRENCY = 64


def worker_settings() -> dict[str, Any]:
    """The engine's arguments, from the environment. None stands for all tools or workflows."""
    concurrency = os.environ.get("NIXIE_CONCURRENCY") or str(DEFAULT_CONCURRENCY)
    if not concurrency.isdecimal() or int(concurrency) < 1:
        raise ConfigError(f"The concurrency must be a whole number above 0, not {concurrency!r}")
    tools = own_tools()
    if unknown := set(tools or []) - catalog().tools.keys():
        raise ConfigError(f"The worker's tools: there is no tool named {min(unknown)!r}")
    return {
        "concurrency": int(concurrency),
        "tools": tools,
        "workflows": _names_in("NIXIE_WORKFLOWS") or None,
    }


def own_tools() -> list[str] | None:
    """The only tools that this worker calls, if it is limited to some."""
    return _names_in("NIXIE_TOOLS") or None


def _names_in(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()

"""The two steps that call nobody: a sleep, and a wait for a signal. No configuration has them."""

from typing import Any

from evidence.tools.base import YEAR, Tool

_SECONDS = {"type": "number", "minimum": 0, "maximum": YEAR}


def _tool(name: str, fields: dict[str, Any], *, required: str) -> Tool:
    schema = {
        "type": "object",
        "properties": fields,
        "required": [required],
        "additionalProperties": False,
    }
    return Tool(name=name, provider="nixie", effect="none", input_schema=schema)


SLEEP = _tool("nixie.sleep", {"seconds": _SECONDS}, required="seconds")
WAIT_FOR = _tool(
    "nixie.wait_for",
    {
        "name": {"type": "string", "minLength": 1, "maxLength": 128},
        "timeout": _SECONDS | {"type": ["number", "null"]},
    },
    required="name",
)
WAITS = {tool.name: tool for tool in (SLEEP, WAIT_FOR)}


def without_times(payload: Any) -> Any:
    """What tells one wait from another. Code may work out its length anew each time it runs."""
    if not isinstance(payload, dict):
        return payload
    return {"name": payload.get("name")}


def seconds_of(payload: dict[str, Any]) -> float | None:
    """For how long it waits at most. None is for ever."""
    return payload.get("seconds", payload.get("timeout"))

"""The two steps that call nobody: a sleep, and a wait for a signal. No configuration has them."""

from typing import Any

from evidence.tools.base import YEAR, Tool
from evidence.values import MAX_PAYLOAD_BYTES, digest, has_unstorable_text, storable_json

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


def require_sound(tool: Tool, payload: Any) -> None:
    """Raise a ValueError unless such a wait can begin. One that has begun keeps its first times."""
    tool.normalise(storable_json(payload, MAX_PAYLOAD_BYTES))
    if has_unstorable_text(payload):
        raise ValueError("No signal can have this name.")


def fingerprint(tool: str, payload: Any) -> str:
    """What tells one wait from another. Code may work out its length anew each time it runs."""
    if isinstance(payload, dict):
        payload = {"name": payload.get("name")}
    return digest([tool, payload])


def seconds_of(payload: dict[str, Any]) -> float | None:
    """For how long it waits at most. None is for ever."""
    return payload.get("seconds", payload.get("timeout"))

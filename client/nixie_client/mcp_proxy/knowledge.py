"""What the user knows of the server's tools, and so what its replies mean."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from nixie_client.mcp_proxy.pipes import Message

# JSON-RPC's codes for a request that was turned away before any tool ran.
TURNED_AWAY = {-32700, -32600, -32601, -32602}


class ToolError(Exception):
    """The server reports a failure, and that does not say whether anything was applied."""


class NotApplied(Exception):
    """The server refused the call. `reply` has its `result` or `error`."""

    def __init__(self, message: str, reply: Message) -> None:
        super().__init__(message)
        self.reply = reply


class Unfinished(Exception):
    """Nothing has been applied, and the caller may come back with the same call."""

    def __init__(self, message: str, reply: Message) -> None:
        super().__init__(message)
        self.reply = reply


@dataclass
class Knowledge:
    """Unless the user says otherwise, a tool changes the world and its errors are doubt."""

    read_only: list[str]
    trusts_hints: bool
    idempotent: list[str]
    approve: list[str]
    not_applied: list[tuple[str, re.Pattern[str]]]
    timeout: float | None
    _listed: dict[str, Message] = field(default_factory=dict)

    def learn(self, listing: Message) -> None:
        """Take in a result of `tools/list`."""
        for tool in listing.get("tools", ()):
            self._listed[tool.get("name")] = tool

    def is_read_only(self, tool: str) -> bool:
        """Whether its calls pass unrecorded."""
        annotations = self._listed.get(tool, {}).get("annotations") or {}
        if self.trusts_hints and annotations.get("readOnlyHint") is True:
            return True
        return _matches(tool, self.read_only)

    def settings(self, tool: str) -> dict[str, Any]:
        """How it is declared, as for `@effect`."""
        settings: dict[str, Any] = {"not_applied": NotApplied, "timeout": self.timeout}
        if _matches(tool, self.idempotent):
            settings["effect"] = "idempotent"
        if _matches(tool, self.approve):
            settings["approve"] = True
        return settings

    def result_in(self, reply: Message, tool: str) -> Message:
        """The result of a call that went well. Raises what any other reply means."""
        if error := reply.get("error"):
            text = str(error.get("message"))
            if error.get("code") in TURNED_AWAY or self._is_refusal(tool, text):
                raise NotApplied(text, {"error": error})
            raise ToolError(text)
        result = reply["result"]
        if result.get("resultType") == "input_required":
            raise Unfinished("The server asks the caller for input.", {"result": result})
        if result.get("isError"):
            text = "\n".join(block.get("text", "") for block in result.get("content", ()))
            if self._is_refusal(tool, text):
                raise NotApplied(text, {"result": result})
            raise ToolError(text)
        return result

    def needs_structure(self, tool: str) -> bool:
        """Whether callers refuse a result of this tool that has no `structuredContent`."""
        return "outputSchema" in self._listed.get(tool, {})

    def _is_refusal(self, tool: str, text: str) -> bool:
        rules = self.not_applied
        return any(fnmatchcase(tool, name) and pattern.search(text) for name, pattern in rules)


def _matches(tool: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)

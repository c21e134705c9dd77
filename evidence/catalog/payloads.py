"""The checks that a call must pass before it is made. Each raises Rejected."""

from typing import Any

from pydantic import ValidationError

from evidence.config import config
from evidence.errors import problems
from evidence.receipts import Rejected
from evidence.redaction import MASK, holds_mask
from evidence.tools.base import Tool
from evidence.values import has_unstorable_text


def check_text(payload: Any) -> None:
    """An undo is spared this: it is sent what its step's provider answered, whatever that was."""
    if has_unstorable_text(payload):
        raise Rejected("The payload holds \\u0000 or half of a surrogate pair.", code="schema")


def refuse_mask(tool: Tool, payload: Any) -> None:
    """A payload that was copied from a page may hold the mask where its secret was."""
    if not tool.allow_masks and holds_mask(payload):
        advice = "If that is ordinary text, set allow_masks on the tool."
        raise Rejected(f"The payload holds {MASK} in place of a value. {advice}", code="masked")


def normalised(tool: Tool, payload: Any) -> Any:
    """The payload as the tool wants it."""
    try:
        return tool.normalise(payload)
    except ValidationError as error:
        raise Rejected(problems(error), code="schema") from None
    except Rejected:
        raise
    except Exception as error:  # a user's own validator may raise anything
        raise Rejected(str(error), code="schema") from None


def check_scope(workflow: str | None, tool_name: str) -> None:
    """A workflow for which nixie.toml lists tools may call no other."""
    allowed = config().tools_of(workflow or "")
    if allowed is not None and tool_name not in allowed:
        raise Rejected(f"{workflow!r} may not use the tool {tool_name!r}.", code="out_of_scope")

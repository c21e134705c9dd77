"""A tool that runs in an agent's own process. Nixie has its rules, and never its code."""

from typing import Any, ClassVar, Self

from pydantic import Field

from evidence.tools.base import Tool


class GuardedTool(Tool):
    """What an agent declares of a tool, or a `kind = "guarded"` table, or both."""

    caller_has_result: ClassVar[bool] = True
    id_field: ClassVar[str] = "id"

    lookup: bool = Field(
        False, description="Whether its agent can ask the provider about a step in doubt."
    )

    def with_declaration(self, declared: dict[str, Any]) -> Self:
        """This tool with an agent's settings, where it has none of its own."""
        unset = declared.keys() - self.model_fields_set - {"turn"}
        return self.model_copy(update={name: declared[name] for name in unset})

    @property
    def can_look_up(self) -> bool:
        """Whether its agent can ask the provider."""
        return self.lookup


class ModelTurn(GuardedTool):
    """A model's answer, which an adapter stores so that a resumed run gets the same one."""

    stage: ClassVar[str] = "llm_call"

    allow_masks: bool = True

"""A conversation with a model, in the terms that all adapters share: it names turns and calls."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from nixie_client import adapting
from nixie_client.adapting import Framework, Turn
from nixie_client.ids import DIGEST_LENGTH, digest


@dataclass(frozen=True)
class ToolCall:
    """A call that a model asked for."""

    turn: str  # stands for the model's answer, and is kept in the framework's history
    id: str  # the model's own, which some servers use again in every turn
    tool: str
    words: str = ""  # what the model said beside it

    @property
    def name(self) -> str:
        """What Nixie knows it by."""
        return f"{self.tool}/{self.turn}/{self.id}"

    def running(self, framework: Framework) -> AbstractContextManager[None]:
        """The effects inside belong to this call."""
        return adapting.tool_call(self.name, framework, rationale=self.words)


@dataclass
class Conversation:
    """What a history holds. An adapter fills it in, in the order of the messages.

    The results of tools are no part of it: a read may give something else after a restart, and the
    stored turns must still be found.
    """

    instructions: list[Any] = field(default_factory=list)
    user_messages: list[Any] = field(default_factory=list)
    answers: list[list[ToolCall]] = field(default_factory=list)
    finished: list[ToolCall] = field(default_factory=list)

    def find(self, call_id: str) -> ToolCall | None:
        """The newest call with this id."""
        for answer in reversed(self.answers):
            for call in answer:
                if call.id == call_id:
                    return call
        return None

    def add_result(self, call_id: str) -> None:
        """The history shows that this call went well.

        Only such calls are met. A model that sees no result, or an error, may well ask again for
        what has happened.
        """
        if call := self.find(call_id):
            self.finished.append(call)

    def next_turn(
        self,
        framework: Framework,
        *,
        tools: Iterable[str],
        model: str | None,
        prompt_version: str | None,
    ) -> Turn:
        """The turn that follows. Without a `prompt_version`, the instructions give one."""
        meet(self.finished)
        if prompt_version is None and self.instructions:
            prompt_version = digest(_as_json(self.instructions))[:DIGEST_LENGTH]
        question = {
            "prompt_version": prompt_version,
            "tools": sorted(tools),
            "user_messages": _as_json(self.user_messages),
            "calls": [[call.id for call in answer] for answer in self.answers],
        }
        return Turn(question, framework, model=model, prompt_version=prompt_version)

    def resume_at(self, call_id: str, tool: str) -> ToolCall:
        """The call that is about to run. Its siblings and all that is finished count as met."""
        meet(self.finished)
        call = self.find(call_id) or ToolCall(str(len(self.answers)), call_id, tool)
        for answer in self.answers:
            if call in answer:
                meet(answer)
        return call


def meet(calls: Iterable[ToolCall]) -> None:
    """These calls have run or will, under their own names, so no other call repeats them."""
    adapting.meet(call.name for call in calls)


def _as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda it: type(it).__name__)

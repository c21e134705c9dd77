"""A runnable round a chat model, which stores each of its turns."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import Runnable, RunnableConfig

from nixie_client.adapting import Turn
from nixie_client.langgraph import messages


class GuardedModel(Runnable[LanguageModelInput, BaseMessage]):
    """A chat model whose stored answer a resumed run gets. Streamed, that is a single chunk.

    Give a `prompt_version` if the system message varies, as it does when it holds the time.
    """

    def __init__(self, model: Runnable[Any, Any], *, prompt_version: str | None = None) -> None:
        self.model = model
        self.prompt_version = prompt_version

    def bind_tools(self, tools: Any, **options: Any) -> "GuardedModel":
        """As the model's own `bind_tools`."""
        bound = self.model.bind_tools(tools, **options)  # type: ignore[attr-defined]
        return GuardedModel(bound, prompt_version=self.prompt_version)

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> BaseMessage:
        """The stored answer, or else the model's."""
        with self._turn(input) as turn:
            if turn.is_stored:
                return messages.restore_answer(turn.answer)[0]
            answer = self.model.invoke(input, config, **kwargs)
            turn.finish(_stored(answer), **messages.detail_of(answer))
            return answer

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> BaseMessage:
        """`invoke`, without blocking the loop."""
        async with self._turn(input) as turn:
            if turn.is_stored:
                return messages.restore_answer(turn.answer)[0]
            answer = await self.model.ainvoke(input, config, **kwargs)
            await turn.afinish(_stored(answer), **messages.detail_of(answer))
            return answer

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[BaseMessage]:
        """The answer in chunks. It is stored once the last one has been read."""
        with self._turn(input) as turn:
            if turn.is_stored:
                yield _stored_chunk(turn)
                return
            chunks = []
            for chunk in self.model.stream(input, config, **kwargs):
                chunks.append(chunk)
                yield chunk
            answer = _joined(chunks)
            turn.finish(_stored(answer), **messages.detail_of(answer))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[BaseMessage]:
        """`stream`, without blocking the loop."""
        async with self._turn(input) as turn:
            if turn.is_stored:
                yield _stored_chunk(turn)
                return
            chunks = []
            async for chunk in self.model.astream(input, config, **kwargs):
                chunks.append(chunk)
                yield chunk
            answer = _joined(chunks)
            await turn.afinish(_stored(answer), **messages.detail_of(answer))

    def _turn(self, input: LanguageModelInput) -> Turn:
        if isinstance(input, str):
            input = [input]
        if isinstance(input, dict):
            raise TypeError("GuardedModel takes messages. Put a prompt template before it.")
        bound = getattr(self.model, "kwargs", {})
        turn = messages.conversation_of(convert_to_messages(input)).next_turn(
            messages.LANGGRAPH,
            tools=messages.tool_names(bound.get("tools", ())),
            model=messages.name_of(self.model),
            prompt_version=self.prompt_version,
        )
        turn.note(endpoint=messages.endpoint_of(self.model))
        return turn


def _stored(answer: Any) -> dict[str, Any]:
    if not isinstance(answer, AIMessage):
        raise TypeError(
            f"GuardedModel stores a model's messages, and got a {type(answer).__name__}. "
            "Put a parser after it."
        )
    return messages.store_answer([answer])


def _joined(chunks: list[Any]) -> Any:
    """A model that cannot stream gives its whole message as the only chunk."""
    if not isinstance(chunks[-1], AIMessageChunk):
        return chunks[-1]
    return message_chunk_to_message(add_ai_message_chunks(*chunks))


def _stored_chunk(turn: Turn) -> AIMessageChunk:
    answer = messages.restore_answer(turn.answer)[0]
    return AIMessageChunk(**answer.model_dump(exclude={"type"}), chunk_position="last")

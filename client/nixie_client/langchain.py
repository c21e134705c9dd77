"""Guards a LangChain agent: `create_agent(..., middleware=[Guard()])`."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic_core import to_jsonable_python

from nixie_client.adapting import Turn
from nixie_client.langgraph import messages
from nixie_client.langgraph.tools import Handler, guarded_request
from nixie_client.values import Shape

__all__ = ["Guard"]


class Guard(AgentMiddleware[Any, Any]):
    """Stores the model's turns, and ties each effect to the tool call that asked for it.

    Give a `prompt_version` if the system prompt varies, as it does when it holds the time.
    """

    def __init__(self, prompt_version: str | None = None) -> None:
        self.prompt_version = prompt_version

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        """The stored answer, or else the model's."""
        with self._turn(request) as turn:
            if turn.is_stored:
                return _restored(turn.answer, request)
            with _noting_refused_output(turn):
                response = handler(request)
            turn.finish(_stored(response), **messages.detail_of(response.result[0]))
            return response

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """`wrap_model_call`, without blocking the loop."""
        async with self._turn(request) as turn:
            if turn.is_stored:
                return _restored(turn.answer, request)
            with _noting_refused_output(turn):
                response = await handler(request)
            await turn.afinish(_stored(response), **messages.detail_of(response.result[0]))
            return response

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        """Run the tool as the call that the model asked for."""
        return handler(guarded_request(request))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        """`wrap_tool_call`, without blocking the loop."""
        return await handler(guarded_request(request))

    def _turn(self, request: ModelRequest) -> Turn:
        conversation = messages.conversation_of([request.system_message, *request.messages])
        turn = conversation.next_turn(
            messages.LANGGRAPH,
            tools=messages.tool_names(request.tools),
            model=messages.name_of(request.model),
            prompt_version=self.prompt_version,
        )
        turn.note(endpoint=messages.endpoint_of(request.model))
        return turn


@contextmanager
def _noting_refused_output(turn: Turn) -> Iterator[None]:
    """An answer that does not fit the response format was paid for all the same."""
    try:
        yield
    except StructuredOutputError as error:
        turn.note(**messages.detail_of(error.ai_message), invalid_output=True)
        raise


def _stored(response: ModelResponse) -> dict[str, Any]:
    structured = to_jsonable_python(response.structured_response, by_alias=True)
    return messages.store_answer(response.result) | {"structured_response": structured}


def _restored(answer: dict[str, Any], request: ModelRequest) -> ModelResponse:
    structured = answer["structured_response"]
    schema = getattr(request.response_format, "schema", request.response_format)
    if structured is not None and not isinstance(schema, dict):
        structured = Shape(schema).read(structured)
    return ModelResponse(messages.restore_answer(answer), structured)

"""Guards a Pydantic AI agent: `Agent(..., capabilities=[Guard()])`."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.run import AgentRunResult
from pydantic_ai.tools import ToolDefinition

from nixie_client import adapting, usage
from nixie_client.conversations import Conversation, ToolCall, meet

__all__ = ["Guard"]

# ModelRetry asks the model to make the call again, so it says that nothing was applied.
PYDANTIC_AI = adapting.Framework(not_applied=(ModelRetry,), pauses=(ApprovalRequired, CallDeferred))
TURN = "nixie_turn"  # in a response's metadata


@dataclass
class Guard(AbstractCapability[Any]):
    """Stores the model's turns, and ties each effect to the tool call that asked for it.

    Give a `prompt_version` if the instructions vary, as they do when they hold the time.
    """

    prompt_version: str | None = None

    def get_ordering(self) -> CapabilityOrdering:
        """Innermost, so that another capability's retry meets the same steps."""
        return CapabilityOrdering(position="innermost")

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        """The stored answer, or else the model's. Pydantic AI makes a stream of a stored one."""
        parameters = request_context.model_request_parameters
        conversation = _conversation(request_context.messages)
        conversation.instructions += [part.content for part in parameters.instruction_parts or ()]
        turn = conversation.next_turn(
            PYDANTIC_AI,
            tools=[tool.name for tool in (*parameters.function_tools, *parameters.output_tools)],
            model=request_context.model.model_name,
            prompt_version=self.prompt_version,
        )
        async with turn:
            if turn.is_stored:
                response = _restored(turn.answer)
            else:
                response = await handler(request_context)
                response.metadata = (response.metadata or {}) | {TURN: turn.step_id}
                answer = ModelMessagesTypeAdapter.dump_python([response], mode="json")[0]
                await turn.afinish(answer, **_detail_of(response))
        meet(_calls(response))
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """Run the tool as the call that the model asked for."""
        asked = _conversation(ctx.messages).resume_at(call.tool_call_id, call.tool_name)
        with asked.running(PYDANTIC_AI):
            try:
                return adapting.for_the_model(await handler(args))
            finally:
                adapting.check(PYDANTIC_AI)  # a hook or the tool may have swallowed the stop

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        """Calls that are deferred, or wait for approval, leave the run open."""
        is_deferred = isinstance(result.output, DeferredToolRequests)
        adapting.pause_if(f"pydantic-ai/{ctx.conversation_id}", lambda: is_deferred)
        return result


def _conversation(messages: list[ModelMessage]) -> Conversation:
    conversation = Conversation()
    for message in messages:
        if isinstance(message, ModelResponse):
            conversation.answers.append(_calls(message))
            continue
        for part in message.parts:
            if isinstance(part, SystemPromptPart):
                conversation.instructions.append(part.content)
            elif isinstance(part, UserPromptPart):
                conversation.user_messages.append(part.content)
            elif isinstance(part, ToolReturnPart) and part.outcome == "success":
                conversation.add_result(part.tool_call_id)
    return conversation


def _calls(response: ModelResponse) -> list[ToolCall]:
    turn = (response.metadata or {}).get(TURN, response.timestamp.isoformat())
    words = response.text or ""
    return [
        ToolCall(turn, call.tool_call_id, call.tool_name, words) for call in response.tool_calls
    ]


def _detail_of(response: ModelResponse) -> dict[str, Any]:
    used = response.usage
    reasoning = getattr(used, "output_reasoning_tokens", 0) or used.details.get("reasoning_tokens")
    tokens = usage.tokens(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cache_read_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
        reasoning_tokens=reasoning,
    )
    return {
        "model": response.model_name,
        "endpoint": usage.endpoint(response.provider_url),
    } | tokens


def _restored(answer: Any) -> ModelResponse:
    (response,) = ModelMessagesTypeAdapter.validate_json(json.dumps([answer]))
    assert isinstance(response, ModelResponse)
    response.run_id = None  # Pydantic AI gives it those of the present run
    response.conversation_id = None
    return response

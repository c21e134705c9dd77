"""What stands in for an agent's model and its tools. Outside a guard they act as before."""

import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from agents import Agent, FunctionTool, Handoff, Model, ModelProvider, ModelResponse
from agents.tool_context import ToolContext

from nixie_client import adapting, usage
from nixie_client.adapting import Turn
from nixie_client.openai_agents import items
from nixie_client.openai_agents.items import OPENAI_AGENTS

prompt_version: ContextVar[str | None] = ContextVar("nixie_prompt_version", default=None)


class StandIn:
    """Passes for what it wraps, as the SDK tests classes and uses private methods."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.wrapped.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    @classmethod
    def of(cls, wrapped: Any) -> Any:
        """A stand-in for it, unless it is one."""
        if type(wrapped) is cls:
            return wrapped
        return cls(wrapped)


class GuardedModel(StandIn):
    """A `Model` whose stored answer a resumed run gets."""

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        """The stored answer, or else the model's."""
        if not adapting.is_guarded():
            return await self.wrapped.get_response(*args, **kwargs)
        async with self._turn(args, kwargs) as turn:
            if turn.is_stored:
                return items.restore_answer(turn.answer)
            response = await self.wrapped.get_response(*args, **kwargs)
            await _finish(turn, response, response.response_id)
            return response

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """The events of the stored answer, or else the model's."""
        if not adapting.is_guarded():
            return self.wrapped.stream_response(*args, **kwargs)
        return self._stream(args, kwargs)

    async def _stream(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        async with self._turn(args, kwargs) as turn:
            if turn.is_stored:
                for event in items.restore_stream(turn.answer):
                    yield event
                return
            finished_items = []
            async with aclosing(self.wrapped.stream_response(*args, **kwargs)) as events:
                async for event in events:
                    if event.type == "response.output_item.done":
                        finished_items.append(event.item)
                    elif event.type == "response.completed":  # some servers leave its output empty
                        event.response.output = event.response.output or finished_items
                        await _finish(turn, event.response, event.response.id)
                    elif event.type in ("response.incomplete", "response.failed"):
                        turn.note(**items.detail_of(event.response))
                    yield event

    def _turn(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Turn:
        request = (
            inspect.signature(Model.get_response).bind_partial(self, *args, **kwargs).arguments
        )
        for tool in request["tools"]:  # an agent may have gained some since its run began
            _guard_tool(tool)
        conversation = items.conversation_of(request["input"])
        instructions = (request["system_instructions"], request.get("prompt"))
        conversation.instructions += filter(None, instructions)
        turn = conversation.next_turn(
            OPENAI_AGENTS,
            tools=[tool.name for tool in request["tools"]],
            model=str(getattr(self.wrapped, "model", "")),
            prompt_version=prompt_version.get(),
        )
        client = getattr(self.wrapped, "_client", self.wrapped)  # LiteLLM's model has no client
        turn.note(endpoint=usage.endpoint(getattr(client, "base_url", None)))
        return turn


class GuardedProvider(StandIn):
    """A `ModelProvider`, for the agents that give their model by name."""

    wrapped: ModelProvider

    def get_model(self, model_name: str | None) -> Model:
        """The provider's model, guarded."""
        return GuardedModel.of(self.wrapped.get_model(model_name))


class GuardedInvoker(StandIn):
    """A `FunctionTool.on_invoke_tool`, which runs as the call that the model asked for."""

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        """By default the SDK turns each exception into text, so the stop is raised again here."""
        if not adapting.is_guarded() or context.tool_call is None:
            return await self.wrapped(context, arguments)
        with items.call_of(context.tool_call.to_dict(warnings=False)).running(OPENAI_AGENTS):
            result = await self.wrapped(context, arguments)
            adapting.check(OPENAI_AGENTS)
            return adapting.for_the_model(result)


def guard_agents(first: Agent[Any]) -> None:
    """Put stand-ins into this agent, and into all that it hands off to or has as tools."""
    seen = set()
    waiting: list[Any] = [first]
    while waiting:
        agent = waiting.pop()
        if not isinstance(agent, Agent) or id(agent) in seen:
            continue
        seen.add(id(agent))
        if isinstance(agent.model, Model):
            agent.model = GuardedModel.of(agent.model)
        for tool in agent.tools:
            _guard_tool(tool)
            waiting.append(getattr(tool, "_agent_instance", None))
        waiting.extend(map(_target_of, agent.handoffs))


def _guard_tool(tool: Any) -> None:
    if isinstance(tool, FunctionTool):
        tool.on_invoke_tool = GuardedInvoker.of(tool.on_invoke_tool)


def _target_of(handoff: Any) -> Any:
    if isinstance(handoff, Handoff) and (reference := getattr(handoff, "_agent_ref", None)):
        return reference()
    return handoff


async def _finish(turn: Turn, response: Any, response_id: str | None) -> None:
    answer = items.store_answer(turn.step_id, response.output, response.usage, response_id)
    await turn.afinish(answer, **items.detail_of(response))

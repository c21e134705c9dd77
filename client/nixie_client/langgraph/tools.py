"""Runs a tool node's tools as the calls that the model asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from nixie_client import adapting
from nixie_client.conversations import ToolCall
from nixie_client.langgraph.messages import LANGGRAPH, conversation_of

Handler = Callable[[ToolCallRequest], Any]


def guarded_tools(tools: Sequence[Any], **options: Any) -> ToolNode:
    """A `ToolNode` with these options, whose effects belong to the model's calls."""
    messages_key = options.get("messages_key", "messages")
    own = options.pop("wrap_tool_call", None)
    own_async = options.pop("awrap_tool_call", None)

    def wrap(request: ToolCallRequest, execute: Handler) -> Any:
        request = guarded_request(request, messages_key)
        if own:
            return own(request, execute)
        return execute(request)

    async def awrap(request: ToolCallRequest, execute: Handler) -> Any:
        request = guarded_request(request, messages_key)
        if own_async:
            return await own_async(request, execute)
        return await execute(request)

    if own and not own_async:  # ToolNode then uses the sync one in both cases
        return ToolNode(tools, wrap_tool_call=wrap, **options)
    return ToolNode(tools, wrap_tool_call=wrap, awrap_tool_call=awrap, **options)


def guarded_request(request: ToolCallRequest, messages_key: str = "messages") -> ToolCallRequest:
    """The request, with a tool that is guarded each time it is invoked.

    The guard has to sit on the tool itself. Any further out, a middleware's retry would count as a
    second occurrence of each effect in it.
    """
    tool = request.tool
    if tool is None:
        return request
    conversation = conversation_of(_history(request.state, messages_key))
    call = conversation.resume_at(request.tool_call["id"] or "", request.tool_call["name"])

    def invoke(*args: Any, **kwargs: Any) -> Any:
        with _running(call):
            return _for_the_model(tool.invoke(*args, **kwargs))

    async def ainvoke(*args: Any, **kwargs: Any) -> Any:
        with _running(call):
            return _for_the_model(await tool.ainvoke(*args, **kwargs))

    return request.override(tool=tool.model_copy(update={"invoke": invoke, "ainvoke": ainvoke}))


@contextmanager
def _running(call: ToolCall) -> Iterator[None]:
    """A tool that swallows the stop must not leave its text in a checkpoint."""
    with call.running(LANGGRAPH):
        yield
        adapting.check(LANGGRAPH)


def _for_the_model(reply: Any) -> Any:
    """LangChain has already turned a result of None into the text `null`."""
    if isinstance(reply, ToolMessage) and reply.content == "null":
        reply.content = adapting.for_the_model(None) or reply.content
    return reply


def _history(state: Any, messages_key: str) -> list[Any]:
    if isinstance(state, list):
        return state
    if isinstance(state, dict):
        return state.get(messages_key, [])
    return getattr(state, messages_key, [])

"""LangChain's messages and LangGraph's commands, as Nixie reads and stores them."""

import dataclasses
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_to_dict,
    messages_from_dict,
    messages_to_dict,
)
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.types import Command, Send

from nixie_client import usage
from nixie_client.adapting import Framework
from nixie_client.conversations import Conversation, ToolCall, meet
from nixie_client.errors import Stopped
from nixie_client.values import as_result

KIND = "langchain"  # the key that marks a packed message, command or send


class GraphStopped(Stopped, GraphBubbleUp):
    """A stop that no tool node turns into text, and no retry policy repeats."""


def conversation_of(messages: Iterable[Any]) -> Conversation:
    """What these messages hold."""
    conversation = Conversation()
    for message in messages:
        if isinstance(message, SystemMessage):
            conversation.instructions.append(message.content)
        elif isinstance(message, HumanMessage):
            conversation.user_messages.append(message.text)
            conversation.user_messages.extend(_attachments(message))
        elif isinstance(message, AIMessage):
            conversation.answers.append(_calls(message))
        elif isinstance(message, ToolMessage) and message.status == "success":
            conversation.add_result(message.tool_call_id)
    return conversation


def store_answer(messages: Sequence[BaseMessage]) -> dict[str, Any]:
    """The JSON of a turn. A message without an id gets one, as that names its calls."""
    for message in messages:
        message.id = message.id or str(uuid.uuid4())
    return {"messages": messages_to_dict(messages)}


def restore_answer(answer: dict[str, Any]) -> list[BaseMessage]:
    """The messages of a stored turn. Their calls count as met."""
    messages = messages_from_dict(answer["messages"])
    for calls in conversation_of(messages).answers:
        meet(calls)
    return messages


def detail_of(message: BaseMessage) -> dict[str, Any]:
    """Which model answered, and for how many tokens."""
    used = getattr(message, "usage_metadata", None) or {}
    tokens = usage.tokens(
        input_tokens=used.get("input_tokens"),
        output_tokens=used.get("output_tokens"),
        cache_read_tokens=_part(used.get("input_token_details"), "cache_read"),
        cache_write_tokens=_part(used.get("input_token_details"), "cache_creation"),
        reasoning_tokens=_part(used.get("output_token_details"), "reasoning"),
    )
    return {"model": message.response_metadata.get("model_name")} | tokens


def _part(details: dict[str, int] | None, name: str) -> int:
    """A service tier puts its own name first, as in `flex_cache_read`."""
    return sum(count or 0 for key, count in (details or {}).items() if key.endswith(name))


def endpoint_of(model: Any) -> str | None:
    """A chat model's address, if its class shows one."""
    client = getattr(model, "root_client", model)
    address = getattr(client, "base_url", None) or getattr(model, "anthropic_api_url", None)
    return usage.endpoint(address)


def name_of(model: Any) -> str | None:
    """A chat model's name. Each provider's class has it under one of these."""
    for attribute in ("model_name", "model", "model_id"):
        if isinstance(name := getattr(model, attribute, None), str):
            return name
    return None


def tool_names(tools: Iterable[Any]) -> list[str]:
    """The names of tools that are objects, or in a provider's own form."""
    names = []
    for tool in tools:
        if isinstance(tool, dict):
            names.append(tool.get("function", tool).get("name", ""))
        else:
            names.append(getattr(tool, "name", ""))
    return names


def _attachments(message: BaseMessage) -> list[dict[str, Any]]:
    """Without their ids, which LangChain may make up anew in each process."""
    blocks = [block for block in message.content_blocks if block["type"] != "text"]
    return [dict(block) | {"id": None} for block in blocks]


def _calls(message: AIMessage) -> list[ToolCall]:
    turn = message.id or ""
    words = str(message.text)
    return [ToolCall(turn, call["id"] or "", call["name"], words) for call in message.tool_calls]


def _pack(result: Any) -> Any:
    if isinstance(result, Command | BaseMessage):
        return as_result(_packed(result))
    return None


def _unpack(stored: Any) -> Any:
    if _is_packed(stored):
        return _unpacked(stored)
    return None


def _packed(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {KIND: "message", "fields": message_to_dict(value)}
    if isinstance(value, Command):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {KIND: "command", "fields": _packed(fields)}
    if isinstance(value, Send):
        return {KIND: "send", "fields": {"node": value.node, "arg": _packed(value.arg)}}
    if isinstance(value, dict):
        return {key: _packed(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_packed(part) for part in value]
    return value


def _is_packed(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {KIND, "fields"}


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpacked(part) for part in value]
    if not isinstance(value, dict):
        return value
    if not _is_packed(value):
        return {key: _unpacked(part) for key, part in value.items()}
    if value[KIND] == "message":
        return messages_from_dict([value["fields"]])[0]
    if value[KIND] == "send":
        return Send(**_unpacked(value["fields"]))
    return Command(**_unpacked(value["fields"]))


LANGGRAPH = Framework(
    pauses=(GraphInterrupt, GraphDrained), stopped=GraphStopped, pack=_pack, unpack=_unpack
)

"""The SDK's input and output items, as Nixie reads and stores them."""

from collections.abc import Iterator
from typing import Any

from agents import AgentsException, ItemHelpers, ModelResponse, Usage
from agents.items import TResponseOutputItem, TResponseStreamEvent
from openai._models import construct_type

from nixie_client.adapting import LONGEST_RATIONALE, Framework
from nixie_client.conversations import Conversation, ToolCall, meet
from nixie_client.errors import Stopped
from nixie_client.usage import tokens

MARK = "nixie"  # in a call's `provider_data`, which the SDK keeps in histories and never sends


class RunnerStopped(Stopped, AgentsException):
    """A stop that the runner raises as it is."""


OPENAI_AGENTS = Framework(stopped=RunnerStopped)


def call_of(item: dict[str, Any]) -> ToolCall:
    """The call in a `function_call` item."""
    mark = (item.get("provider_data") or {}).get(MARK, {})
    return ToolCall(mark.get("turn", ""), item["call_id"], item["name"], mark.get("words", ""))


def conversation_of(items: Any) -> Conversation:
    """What a text or a list of input items holds. Each call counts as an answer of its own."""
    conversation = Conversation()
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    for item in items:
        if item.get("role") in ("system", "developer"):
            conversation.instructions.append(item["content"])
        elif item.get("role") == "user":
            conversation.user_messages.append(item["content"])
        elif item.get("role") == "assistant":
            conversation.answers.append([])
        elif item.get("type") == "function_call":
            conversation.answers.append([call_of(item)])
        elif item.get("type") == "function_call_output":
            if conversation.find(item["call_id"]) is None:  # OpenAI keeps the history
                conversation.answers.append([ToolCall("", item["call_id"], "")])
            conversation.add_result(item["call_id"])
    return conversation


def store_answer(
    turn: str, output: list[TResponseOutputItem], usage: Any, response_id: str | None
) -> dict[str, Any]:
    """The JSON of a turn. Its calls are marked with it, and with the model's words."""
    words = "\n".join(filter(None, map(ItemHelpers.extract_last_text, output)))
    mark = {"turn": turn, "words": words[:LONGEST_RATIONALE]}
    for item in output:
        if item.type == "function_call":
            provider_data = getattr(item, "provider_data", None) or {}
            item.provider_data = provider_data | {MARK: mark}  # type: ignore[attr-defined]
    return {
        "id": response_id,
        "output": [item.to_dict(mode="json", warnings=False) for item in output],
        "usage": tokens_of(usage),
    }


def tokens_of(usage: Any) -> dict[str, int]:
    """The counts of the SDK's `Usage` or OpenAI's, which a stream may lack."""
    return {name: getattr(usage, name, 0) for name in ("input_tokens", "output_tokens")}


def detail_of(response: Any) -> dict[str, Any]:
    """What the SDK's response, or OpenAI's, used."""
    of_input = getattr(response.usage, "input_tokens_details", None)
    of_output = getattr(response.usage, "output_tokens_details", None)
    return tokens(
        **tokens_of(response.usage),
        cache_read_tokens=getattr(of_input, "cached_tokens", None),
        cache_write_tokens=getattr(of_input, "cache_write_tokens", None),
        reasoning_tokens=getattr(of_output, "reasoning_tokens", None),
    )


def restore_answer(answer: dict[str, Any]) -> ModelResponse:
    """A stored turn. Its calls count as met."""
    meet_calls(answer["output"])
    usage = Usage(requests=1, total_tokens=sum(answer["usage"].values()), **answer["usage"])
    output: Any = construct_type(value=answer["output"], type_=list[TResponseOutputItem])
    return ModelResponse(output, usage, answer["id"])


def restore_stream(answer: dict[str, Any]) -> Iterator[Any]:
    """The events of a stored turn, with one delta for each text. Its calls count as met."""
    meet_calls(answer["output"])
    for number, event in enumerate(_events(answer)):
        yield construct_type(value=event | {"sequence_number": number}, type_=TResponseStreamEvent)


def meet_calls(output: list[dict[str, Any]]) -> None:
    """The calls among these items count as met."""
    meet(call_of(item) for item in output if item["type"] == "function_call")


def _events(answer: dict[str, Any]) -> Iterator[dict[str, Any]]:
    response = {"id": answer["id"], "object": "response", "output": []}
    yield {"type": "response.created", "response": response}
    for index, item in enumerate(answer["output"]):
        yield from _item_events(item, {"output_index": index, "item_id": item.get("id")})
    usage = answer["usage"] | {"total_tokens": sum(answer["usage"].values())}
    ending = {"output": answer["output"], "usage": usage, "status": "completed"}
    yield {"type": "response.completed", "response": response | ending}


def _item_events(item: dict[str, Any], place: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if item["type"] == "function_call":
        yield place | {"type": "response.output_item.added", "item": item | {"arguments": ""}}
        yield place | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
    elif item["type"] == "message":
        yield place | {"type": "response.output_item.added", "item": item | {"content": []}}
        for index, part in enumerate(item["content"]):
            yield from _part_events(part, place | {"content_index": index})
    else:
        yield place | {"type": "response.output_item.added", "item": item}
    yield place | {"type": "response.output_item.done", "item": item}


def _part_events(part: dict[str, Any], place: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if part["type"] == "output_text":
        yield place | {"type": "response.content_part.added", "part": part | {"text": ""}}
        yield place | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []}
        yield place | {"type": "response.output_text.done", "text": part["text"], "logprobs": []}
    else:
        yield place | {"type": "response.content_part.added", "part": part}
    yield place | {"type": "response.content_part.done", "part": part}
